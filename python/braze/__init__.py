"""braze, a just-in-time fusion compiler for tensor programs: `torch.compile(fn, backend="braze")`."""

from braze import _native
from braze._explain import Break, Kernel, Report, explain
from braze._native import InternalError

__all__ = ["Break", "InternalError", "Kernel", "Report", "explain", "stats"]


def stats() -> dict[str, int]:
    """Counters for this process, such as `kernels_compiled` and `kernel_launches`."""
    return _native.stats()
