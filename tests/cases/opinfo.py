"""Run PyTorch's own OpInfo samples and error inputs through braze, and compare with eager.

python opinfo.py --all [--part 3/16]       every sample of every fused op, with gradients, here and in the simulator
python opinfo.py [--simulate tiny] [--device cuda] [--dtypes float32 int64] [--grad] [-k softmax] [--share 0.05]
"""

import argparse
import collections
import contextlib
import logging
import random
import sys
import warnings

import braze
import torch
from braze._backend import Compiler, parse_options
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

# Their results are random or uninitialized, or Dynamo cannot trace them at all.
UNCOMPARABLE = ("empty", "rand", "normal", "dropout", "bernoulli", "multinomial", "jiterator", "resize", "lowrank")
UNCOMPARABLE += ("cauchy", "exponential", "geometric", "uniform", "rrelu", "fractional", "attention", "sparse")
# Where braze is known to differ from eager, and why. docs/ops.md lists these.
EXCEPTIONS = {
    "bincount": "With `weights`, PyTorch traces a result of the wrong dtype, so braze raises an error.",
    "masked.logsumexp in torch.bfloat16": "Near a tie braze rounds the result to the nearer value, and eager to the "
    "other. The gradient takes its exponential, and differs by 6%.",
    "nn.functional.hardsigmoid in torch.float64": "Eager's gradient has 1/6 in float32, and braze's in float64.",
    "unique_consecutive": "With a negative `dim`, PyTorch traces a result of the wrong rank, so braze raises an error.",
}
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
SAMPLES_IN_A_GRAPH, SAMPLES_IN_A_PROBE = 24, 4
Sample = collections.namedtuple("Sample", "input args kwargs")
Expected = collections.namedtuple("Expected", "sample eager exact")


class Targets:
    """A backend that traces once, and then runs on each of several targets in turn."""

    def __init__(self, simulated):
        self.simulated, self.current, self.forward_calls = simulated, simulated[0], []

    def each(self):
        for gpu in self.simulated:
            self.current, self.forward_calls = gpu, []
            yield gpu

    def observe(self, report):
        if torch._C._current_graph_task_id() < 0:
            self.forward_calls += [call.op for call in report.library_calls]

    def make_runner(self, *program):
        compilers = {gpu: Compiler(parse_options({"simulate": gpu}), self.observe) for gpu in self.simulated}
        runners = {gpu: compiler.make_runner(*program) for gpu, compiler in compilers.items()}
        return lambda arguments: runners[self.current](arguments)

    def __call__(self, module, examples):
        compiler = Compiler(parse_options({}), None)
        compiler.make_runner = self.make_runner
        return compiler(module, examples)


def full_name(op):
    return f"{op.name}.{op.variant_test_name}".rstrip(".")


def brief(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:250]}"


def applying(op, copies=False):
    """With `copies`, each result is also copied, since a view alone needs no kernel."""
    function = op.op

    def apply_all(samples):
        results = [function(first, *args, **kwargs) for first, args, kwargs in samples]
        return (
            [(r, [t.clone() for t in (r if isinstance(r, list | tuple) else [r])]) for r in results]
            if copies
            else results
        )

    return apply_all


def makes_views(op, sample):
    with contextlib.suppress(Exception):
        results = tree_leaves(op.op(sample.input, *sample.args, **sample.kwargs))
        return all(result._base is not None for result in results)
    return False


def run_samples(apply_all, samples, grad):
    """For each sample its results, and with `grad` their gradients."""
    results = [tree_leaves(result) for result in apply_all([tuple(sample) for sample in samples])]
    roots, seeds, leaves = [], [], []
    for sample, outputs in zip(samples, results, strict=True):
        generator = torch.Generator().manual_seed(0)
        own = [t for t in outputs if isinstance(t, torch.Tensor) and t.requires_grad]
        roots += own
        seeds += [torch.randn(t.shape, generator=generator).to(t) for t in own]
        leaves.append([t for t in tree_leaves(sample) if own and isinstance(t, torch.Tensor) and t.requires_grad])
    if grad and any(leaves):
        gradients = iter(torch.autograd.grad(roots, tree_leaves(leaves), seeds, materialize_grads=True))
        results = [outputs + [next(gradients) for _ in own] for outputs, own in zip(results, leaves, strict=True)]
    return results


def difference(got, want, exact):
    """Where braze and eager differ, braze must be the one that is close to float64."""
    for a, b, c in zip(got, want, exact, strict=True):
        tolerance = TOLERANCES.get(b.dtype) if isinstance(b, torch.Tensor) else None
        try:
            if tolerance is not None:  # a sum that cancels is only as good as its largest terms
                scale = b.detach().nan_to_num(0, 0, 0).abs().max().clamp(1, 100).item() if b.numel() else 1
                limits = {"rtol": tolerance, "atol": tolerance * scale / 4, "equal_nan": True}
                if isinstance(a, torch.Tensor) and a.shape == b.shape == c.shape and a.dtype == b.dtype:
                    b = torch.where(torch.isclose(a.double(), c.double(), **limits), a, b)
                torch.testing.assert_close(a, b, **limits)
            elif b is not None:
                torch.testing.assert_close(a, b, equal_nan=True)
        except (AssertionError, TypeError) as error:
            return " ".join(str(error).split())[:200]
    return None


def widened(value):
    is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
    return value.detach().double().requires_grad_(value.requires_grad) if is_float else value


def own_leaf(value):
    """Samples share tensors, whose gradients would add up."""
    return value.detach().requires_grad_() if isinstance(value, torch.Tensor) and value.requires_grad else value


def expectations(apply_all, samples, grad):
    """What eager gives for each sample that it accepts."""
    for sample in samples:
        sample = Sample(*tree_map(own_leaf, (sample.input, sample.args, sample.kwargs)))
        try:
            eager = exact = run_samples(apply_all, [sample], grad)[0]
        except Exception:
            continue
        with contextlib.suppress(Exception):
            exact = run_samples(apply_all, [Sample(*tree_map(widened, tuple(sample)))], grad)[0]
        yield Expected(sample, eager, exact)


class Checker:
    def __init__(self, options):
        self.options = options
        self.counts = collections.Counter()
        self.rng = random.Random(options.seed)

    def problems(self, apply_all, batch, grad, backend):
        """For each sample, what is wrong with it, if anything. One graph holds them all."""
        torch.compiler.reset()
        compiled = torch.compile(apply_all, backend=backend, fullgraph=True, dynamic=self.options.dynamic)
        found = [None] * len(batch)
        for gpu in backend.each() if isinstance(backend, Targets) else [None]:
            results = run_samples(compiled, [expected.sample for expected in batch], grad)
            for i, (got, expected) in enumerate(zip(results, batch, strict=True)):
                if text := difference(got, expected.eager, expected.exact):
                    found[i] = f"{gpu or self.options.device}: {text}"
        return found

    def agrees_without_braze(self, apply_all, expected, grad):
        with contextlib.suppress(Exception):
            return self.problems(apply_all, [expected], grad, "aot_eager") == [None]
        return False

    def check_batch(self, op, dtype, apply_all, batch, grad):
        """Returns whether any of the samples ran with no library call in its forward pass."""
        targets = Targets(self.options.simulate)
        try:
            problems = self.problems(apply_all, batch, grad, targets)
            is_fused = len(targets.forward_calls) < len(batch)
        except Exception as error:
            if half := len(batch) // 2:
                return max(self.check_batch(op, dtype, apply_all, part, grad) for part in (batch[:half], batch[half:]))
            problems, is_fused = [brief(error)], False
        if self.options.verbose and targets.forward_calls:
            print(f"LIBRARY {full_name(op)} {dtype}: {sorted(set(targets.forward_calls))}", flush=True)
        for expected, problem in zip(batch, problems, strict=True):
            if problem and not self.agrees_without_braze(apply_all, expected, grad):
                self.counts["samples that PyTorch's tracing alone gets wrong or refuses"] += 1
            else:
                self.record(op, dtype, describe(expected.sample), problem, "samples agree")
        return is_fused

    def record(self, op, dtype, what, problem, success):
        is_known = full_name(op) in EXCEPTIONS or f"{full_name(op)} in {dtype}" in EXCEPTIONS
        self.counts[success if not problem else "known exceptions" if is_known else "failed"] += 1
        if problem and (self.options.verbose or not is_known):
            print(
                f"{'KNOWN' if is_known else 'FAIL'} {full_name(op)} {dtype or 'error input'} {what}: {problem}",
                flush=True,
            )

    def check_samples(self, op, dtype):
        """Returns whether the op is fused. If a few samples show that it is not, the others are left out."""
        options = self.options
        grad = options.grad and op.supports_autograd and dtype in op.supported_backward_dtypes(options.device)
        torch.manual_seed(options.seed)
        samples = list(op.sample_inputs(options.device, dtype, requires_grad=grad))
        samples = self.rng.sample(samples, min(len(samples), options.samples))
        apply_all = applying(op, any(makes_views(op, sample) for sample in samples[:SAMPLES_IN_A_PROBE]))
        probe = list(expectations(apply_all, samples[:SAMPLES_IN_A_PROBE], grad))
        if probe and not self.check_batch(op, dtype, apply_all, probe, grad):
            return False
        for first in range(SAMPLES_IN_A_PROBE, len(samples), SAMPLES_IN_A_GRAPH):
            if batch := list(expectations(apply_all, samples[first : first + SAMPLES_IN_A_GRAPH], grad)):
                self.check_batch(op, dtype, apply_all, batch, grad)
        return True

    def check_errors(self, op):
        """What eager refuses, braze must refuse too, and not as a bug of its own."""

        def outcome(sample, backend):
            torch.compiler.reset()
            try:
                run = applying(op)
                (run if backend is None else torch.compile(run, backend=backend))([sample])
            except Exception as error:
                return error
            return None

        # On a GPU a bad index is a device assert, after which nothing runs.
        cases = list(op.error_inputs("cpu")) if op.error_inputs_func and self.options.device == "cpu" else []
        for case in self.rng.sample(cases, min(len(cases), self.options.samples)):
            sample = Sample(case.sample_input.input, case.sample_input.args, case.sample_input.kwargs)
            if (refusal := outcome(sample, None)) is None:
                continue
            error = outcome(sample, Targets(self.options.simulate[:1]))
            if error is None and outcome(sample, "aot_eager") is None:
                self.counts["error inputs that PyTorch's tracing alone accepts"] += 1
                continue
            is_bug = isinstance(getattr(error, "inner_exception", error), braze.InternalError)
            problem = f"accepted, but eager raises {brief(refusal)}" if error is None else is_bug and brief(error)
            self.record(op, None, describe(sample), problem, "error inputs raise")

    def check(self, op):
        dtypes = [getattr(torch, name) for name in self.options.dtypes]
        supported = [dtype for dtype in dtypes if dtype in op.supported_dtypes(self.options.device)]
        # An op that is a library call in its first dtype is one in the others too.
        if supported and self.check_samples(op, supported[0]):
            self.counts["fused ops"] += 1
            for dtype in supported[1:]:
                self.check_samples(op, dtype)
            self.check_errors(op)
        elif supported:
            self.counts["other ops"] += 1


def describe(sample):
    def short(value):
        return f"T{list(value.shape)}" if isinstance(value, torch.Tensor) else value

    return str(tree_map(short, tuple(sample)))[:200]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--all", action="store_true", help="short for --grad --simulate none tiny, with all samples")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--simulate", nargs="+", help="GPUs to simulate; 'none' is the device itself")
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16", "int64", "bool"])
    parser.add_argument("--grad", action="store_true")
    parser.add_argument("--dynamic", action="store_true")
    parser.add_argument("--samples", type=int, default=8, help="for each op and dtype")
    parser.add_argument("--share", type=float, default=1, help="of the ops, chosen by the seed")
    parser.add_argument("--part", default="0/1", help="such as 3/8, to split the work between processes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="also print library calls and known exceptions")
    parser.add_argument("-k", nargs="+", default=[""], metavar="WORD", help="only ops whose name has one of these")
    options = parser.parse_args(arguments)
    if options.all:
        options.grad, options.samples = True, sys.maxsize
    simulated = options.simulate or (["none", "tiny"] if options.all and options.device == "cpu" else ["none"])
    options.simulate = [None if gpu == "none" else gpu for gpu in simulated]
    warnings.simplefilter("ignore")
    logging.getLogger("torch._subclasses.fake_tensor").disabled = True  # it logs each error input
    part, parts = map(int, options.part.split("/"))
    checker = Checker(options)
    ops = [op for op in op_db if any(word in full_name(op) for word in options.k)]
    ops = [op for op in ops if not any(word in op.name for word in UNCOMPARABLE)]
    for op in [op for op in ops if checker.rng.random() < options.share][part::parts]:
        if options.verbose:
            print(f"OP {full_name(op)}", flush=True)
        checker.check(op)
    print(", ".join(f"{count} {what}" for what, count in sorted({"failed": 0, **checker.counts}.items())))
    return int(checker.counts["failed"] > 0 or checker.counts["samples agree"] == 0)


if __name__ == "__main__":
    sys.exit(main())
