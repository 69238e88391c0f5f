"""braze's composites as functions of arrays. Each is one call of `braze.jit`, or part of its caller's trace."""

import functools
import inspect
import operator
import secrets
from collections.abc import Callable
from typing import Any, Literal, ParamSpec

from braze import _native as b
from braze._jit import Jitted, jit
from braze._jit.array import Array
from braze._jit.numbers import to_value
from braze._jit.operands import (
    as_array,
    as_float,
    as_shape,
    axes_of,
    axis_of,
    broadcast_shapes,
    common_dtype,
    lift,
    sizes,
    stretch,
    value_in,
)
from braze._jit.trace import ACTIVE, current, refuse
from braze._native import Value

Parameters = ParamSpec("Parameters")


def composite(function: Callable[Parameters, Value]) -> Jitted[Parameters, Any]:
    @functools.wraps(function)
    def traced(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Array:
        with current().op(function.__name__.removeprefix("_")):
            return Array(function(*args, **kwargs))

    traced.__signature__ = inspect.signature(function).replace(return_annotation=Any)  # type: ignore[attr-defined]
    return jit(traced)


def _parameter(given: Any, shape: tuple[Any, ...]) -> Value | None:
    return None if given is None else stretch(as_float(given).value, shape)


@composite
def softmax(x: Any, axis: int = -1) -> Value:
    """`exp(x)`, scaled so that it sums to 1 along `axis`."""
    x = as_float(x)
    return b.softmax(x.value, axis_of(axis, max(x.ndim, 1)))


@composite
def log_softmax(x: Any, axis: int = -1) -> Value:
    """The logarithm of `softmax`, without its underflow."""
    x = as_float(x)
    return b.log_softmax(x.value, axis_of(axis, max(x.ndim, 1)))


@composite
def logsumexp(x: Any, axis: int | tuple[int, ...] | None = None, *, keepdims: bool = False) -> Value:
    """`log(sum(exp(x)))`, without its overflow."""
    x = as_float(x)
    return b.logsumexp(x.value, axes_of(axis, x.ndim), bool(keepdims))


def _normalize(x: Any, weight: Any, bias: Any, axis: Any, eps: float, centered: bool) -> Value:
    x = as_float(x)
    scale, shift = _parameter(weight, x.shape), _parameter(bias, x.shape)
    return b.normalize(x.value, axes_of(axis, x.ndim), scale, shift, float(eps), centered)[0]


@composite
def layer_norm(x: Any, weight: Any = None, bias: Any = None, *, axis: Any = -1, eps: float = 1e-5) -> Value:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, over one axis or a tuple of them."""
    return _normalize(x, weight, bias, axis, eps, True)


@composite
def rms_norm(x: Any, weight: Any = None, *, axis: Any = -1, eps: float = 1e-6) -> Value:
    """`x / sqrt(mean(x**2) + eps) * weight`, over one axis or a tuple of them."""
    return _normalize(x, weight, None, axis, eps, False)


@composite
def group_norm(x: Any, groups: int, weight: Any = None, bias: Any = None, *, eps: float = 1e-5) -> Value:
    """A layer norm of each group of the channels, which are axis 1. `weight` and `bias` are per channel."""
    x, groups = as_float(x), operator.index(groups)
    if x.ndim < 2 or groups < 1 or x.shape[1] % groups != 0:
        raise ValueError(f"group_norm: axis 1 of the shape {x.shape} does not divide into {groups} groups")
    channels = (groups, x.shape[1] // groups)
    weight, bias = (
        None
        if given is None
        else Array(stretch(as_array(given).value, x.shape[1:2])).reshape(channels + (1,) * (x.ndim - 2))
        for given in (weight, bias)
    )
    grouped = x.reshape(x.shape[0], *channels, *x.shape[2:])
    return b.reshape(_normalize(grouped, weight, bias, range(2, x.ndim + 1), eps, True), x.value.shape)


@composite
def cross_entropy(
    logits: Any,
    target: Any,
    weight: Any = None,
    *,
    axis: int = -1,
    ignore_index: int = -100,
    reduction: Literal["mean", "sum", "none"] = "mean",
) -> Value:
    """The loss of integer classes. `target` has the shape of `logits` without `axis`; `weight` is per class."""
    x, target = as_float(logits), as_array(target)
    axis = axis_of(axis, x.ndim)
    classes, others = x.shape[axis], x.shape[:axis] + x.shape[axis + 1 :]
    if target.shape != others or target.dtype.kind not in "iu":
        raise ValueError(
            f"cross_entropy: logits of shape {x.shape} need integer targets of shape {others}, "
            f"not {target.dtype} of shape {target.shape}"
        )
    if reduction not in b.Averaging.__members__:
        raise ValueError(f"cross_entropy: the reduction is 'mean', 'sum' or 'none', not {reduction!r}")
    order = [i for i in range(x.ndim) if i != axis]
    order.insert(1, axis)
    scores = b.permute(b.log_softmax(b.widen(x.value), axis), order)
    averaging, ignored = b.Averaging[reduction], operator.index(ignore_index)
    loss, _ = b.nll_loss(scores, stretch(target.value, others), _parameter(weight, (classes,)), averaging, ignored)
    return b.cast(loss, x.value.dtype)


@composite
def relu(x: Any) -> Value:
    """`maximum(x, 0)`."""
    return b.relu(as_array(x).value)


@composite
def sigmoid(x: Any) -> Value:
    """`1 / (1 + exp(-x))`."""
    return b.sigmoid(as_float(x).value)


@composite
def silu(x: Any) -> Value:
    """`x * sigmoid(x)`."""
    return b.silu(as_float(x).value)


@composite
def gelu(x: Any, *, approximate: bool = False) -> Value:
    """`x` times the normal distribution function of `x`, or its approximation with `tanh`."""
    if isinstance(approximate, str):
        raise TypeError(f"gelu: `approximate` is True or False, not {approximate!r}")
    return b.gelu(as_float(x).value, bool(approximate))


@composite
def softplus(x: Any) -> Value:
    """`log(1 + exp(x))`, without its overflow."""
    return b.softplus(as_float(x).value, 1, 40)  # from there on it is `x`, even in float64


@composite
def erf(x: Any) -> Value:
    """The error function, which NumPy lacks."""
    return b.apply(b.ScalarOp.erf, [as_float(x).value])


@composite
def _multivariate_normal(loc: Any, scale_tril: Any, size: Any, seed: Any) -> Value:
    dtype = common_dtype(lift(loc), lift(scale_tril), 1.0)
    mean, factor = Array(value_in(loc, dtype)), Array(value_in(scale_tril, dtype))
    mismatch = ValueError(
        f"multivariate_normal: loc of shape {mean.shape} does not fit scale_tril of shape {factor.shape}"
    )
    event = mean.shape[-1:] or (1,)
    if factor.shape[-2:] != event * 2:
        raise mismatch
    try:
        batch = broadcast_shapes(mean.shape[:-1], factor.shape[:-2])
    except ValueError:
        raise mismatch from None
    if any(extent < 0 for extent in as_shape(size)):
        raise ValueError(f"multivariate_normal: the size {size} is negative")
    if not isinstance(seed, int) and (as_array(seed).ndim > 0 or as_array(seed).dtype.kind not in "iu"):
        raise TypeError(f"multivariate_normal: the seed must be one integer, not {seed!r}")
    key = to_value(seed, b.DType.u64) if isinstance(seed, int) else value_in(seed, "u8")
    means, factors = stretch(mean.value, batch + event), stretch(factor.value, batch + event * 2)
    return b.multivariate_normal(key, means, factors, sizes(as_shape(size)), 0)


def multivariate_normal(loc: Any, scale_tril: Any, size: int | tuple[int, ...] = (), *, seed: Any = None) -> Any:
    """Samples of `loc + tril(scale_tril) @ z` for a standard normal `z`, of shape `size + batch + (d,)`.

    `loc` has the shape `(..., d)` and `scale_tril` `(..., d, d)`, and their leading axes broadcast into the batch.
    A scalar `loc` counts as a vector of length 1. Equal seeds give equal samples; without one, each call differs.
    """
    if seed is None and ACTIVE.get() is not None:
        refuse("multivariate_normal would draw the same seed in every call", "Pass `seed=`, from an argument")
    return _multivariate_normal(loc, scale_tril, size, secrets.randbits(63) if seed is None else seed)
