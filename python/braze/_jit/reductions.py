"""Reductions, running totals and norms."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from braze import _native as b
from braze._jit.array import Array
from braze._jit.dtypes import NumPyDType, is_float
from braze._jit.elementwise import where as choose
from braze._jit.operands import as_array, as_float, axes_of, axis_of, stretch, value_in
from braze._jit.shapes import at_least, concatenate, ravel
from braze._jit.table import FUNCTIONS, implements
from braze._jit.trace import concrete, refuse
from braze._native import ReduceOp


def total_dtype(x: Array, dtype: Any) -> NumPyDType:
    if dtype is not None:
        return np.dtype(dtype)  # type: ignore[no-any-return]
    return x.dtype if is_float(x.dtype) else np.dtype(np.uint64 if x.dtype.kind == "u" else np.int64)


def masked(x: Array, where: Any, fill: Any) -> Array:
    return (
        x
        if where is True
        else choose(Array(stretch(value_in(where, bool), x.shape)), x, Array(value_in(fill, x.dtype)))
    )


def widened(x: Array) -> Array:
    return Array(b.widen(x.value))


def reduced_axes(x: Array, axis: Any) -> list[int]:
    return [] if x.ndim == 0 and axis in (0, -1) else axes_of(axis, x.ndim)  # NumPy lets a scalar have that axis


def reduce(op: ReduceOp, x: Array, axis: Any, keepdims: bool) -> Array:
    return Array(b.reduce(op, x.value, reduced_axes(x, axis), bool(keepdims)))


def is_empty(x: Array, axis: Any) -> bool:
    return any(x.shape[i] == 0 for i in reduced_axes(x, axis))


def total(op: ReduceOp, identity: int, combine: Callable[[Any, Any], Any]) -> Callable[..., Array]:
    def function(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Array:
        x = as_array(a)
        x = Array(value_in(x, total_dtype(x, dtype)))
        result = reduce(op, masked(x, where, identity), axis, keepdims)
        return result if initial is None else as_array(combine(result, Array(value_in(initial, x.dtype))))

    return function


sum_ = implements("sum")(total(ReduceOp.sum, 0, operator.add))
prod = implements("prod")(total(ReduceOp.prod, 1, operator.mul))


def extreme(op: ReduceOp, name: str) -> Callable[..., Array]:
    def function(
        a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Array:
        x = as_array(a)
        if initial is None:
            if is_empty(x, axis):
                raise ValueError(f"zero-size array to reduction operation {name} which has no identity")
            if where is not True:
                raise ValueError(f"{name} has no identity, so a where mask needs an initial value")
            return reduce(op, x, axis, keepdims)
        first = Array(value_in(initial, x.dtype))
        if is_empty(x, axis):
            return Array(stretch(first.value, reduce(ReduceOp.sum, x, axis, keepdims).shape))
        return as_array(FUNCTIONS[name](reduce(op, masked(x, where, first), axis, keepdims), first))

    return function


max_ = implements("max", "amax")(extreme(ReduceOp.max, "maximum"))
min_ = implements("min", "amin")(extreme(ReduceOp.min, "minimum"))


def position(op: ReduceOp) -> Callable[..., Array]:
    def function(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Array:
        x = as_array(a)
        if is_empty(x, axis):
            raise ValueError(f"attempt to get {op.name} of an empty sequence")
        return reduce(op, x, None if axis is None else operator.index(axis), keepdims)

    return function


implements("argmax")(position(ReduceOp.argmax))
implements("argmin")(position(ReduceOp.argmin))


@implements("count_nonzero")
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sum_(Array(value_in(a, bool)), axis, keepdims=keepdims)


@implements("any")
def any_(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True) -> Array:
    return max_(Array(value_in(a, bool)), axis, keepdims=keepdims, initial=False, where=where)


@implements("all")
def all_(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True) -> Array:
    return min_(Array(value_in(a, bool)), axis, keepdims=keepdims, initial=True, where=where)


def counted(x: Array, axis: Any, keepdims: bool, where: Any) -> Array:
    """How many elements count, in the dtype of `x`."""
    if where is True:
        return Array(value_in(math.prod(x.shape[i] for i in axes_of(axis, x.ndim)), x.dtype))
    count = count_nonzero(Array(stretch(value_in(where, bool), x.shape)), axis, keepdims=keepdims)
    return Array(value_in(count, x.dtype))


@implements("mean")
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Array:
    x = as_float(a) if dtype is None else Array(value_in(a, dtype))
    wide = widened(as_float(x))
    result = sum_(wide, axis, keepdims=keepdims, where=where) / counted(wide, axis, keepdims, where)
    return Array(value_in(result, x.dtype))


def spread(finish: Callable[[Any], Any]) -> Callable[..., Array]:
    def function(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: bool = False,
        *,
        where: Any = True,
        correction: Any = None,
    ) -> Array:
        x = as_float(a) if dtype is None else Array(value_in(a, dtype))
        wide, ddof = widened(as_float(x)), ddof if correction is None else correction
        if where is True:
            variance = Array(b.variance(wide.value, axes_of(axis, x.ndim), float(ddof), bool(keepdims)))
        else:
            squares = np.square(wide - mean(wide, axis, keepdims=True, where=where))
            freedom = np.maximum(counted(wide, axis, keepdims, where) - ddof, 0)
            variance = sum_(squares, axis, keepdims=keepdims, where=where) / freedom
        return Array(value_in(finish(variance), x.dtype))

    return function


implements("var")(spread(lambda variance: variance))
implements("std")(spread(np.sqrt))


def ignoring_nan(name: str) -> None:
    @implements(f"nan{name}")
    def function(a: Any, *args: Any, where: Any = True, out: Any = None, **kwargs: Any) -> Any:
        x = as_array(a)
        counts = (x == x) if where is True else (x == x) & where
        if name not in ("max", "min"):
            return FUNCTIONS[name](x, *args, where=counts, **kwargs)
        if not is_float(x.dtype):
            return FUNCTIONS[name](x, *args, where=where, **kwargs)
        result = FUNCTIONS[name](masked(x, counts, -math.inf if name == "max" else math.inf), *args, **kwargs)
        return result if "initial" in kwargs else choose(any_(counts, *args, **kwargs), result, math.nan)


for _name in ("sum", "prod", "mean", "var", "std", "max", "min"):
    ignoring_nan(_name)


@implements("ptp")
def peak_to_peak(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return max_(a, axis, keepdims=keepdims) - min_(a, axis, keepdims=keepdims)


@implements("average")
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    x = as_array(a)
    if weights is None:
        return mean(x, axis, keepdims=keepdims)
    weights = as_array(weights)
    if weights.shape != x.shape:
        if axis is None or weights.shape != (x.shape[axis_of(axis, x.ndim)],):
            raise ValueError(f"average: weights of shape {weights.shape} do not fit {x.shape} along axis {axis}")
        weights = weights[(..., *[None] * (x.ndim - 1 - axis_of(axis, x.ndim)))]
    products = as_float(x) * weights
    weights = Array(stretch(value_in(weights, products.dtype), x.shape))
    return sum_(products, axis, keepdims=keepdims) / sum_(weights, axis, keepdims=keepdims)


def running(op: ReduceOp, identity: int) -> Callable[..., Array]:
    def function(
        a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *, include_initial: bool = False
    ) -> Array:
        x = ravel(a) if axis is None else at_least(1, a)
        axis = 0 if axis is None else axis_of(axis, x.ndim)
        result = b.scan(op, value_in(x, total_dtype(x, dtype)), axis)
        return Array(b.pad(result, axis, b.Size(1), b.Size(0), identity) if include_initial else result)

    return function


implements("cumsum", "cumulative_sum")(running(ReduceOp.sum, 0))
implements("cumprod", "cumulative_prod")(running(ReduceOp.prod, 1))


@implements("diff")
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Array:
    x = as_array(a)
    if n < 0:
        raise ValueError(f"diff: the order must not be negative, but is {n}")
    axis = axis_of(axis, x.ndim)
    before, edge = (slice(None),) * axis, (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    pieces = [as_array(piece) for piece in (prepend, x, append) if piece is not None]
    if n > 0 and len(pieces) > 1:
        x = concatenate([piece if piece.ndim else Array(stretch(piece.value, edge)) for piece in pieces], axis)
    for _ in range(n):
        later, earlier = x[(*before, slice(1, None))], x[(*before, slice(None, -1))]
        x = later != earlier if x.dtype == bool else later - earlier
    return x


@implements("linalg.vector_norm")
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    x, order = as_float(x), concrete(ord)
    wide = widened(x)
    if order == 0:
        result = count_nonzero(wide, axis, keepdims=keepdims)
    elif math.isinf(order):
        result = max_(abs(wide), axis, None, keepdims, 0) if order > 0 else min_(abs(wide), axis, None, keepdims)
    else:
        result = sum_((wide if order == 2 else abs(wide)) ** order, axis, keepdims=keepdims) ** (1 / order)
    return Array(value_in(result, x.dtype))


@implements("linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x, ord = as_array(x), concrete(ord)
    if ord not in (None, "fro") and len(axes_of(axis, x.ndim)) != 1:
        refuse(f"braze.jit cannot trace a matrix norm of order {ord}", "Give one axis, or call it outside the function")
    return vector_norm(x, axis=axis, keepdims=keepdims, ord=2 if ord in (None, "fro") else ord)
