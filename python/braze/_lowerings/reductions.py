"""Reductions, scans, softmax, and products that are small enough to be reductions."""

import math
from collections.abc import Sequence

from braze import _native as b
from braze._dtypes import DTYPES
from braze._lowerings.table import Call, Operand, aten, constant, every_axis, lowers, prims
from braze._native import DType, ReduceOp, ScalarOp, Size, Value
from braze._sizes import UnsupportedError

Dims = Sequence[int] | int | None


def reduction(op: ReduceOp, *ops: object) -> None:
    def lower(call: Call, x: Value, dim: Dims = None, keepdim: bool = False, **_: object) -> Value:
        return b.reduce(op, x if op in (ReduceOp.argmax, ReduceOp.argmin) else call.value(x), every_axis(x, dim), True)

    lowers(*ops)(lower)


reduction(ReduceOp.sum, aten.sum.default, aten.sum.dim_IntList, prims.sum.default)
reduction(ReduceOp.prod, aten.prod.default, aten.prod.dim_int)
reduction(ReduceOp.max, aten.amax.default, aten.max.default)
reduction(ReduceOp.min, aten.amin.default, aten.min.default)
reduction(ReduceOp.argmax, aten.argmax.default)
reduction(ReduceOp.argmin, aten.argmin.default)


def count_true(x: Value, dim: Dims) -> Value:
    """Unlike a max, a sum is defined for an empty axis. In float32 it saturates instead of wrapping around."""
    axes = list(dim) if isinstance(dim, Sequence) else every_axis(x, dim)
    return b.reduce(ReduceOp.sum, b.cast(x, DType.f32), axes, True)


@lowers(aten.any.default, aten.any.dim, aten.any.dims, aten._is_any_true.default)
def any_(call: Call, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return count_true(b.cast(x, DType.bool), dim) > 0


@lowers(aten.all.default, aten.all.dim, aten.all.dims, aten._is_all_true.default)
def all_(call: Call, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return ~any_(call, ~b.cast(x, DType.bool), dim)


@lowers(aten.max.dim)
def max_with_position(call: Call, x: Value, dim: int, keepdim: bool = False) -> list[Value]:
    return [b.reduce(op, x, [dim], True) for op in (ReduceOp.max, ReduceOp.argmax)]


@lowers(aten.min.dim)
def min_with_position(call: Call, x: Value, dim: int, keepdim: bool = False) -> list[Value]:
    return [b.reduce(op, x, [dim], True) for op in (ReduceOp.min, ReduceOp.argmin)]


@lowers(aten.mean.default, aten.mean.dim)
def mean(call: Call, x: Value, dim: Dims = None, keepdim: bool = False, **_: object) -> Value:
    return b.mean(call.value(x), every_axis(x, dim), True)


@lowers(aten.var.correction, aten.var_mean.correction, aten.std.correction, aten.std_mean.correction)
def spread(
    call: Call, x: Value, dim: Dims = None, correction: float | None = None, keepdim: bool = False
) -> list[Value]:
    wide, axes = b.widen(x), every_axis(x, dim)
    variance = b.variance(wide, axes, 1 if correction is None else constant(correction), True)
    is_deviation = call.node.target in (aten.std.correction, aten.std_mean.correction)
    return [b.apply(ScalarOp.sqrt, [variance]) if is_deviation else variance, b.mean(wide, axes, True)]


@lowers(aten.logsumexp.default)
def logsumexp(call: Call, x: Value, dim: Dims, keepdim: bool = False) -> Value:
    return b.logsumexp(call.value(x), every_axis(x, dim), True)


@lowers(aten.linalg_vector_norm.default)
def vector_norm(call: Call, x: Value, ord: float = 2, dim: Dims = None, keepdim: bool = False, **_: object) -> Value:
    wide, axes = b.widen(call.value(x)), every_axis(x, dim)
    if constant(ord) == 0:
        return b.reduce(ReduceOp.sum, b.cast(b.not_equal(wide, 0), wide.dtype), axes, True)
    magnitude = wide if ord == 2 else b.apply(ScalarOp.abs, [wide])
    if math.isinf(ord):
        return b.reduce(ReduceOp.max if ord > 0 else ReduceOp.min, magnitude, axes, True)
    return b.power(b.reduce(ReduceOp.sum, b.power(magnitude, ord), axes, True), 1 / ord)


@lowers(aten.cumsum.default)
def cumsum(call: Call, x: Value, dim: int, **_: object) -> Value:
    return b.scan(ReduceOp.sum, call.value(x), dim)


@lowers(aten.cumprod.default)
def cumprod(call: Call, x: Value, dim: int, **_: object) -> Value:
    return b.scan(ReduceOp.prod, call.value(x), dim)


@lowers(aten._softmax.default)
def softmax(call: Call, x: Value, dim: int, half_to_float: bool) -> Value:
    return b.softmax(call.value(x), dim)


@lowers(aten._log_softmax.default)
def log_softmax(call: Call, x: Value, dim: int, half_to_float: bool) -> Value:
    return b.log_softmax(call.value(x), dim)


@lowers(aten._softmax_backward_data.default)
def softmax_backward(call: Call, gradient: Value, y: Value, dim: int, input_dtype: object) -> Value:
    return b.softmax_backward(gradient, y, dim)


@lowers(aten._log_softmax_backward_data.default)
def log_softmax_backward(call: Call, gradient: Value, y: Value, dim: int, input_dtype: object) -> Value:
    return b.log_softmax_backward(gradient, y, dim)


def product(x: Value, y: Value) -> Value:
    if x.dtype != y.dtype or x.dtype == DType.bool:
        raise UnsupportedError("eager refuses these dtypes")
    result = b.small_matmul(b.widen(x), b.widen(y))
    if result is None:
        raise UnsupportedError("a large matrix product is faster in its library")
    return result


@lowers(aten.mm.default, aten.bmm.default)
def matmul(call: Call, x: Value, y: Value) -> Value:
    return product(x, y)


@lowers(aten.mv.default, aten.dot.default, aten.vdot.default)
def vector_product(call: Call, x: Value, y: Value) -> Value:
    return product(x if x.rank == 2 else b.unsqueeze(x, 0), b.unsqueeze(y, 1))


@lowers(aten.addmm.default, aten.baddbmm.default)
def addmm(call: Call, bias: Value, x: Value, y: Value, beta: Operand = 1, alpha: Operand = 1) -> Value:
    if bias.dtype != DTYPES[call.traced(1).dtype] or x.extent(-1) == Size(0):
        raise UnsupportedError("the library decides what these operands mean")
    result = product(x, y) if alpha == 1 else product(x, y) * call.wide(alpha)
    if beta == 0:  # then even a NaN in the bias is ignored
        return result
    return result + (call.wide(bias) if beta == 1 else call.wide(bias) * call.wide(beta))
