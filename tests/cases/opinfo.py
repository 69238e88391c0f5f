"""Run PyTorch's own OpInfo samples through braze, and compare with eager.

python opinfo.py [--simulate tiny] [--device cuda] [--dtypes float32 int64] [--grad] [-k softmax] [--share 0.05]
"""

import argparse
import collections
import contextlib
import random
import sys
import warnings

import braze
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

# Their results are random or uninitialized, or Dynamo cannot trace them at all.
UNCOMPARABLE = ("empty", "rand", "normal", "dropout", "bernoulli", "multinomial", "jiterator", "resize", "lowrank")
UNCOMPARABLE += ("cauchy", "exponential", "geometric", "uniform", "rrelu", "fractional", "attention", "sparse")
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
Sample = collections.namedtuple("Sample", "input args kwargs")


def full_name(op):
    return f"{op.name}.{op.variant_test_name}".rstrip(".")


def run_samples(op, samples, grad, compile_):
    """The results of all samples from one compiled function, and with `grad` their gradients."""
    arguments = [(sample.input, sample.args, sample.kwargs) for sample in samples]

    def apply_all(arguments):
        return [op.op(first, *args, **kwargs) for first, args, kwargs in arguments]

    results = tree_leaves(compile_(apply_all)(arguments))
    roots = [t for t in results if isinstance(t, torch.Tensor) and t.requires_grad]
    leaves = [t for t in tree_leaves(arguments) if isinstance(t, torch.Tensor) and t.requires_grad]
    if grad and roots and leaves:
        generator = torch.Generator().manual_seed(0)
        seeds = [torch.randn(t.shape, generator=generator).to(t) for t in roots]
        results += torch.autograd.grad(roots, leaves, seeds, materialize_grads=True)
    return results


def difference(got, want, exact):
    """Where braze and eager differ, braze must be the one that is close to float64."""
    for a, b, c in zip(got, want, exact, strict=True):
        tolerance = TOLERANCES.get(b.dtype) if isinstance(b, torch.Tensor) else None
        try:
            if tolerance is not None:  # a sum that cancels is only as good as its largest terms
                scale = b.detach().nan_to_num(0, 0, 0).abs().max().clamp(1, 100).item() if b.numel() else 1
                limits = {"rtol": tolerance, "atol": tolerance * scale / 4, "equal_nan": True}
                if isinstance(a, torch.Tensor) and a.shape == b.shape == c.shape:
                    b = torch.where(torch.isclose(a.double(), c.double(), **limits), c.to(b.dtype), b)
                torch.testing.assert_close(a, b, **limits)
            elif b is not None:
                torch.testing.assert_close(a, b, equal_nan=True)
        except (AssertionError, TypeError) as error:
            return " ".join(str(error).split())[:200]
    return None


def widened(value):
    is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
    return value.detach().double().requires_grad_(value.requires_grad) if is_float else value


def check(op, dtype, options, rng):
    """What is wrong with a few of the op's samples under braze, though not under PyTorch's tracing alone."""
    grad = options.grad and op.supports_autograd and dtype in op.supported_backward_dtypes(options.device)
    torch.manual_seed(options.seed)
    samples = list(op.sample_inputs(options.device, dtype, requires_grad=grad))
    samples = rng.sample(samples, min(len(samples), options.samples))

    def outcome(backend, **settings):
        torch.compiler.reset()
        try:
            got = run_samples(op, samples, grad, lambda fn: torch.compile(fn, backend=backend, **settings))
        except Exception as error:
            return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        return difference(got, want, exact)

    try:
        want = run_samples(op, samples, grad, lambda fn: fn)
    except Exception:
        return None
    exact = want
    with contextlib.suppress(Exception):
        wide = [Sample(*tree_map(widened, (s.input, s.args, s.kwargs))) for s in samples]
        exact = run_samples(op, wide, grad, lambda fn: fn)
    problem = outcome("braze", dynamic=options.dynamic, options={"simulate": options.simulate})
    return problem if problem and not outcome("aot_eager", dynamic=options.dynamic) else None


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--simulate")
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16", "int64", "bool"])
    parser.add_argument("--grad", action="store_true")
    parser.add_argument("--dynamic", action="store_true")
    parser.add_argument("--samples", type=int, default=8, help="for each op and dtype")
    parser.add_argument("--share", type=float, default=1, help="of the ops, chosen by the seed")
    parser.add_argument("--part", default="0/1", help="such as 3/8, to split the work between processes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-k", default="", metavar="WORD")
    options = parser.parse_args(arguments)
    warnings.simplefilter("ignore")
    rng = random.Random(options.seed)
    part, parts = map(int, options.part.split("/"))
    ops = [op for op in op_db if options.k in full_name(op) and not any(word in op.name for word in UNCOMPARABLE)]
    checked = failed = 0
    for op in [op for op in ops if rng.random() < options.share][part::parts]:
        for dtype in (getattr(torch, name) for name in options.dtypes):
            if dtype not in op.supported_dtypes(options.device):
                continue
            checked += 1
            if problem := check(op, dtype, options, rng):
                failed += 1
                print(f"FAIL {full_name(op)} {dtype}: {problem}", flush=True)
    print(f"{checked - failed} passed, {failed} failed, with {braze.stats()['kernel_launches']} kernel launches")
    return int(failed > 0 or checked == 0)


if __name__ == "__main__":
    sys.exit(main())
