"""Every schedule, on shapes that send the tiny simulated GPU down its path."""

import re
import shutil
import subprocess

import braze
import pytest
import torch
import torch.nn.functional as F
from support import Target, needs_gpu

BF16, F32 = torch.bfloat16, torch.float32


def softmax(x):
    return x.softmax(-1)


def layer_norm(x, weight):
    return F.layer_norm(x, weight.shape, weight, weight * 2)


def channels_last_moments(x):
    return torch.var_mean(x.permute(0, 3, 1, 2).unflatten(1, (4, -1)), (2, 3, 4))


def batch_norm(x, weight):
    return F.batch_norm(x, None, None, weight, weight * 2, training=True).tanh()


def cross_entropy(x):
    target = torch.arange(x.shape[0], device=x.device) % x.shape[1]
    return F.cross_entropy(x.float(), target, ignore_index=2)


def class_token(patches, token, positions):
    return torch.cat([token.expand(len(patches), -1, -1), patches.mT], 1) + positions


def gathered_transposed(table, scores):
    return table.gather(0, (scores > 0).long() * 7).t().contiguous()


# What the tiny GPU's schedule must say, the function, its dtype, whether to take gradients, and the shapes.
PATHS = {
    "lanes": (r"rows, \d threads each.*registers", softmax, BF16, False, (301, 32)),
    "block": (r"rows, (64|96|128) threads each.*registers", softmax, BF16, False, (70, 1024)),
    "window": ("aligned windows, held in registers", layer_norm, BF16, True, (70, 333), (333,)),
    "staged": ("staged in shared memory", softmax, BF16, True, (1001, 17)),
    "shared": (r"each, .*held in shared memory", softmax, F32, False, (40, 1501)),
    "cluster": (r"cluster of \d blocks.*shared memory", layer_norm, F32, False, (20, 7000), (7000,)),
    "few_rows": (r"cluster of \d blocks.*registers", softmax, F32, False, (1, 2900)),
    "streamed": (r"rows[\s\S]*pointwise", softmax, F32, False, (9, 30001)),
    "grid_all": ("several blocks", lambda x: (x.sum(), x.argmin(), x.var()), F32, False, (70001,)),
    "grid_interleaved": ("rows.*several blocks", lambda x: x.sum((0, 2)), BF16, False, (50, 3, 201)),
    "grid_columns": ("columns.*several blocks", lambda x: (x.logsumexp(0), x.argmax(0)), F32, False, (5003, 20)),
    "odd_columns": (r"columns.* x 1 elements", lambda x: torch.var_mean(x, 0), BF16, False, (3001, 37)),
    "held_columns": ("columns.*registers", lambda x: x.softmax(0), F32, True, (4, 1024)),
    "cluster_columns": ("columns.*cluster", lambda x: x - x.mean(0), F32, False, (300, 128)),
    "ribbons": ("^columns, 8 threads each", lambda x: (x.sum(1), x.argmax(1)), F32, False, (301, 43, 4)),
    "odd_ribbons": ("^columns, 16 threads each.*registers", lambda x: x.softmax(1), F32, True, (61, 99, 3)),
    "long_ribbons": ("^columns.*shared memory", lambda x: x - x.mean(1, True), F32, False, (21, 999, 2)),
    "wide_ribbons": ("^columns, 8 threads each.*shared", lambda x: x.softmax(1), BF16, False, (21, 150, 15)),
    "crossed": ("^rows, 8 threads each", lambda x, y: (x * y.t()).sum(1), F32, False, (70, 333), (333, 70)),
    "crossed_columns": ("^columns[^\n]*$", lambda x, y: (x * y.t()).sum(0), F32, False, (333, 72), (72, 333)),
    "planes": ("^pointwise, . x", lambda x: x.transpose(0, 1).contiguous(), BF16, False, (999, 3, 5)),
    "column_sums": ("with column sums", layer_norm, BF16, True, (333, 256), (256,)),
    "odd_column_sums": ("aligned windows.*column sums", layer_norm, BF16, True, (333, 101), (101,)),
    "short_column_sums": ("staged.*column sums", layer_norm, BF16, True, (1003, 13), (13,)),
    "two_stages": (r"columns[\s\S]*rows", channels_last_moments, F32, False, (3, 20, 20, 24)),
    "small_maps": (r"^columns[\s\S]*rows", lambda x: (y := x.sin(), y.sum((0, 2))), F32, False, (150, 6, 25)),
    "batch_norm": ("rows", batch_norm, F32, True, (6, 20, 9, 9), (20,)),
    "cross_entropy": ("pointwise.*aligned windows", cross_entropy, BF16, True, (33, 1001)),
    "few_classes": (r"staged[\s\S]*staged", cross_entropy, BF16, True, (500, 11)),
    "flat": ("pointwise, [248] x 8", lambda x, w: x * w + w, BF16, False, (2000, 37), (37,)),
    "shifted": ("pointwise", lambda x: x[:, 1:] - x[:, :-1], BF16, False, (50, 600)),
    "unrolled": ("^pointwise", lambda x, w: (x * w).sum(-1), F32, False, (999, 3), (3,)),
    "transposed": ("transposed in", lambda x, y: x + y.t(), BF16, False, (70, 136), (136, 70)),
    "odd_transposed": ("transposed in", lambda x: x.transpose(1, 2).contiguous(), F32, False, (3, 45, 67)),
    "even_transposed": ("transposed in 14 x 69", lambda x: x.mT.contiguous(), BF16, False, (9, 69, 26)),
    "small_transposed": (r"in \d+ x 16 x 16 tiles", lambda x: x.mT.contiguous(), BF16, False, (101, 12, 16)),
    "narrowed_transposed": (
        "^[^\n]*transposed in[^\n]*$",
        lambda x: x.t().bfloat16().contiguous(),
        F32,
        False,
        (70, 99),
    ),
    "transposed_sum": ("transposed in", lambda x, y: (x + y).t().contiguous(), BF16, False, (70, 99), (70, 99)),
    "transposed_pieces": ("transposed in", class_token, F32, False, (9, 40, 49), (1, 1, 40), (50, 40)),
    "rolled_transposed": ("transposed in", lambda x, y: x.t().roll(5, 1) + y, BF16, True, (70, 99), (99, 70)),
    "turned_left": ("transposed in", lambda x: x[:, ::2].rot90().contiguous(), F32, False, (70, 198)),
    "stepped_pairs": ("transposed in", lambda x: x[..., ::2].permute(1, 2, 0).contiguous(), F32, False, (99, 8, 4)),
    "gathered_transposed": ("transposed in", gathered_transposed, F32, False, (50, 70), (99, 70)),
    "turned_load": (r"transposed in.*\nrows", lambda x, y: (x * y.t()).sum(), F32, False, (70, 99), (99, 70)),
    "turned_store": (r"scan.*\n.*transposed in", lambda x: x.t().cumsum(0), F32, False, (70, 99)),
    "turned_table": (r"transposed in.*\npointwise, \d", lambda x, y: x + y.t(), F32, False, (9, 20, 31), (31, 20)),
    "scan": ("scan along rows", lambda x: x.tanh().cumsum(1) * 2, F32, True, (30, 2001)),
    "short_scan": ("scan along rows.*staged", lambda x: x.cumprod(1), F32, False, (700, 7)),
    "shared_scan": ("scan along rows.*several blocks", lambda x: (x > 0).cumsum(1), F32, False, (2, 70001)),
    "shared_float_scan": ("scan along rows.*several blocks", lambda x: x.cumsum(0), F32, True, (200003,)),
    "strip_scan": (r"^scan along columns, \d\d threads each,[^\n]*$", lambda x: x.cumsum(0), F32, False, (203, 132)),
    "odd_strip_scan": ("scan along columns, 2 threads each,", lambda x: x.cumsum(0), BF16, False, (203, 531)),
    "shared_strip_scan": ("scan along columns.*several blocks", lambda x: x.cumsum(0), BF16, False, (9001, 40)),
    "short_narrow_scans": (
        r"^scan along columns, \d threads each, .*staged",
        lambda x: x.cumsum(1),
        BF16,
        True,
        (301, 13, 3),
    ),
    "narrow_scan": ("columns.*several blocks.*staged", lambda x: x.cumsum(0), BF16, False, (90001, 3)),
    "narrow_scans": ("columns.*several blocks.*staged", lambda x: x.cumsum(1), F32, True, (2, 3001, 11)),
}


def run_path(name, target, dynamic=False):
    _, fn, dtype, grad, *shapes = PATHS[name]
    return target.check(fn, *(target.randn(*shape, dtype=dtype, grad=grad) for shape in shapes), dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", PATHS)
def test_schedule(name, dynamic, target):
    report = run_path(name, target, dynamic)
    if target.name == "tiny" and not dynamic:
        assert re.search(PATHS[name][0], "\n".join(kernel.schedule for kernel in report.kernels)), report


@pytest.mark.parametrize("name", ["window", "cluster", "grid_all", "column_sums"])
@pytest.mark.parametrize("gpu", ["t4", "a100"])
def test_older_gpus_do_without_clusters(name, gpu):
    assert all("cluster" not in kernel.schedule for kernel in run_path(name, Target(gpu)).kernels)


@pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas is not installed")
@pytest.mark.parametrize(("gpu", "chips"), [("t4", ["sm_75"]), ("a100", ["sm_80"]), ("tiny", ["sm_90", "sm_100"])])
def test_the_ptx_assembles(gpu, chips, tmp_path):
    modules = []

    class Dumping(Target):
        @property
        def options(self):
            return {"simulate": gpu, "dump": lambda stage, text, _: stage == "codegen" and modules.append(text)}

    for name in PATHS:
        torch.compiler.reset()
        run_path(name, Dumping(gpu))
    Dumping(gpu).check(
        lambda x, i: (x[i].double().sin().half() / 3, i // 3, x.erf() ** x), torch.rand(9), torch.arange(5)
    )
    kernels = [text for module in modules for text in re.split(r"(?m)^(?=\.version)", module) if ".entry" in text]
    assert len(kernels) > len(PATHS)
    for number, text in enumerate(kernels):
        (source := tmp_path / f"{number}.ptx").write_text(text)
        for chip in chips:
            subprocess.run(["ptxas", f"-arch={chip}", source, "-o", tmp_path / "out.cubin"], check=True)


@pytest.mark.parametrize("name", ["grid_all", "grid_columns", "column_sums", "shared_float_scan", "narrow_scans"])
def test_bits_do_not_depend_on_the_order_of_blocks_or_the_number_of_threads(name, target):
    _, fn, _, _, *shapes = PATHS[name]
    args, compiled, threads = [target.randn(*shape) for shape in shapes], target.compile(fn), torch.get_num_threads()
    first = compiled(*args)
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            torch.testing.assert_close(compiled(*args), first, rtol=0, atol=0)
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("offset", [1, 3, 4])
def test_a_misaligned_input_keeps_wide_accesses(offset, target):
    x = target.randn(40 * 1024 + 8, dtype=BF16)[offset : offset + 40 * 1024].view(40, 1024)
    report = target.check(lambda x: x.float().sum(1), x, kernels=1)
    assert target.name == "cpu" or re.search("x [48] elements", report.kernels[0].schedule)


def test_five_hundred_shapes_compile_few_kernels(target):
    compiled, before = target.compile(softmax, dynamic=True), braze.stats()["kernels_compiled"]
    lengths = torch.logspace(1, 15.6, 500, base=2).round().int().tolist()
    for number, length in enumerate(lengths):
        x = target.randn(2 + number % 7 * max(1, 3000 // length) + (length == 2), length)
        x = x[:-1] if x.shape[0] == length and number == 0 else x
        torch.testing.assert_close(compiled(x), softmax(x))
    assert braze.stats()["kernels_compiled"] - before <= 24


@needs_gpu
def test_more_than_two_billion_elements():
    x = torch.zeros(3, 2**30 + 5, dtype=torch.int8, device="cuda")
    x[2, -2], x[1, 7] = 5, 3
    plus, where, total = torch.compile(lambda x: (x + 1, x.argmax(), x.sum(1)), backend="braze")(x)
    assert (plus[2, -2], plus[2, -1], where, total.tolist()) == (6, 1, x.numel() - 2, [0, 3, 5])


@needs_gpu
def test_a_grid_reduction_is_safe_on_two_streams_and_under_replay():
    compiled = torch.compile(lambda x: x.sum(), backend="braze")
    xs = [torch.full((1 << 22,), value, device="cuda") for value in (1.0, 2.0, 3.0)]
    compiled(xs[0])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = compiled(xs[2])
    streams, sums = [torch.cuda.Stream() for _ in xs], []
    torch.cuda.synchronize()
    for _ in range(200):
        for stream, x in zip(streams, xs, strict=True):
            with torch.cuda.stream(stream):
                sums.append(compiled(x) if x is not xs[2] else (graph.replay(), replayed.clone())[1])
    torch.cuda.synchronize()
    assert torch.stack(sums).div(1 << 22).tolist() == [1, 2, 3] * 200
