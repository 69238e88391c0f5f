"""Running a function under braze beside eager, and seeing what braze did."""

import subprocess
import sys
from dataclasses import dataclass

import braze
import pytest
import torch
from braze._backend import observing_backend
from torch.utils._pytree import tree_leaves, tree_map_only

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def with_gradients(fn, args):
    """The outputs, and the gradients of the arguments that require one."""
    outputs = tree_leaves(fn(*args))
    leaves = [t for t in tree_leaves(args) if isinstance(t, torch.Tensor) and t.requires_grad]
    roots = [t for t in outputs if isinstance(t, torch.Tensor) and t.requires_grad]
    if not roots:
        return outputs
    generator = torch.Generator().manual_seed(1)
    seeds = [torch.randint(-8, 9, t.shape, generator=generator).to(t) / 4 for t in roots]
    return [*outputs, *torch.autograd.grad(roots, leaves, seeds)]


def assert_as_accurate_as_eager(got, eager, exact):
    """The numerical contract: against float64, at most twice eager's error or a few ulp."""
    assert (got.dtype, got.shape, got.device) == (eager.dtype, eager.shape, eager.device)
    if not got.is_floating_point():
        assert torch.equal(got, eager)
        return
    special, ulp = ~eager.isfinite(), torch.finfo(got.dtype).eps
    torch.testing.assert_close(got[special], eager[special], equal_nan=True)
    got, eager, exact = (t.detach().double()[~special] for t in (got, eager, exact))
    allowed = max(2 * (eager - exact).norm(), 4 * ulp * exact.norm())
    assert (got - exact).norm() <= allowed


@dataclass
class Target:
    name: str

    @property
    def device(self):
        return "cuda" if self.name == "cuda" else "cpu"

    @property
    def options(self):
        if self.name == "avx2":
            return {"vectors": "avx2"}
        return {} if self.name in ("cpu", "cuda") else {"simulate": self.name}

    def randn(self, *shape, dtype=torch.float32, grad=False):
        return torch.randn(shape).to(self.device, dtype).requires_grad_(grad)

    def compile(self, fn, report=None, **settings):
        """With a `report`, every call adds to it."""
        if report is None:
            return torch.compile(fn, backend="braze", options=self.options, fullgraph=True, **settings)
        return torch.compile(fn, backend=observing_backend(self.options, report._extend), fullgraph=True, **settings)

    def check(self, fn, *args, kernels=None, library=(), dynamic=False):
        """Compares values and gradients with eager. Only ops in `library` may be library calls."""
        report = braze.Report()
        got = with_gradients(self.compile(fn, report, dynamic=dynamic), args)
        wide = tree_map_only(torch.Tensor, widened, args)
        for results in zip(got, with_gradients(fn, args), with_gradients(fn, wide), strict=True):
            assert_as_accurate_as_eager(*results)
        assert {call.op.removeprefix("aten.") for call in report.library_calls} <= set(library), report
        assert len(report.kernels) == kernels if kernels is not None else report.kernels, report
        return report


def widened(tensor):
    return tensor.detach().double().requires_grad_(tensor.requires_grad) if tensor.is_floating_point() else tensor


def run_python(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
