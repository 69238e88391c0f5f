"""How braze's own time grows with the graph, and what a new shape costs once its facts are known.

python waiting.py [--device cpu]
"""

import argparse
import statistics
import time

import braze
import measure  # noqa: F401  (gives braze an empty cache)
import torch
from braze import _native as b
from braze._dtypes import place_of


def runner_of(graph, inputs, outputs):
    return b.Runner(graph, b.Options(), [], "t" * inputs, [], [b.Slot(False, i) for i in range(outputs)])


def residual_blocks(nodes, device):
    """Norms, activations and softmaxes along alternating axes, so that the kernels stay many."""
    graph, side = b.Graph(), [b.Size(256)] * 2
    x = b.input(graph, b.TensorType(b.DType.f32, side, place_of(device)), [])
    weight = b.input(graph, b.TensorType(b.DType.f32, side[:1], place_of(device)), [])
    while len(graph) < nodes:
        x = x + b.gelu(b.normalize(x, [1], weight, weight, 1e-5, True)[0], False)
        x = x * b.softmax(x, 0)
    b.output(x)
    return graph


def time_compilation(device):
    arguments = [torch.randn(256, 256, device=device), torch.randn(256, device=device)]
    runner_of(residual_blocks(200, device), 2, 1)(list(arguments))  # every size repeats these kernels
    for nodes in (1_000, 10_000, 100_000):
        began = time.perf_counter()
        report = runner_of(residual_blocks(nodes, device), 2, 1).explain(arguments)
        seconds = time.perf_counter() - began
        print(f"{nodes:7} nodes, {len(report.kernels):5} launches: {seconds:6.3f} s")


def time_new_shapes(device):
    graph = b.Graph()
    shape = [graph.new_symbol(), graph.new_symbol()]
    b.output(b.softmax(b.input(graph, b.TensorType(b.DType.f32, shape, place_of(device)), []), -1))
    runner = runner_of(graph, 1, 1)
    inputs = [torch.randn(rows, columns, device=device) for rows in range(5, 9) for columns in range(130, 250)]
    new, known = [], []
    for x in inputs:
        plans = braze.stats()["plans_compiled"]
        times = []
        for _ in range(2):
            began = time.perf_counter()
            runner([x])
            times.append((time.perf_counter() - began) * 1e6)
        if braze.stats()["plans_compiled"] == plans:
            new.append(times[0])
            known.append(times[1])
    print(
        f"a call with a new shape: {statistics.median(new):.1f} us; with a known one: {statistics.median(known):.1f} us"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda")
    device = torch.empty(0, device=parser.parse_args().device).device
    time_compilation(device)
    time_new_shapes(device)


if __name__ == "__main__":
    main()
