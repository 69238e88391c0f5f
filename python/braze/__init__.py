"""braze, a just-in-time fusion compiler for tensor programs: `@braze.jit` and `torch.compile(backend="braze")`."""

from braze import _native
from braze._errors import CheckError
from braze._explain import Break, Kernel, Report, explain
from braze._functions import (
    cross_entropy,
    erf,
    gelu,
    group_norm,
    layer_norm,
    log_softmax,
    logsumexp,
    multivariate_normal,
    relu,
    rms_norm,
    sigmoid,
    silu,
    softmax,
    softplus,
)
from braze._jit import Jitted, jit
from braze._jit.trace import TraceError
from braze._native import InternalError

__all__ = [
    "Break",
    "CheckError",
    "InternalError",
    "Jitted",
    "Kernel",
    "Report",
    "TraceError",
    "cross_entropy",
    "erf",
    "explain",
    "gelu",
    "group_norm",
    "jit",
    "layer_norm",
    "log_softmax",
    "logsumexp",
    "multivariate_normal",
    "relu",
    "rms_norm",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "stats",
]
__version__: str = _native.version


def stats() -> dict[str, int]:
    """Counters for this process, such as `kernels_compiled` and `kernel_launches`."""
    return _native.stats()
