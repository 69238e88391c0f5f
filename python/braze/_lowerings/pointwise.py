"""Pointwise ops. The traced result gives the dtype, so promotion is PyTorch's own."""

import operator
from collections.abc import Callable
from typing import Any

import torch

from braze import _native as b
from braze._dtypes import DTYPES
from braze._lowerings.table import FLOATS, Call, Operand, aten, constant, lowers, prims
from braze._native import DType, ScalarOp, Value
from braze._sizes import UnsupportedError


def overloads(packet: Any) -> list[Any]:
    """The functional overloads of an op on tensors and scalars."""
    names = ("default", "Tensor", "Scalar", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor")
    found = (getattr(packet, name) for name in names if name in packet.overloads())
    return [op for op in found if any(str(argument.type) == "Tensor" for argument in op._schema.arguments)]


def primitive(op: ScalarOp) -> Callable[..., Value]:
    return lambda *operands: b.apply(op, operands)


def in_result_dtype(name: str, function: Callable[..., Value]) -> None:
    lowers(*overloads(getattr(aten, name)))(lambda call, *operands: function(*map(call.value, operands)))


for name in [
    "neg",
    "sqrt",
    "rsqrt",
    "exp",
    "exp2",
    "expm1",
    "log",
    "log2",
    "log10",
    "log1p",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "tanh",
    "asinh",
    "acosh",
    "atanh",
    "erf",
    "erfc",
    "lgamma",
    "atan2",
    "hypot",
    "copysign",
]:
    in_result_dtype(name, primitive(ScalarOp[name]))

for name, op in {
    "maximum": ScalarOp.max,
    "minimum": ScalarOp.min,
    "clamp_min": ScalarOp.max,
    "clamp_max": ScalarOp.min,
    "fmod": ScalarOp.rem,
    "bitwise_not": ScalarOp.bit_not,
    "bitwise_and": ScalarOp.bit_and,
    "bitwise_or": ScalarOp.bit_or,
    "bitwise_xor": ScalarOp.bit_xor,
    "bitwise_left_shift": ScalarOp.shl,
    "bitwise_right_shift": ScalarOp.shr,
    "__lshift__": ScalarOp.shl,
    "__rshift__": ScalarOp.shr,
}.items():
    in_result_dtype(name, primitive(op))

for name in ("relu", "sigmoid", "silu", "sign", "remainder", "sigmoid_backward", "tanh_backward", "silu_backward"):
    in_result_dtype(name, getattr(b, name))
in_result_dtype("sgn", b.sign)
in_result_dtype("reciprocal", lambda x: 1 / x)
in_result_dtype("abs", lambda x: x if x.dtype == DType.bool else b.apply(ScalarOp.abs, [x]))
in_result_dtype("fmax", lambda x, y: b.apply(ScalarOp.fmax if x.dtype in FLOATS else ScalarOp.max, [x, y]))
in_result_dtype("fmin", lambda x, y: b.apply(ScalarOp.fmin if x.dtype in FLOATS else ScalarOp.min, [x, y]))


def rounding(op: ScalarOp) -> Callable[[Value], Value]:
    return lambda x: b.apply(op, [x]) if x.dtype in FLOATS else x


for name in ("floor", "ceil", "trunc", "round"):
    in_result_dtype(name, rounding(ScalarOp[name]))


def logical(name: str, op: ScalarOp) -> None:
    lowers(getattr(aten, name).default)(lambda call, *xs: b.apply(op, [call.value(x, DType.bool) for x in xs]))


logical("logical_not", ScalarOp.bit_not)
logical("logical_and", ScalarOp.bit_and)
logical("logical_or", ScalarOp.bit_or)
logical("logical_xor", ScalarOp.bit_xor)


def comparison(name: str, function: Callable[[Value, Value], Value]) -> None:
    def lower(call: Call, x: Value, y: Operand) -> Value:
        other = call.traced(1)
        stand_in = {torch.SymInt: 0, torch.SymFloat: 0.0}.get(type(other), other)
        if isinstance(other, complex):
            raise UnsupportedError("it compares with a complex number")
        dtype = DTYPES[torch.result_type(call.traced(0), stand_in)]
        return function(call.value(x, dtype), call.value(y, dtype))

    lowers(*overloads(getattr(aten, name)))(lower)


comparison("eq", b.equal)
comparison("ne", b.not_equal)
for name in ("lt", "le", "gt", "ge"):
    comparison(name, getattr(operator, name))

lowers(aten.isnan.default)(lambda call, x: b.is_nan(x))
lowers(aten.isinf.default)(lambda call, x: b.is_inf(x))


@lowers(aten.signbit.default)
def signbit(call: Call, x: Value) -> Value:
    return (b.apply(ScalarOp.copysign, [1, x]) if x.dtype in FLOATS else x) < 0


def is_scalar(call: Call, position: int) -> bool:
    """Whether eager hands this operand to its kernel as a number, which it keeps at full precision."""
    traced = call.traced(position)
    if not isinstance(traced, torch.Tensor):
        return True
    return traced.dim() == 0 and traced.device.type == "cpu" and (position == 1 or call.place.gpu >= 0)


def arithmetic(call: Call, x: Operand, y: Operand) -> tuple[Value, Value]:
    if not is_scalar(call, 0) and not is_scalar(call, 1):
        return call.value(x), call.value(y)
    first, second = (call.wide(v if is_scalar(call, i) else call.value(v)) for i, v in enumerate((x, y)))
    return first, second


def scaled_sum(call: Call, x: Value, y: Value, alpha: Operand, sign: int) -> Value:
    if alpha == 1:
        return x + y if sign > 0 else x - y
    factor = call.wide(alpha) if sign > 0 else -call.wide(alpha)
    x, y = b.widen(x), b.widen(y)
    return b.apply(ScalarOp.fma, [y, factor, x]) if call.dtype in FLOATS else x + y * factor


def summands(call: Call, x: Operand, y: Operand) -> tuple[Value, Value]:
    # Eager's CPU addition first rounds a scalar to the tensor's dtype.
    return arithmetic(call, x, y) if call.place.gpu >= 0 else (call.value(x), call.value(y))


@lowers(aten.add.Tensor, aten.add.Scalar)
def add(call: Call, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return scaled_sum(call, *summands(call, x, y), alpha, 1)


@lowers(aten.sub.Tensor, aten.sub.Scalar)
def sub(call: Call, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return scaled_sum(call, *summands(call, x, y), alpha, -1)


@lowers(aten.rsub.Tensor, aten.rsub.Scalar)
def rsub(call: Call, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    first, second = summands(call, x, y)
    return scaled_sum(call, second, first, alpha, -1)


@lowers(aten.mul.Tensor, aten.mul.Scalar)
def mul(call: Call, x: Operand, y: Operand) -> Value:
    first, second = arithmetic(call, x, y)
    return first * second


@lowers(aten.div.Tensor, aten.div.Scalar, aten.div.Tensor_mode, aten.div.Scalar_mode, aten.true_divide.Tensor)
def div(call: Call, x: Operand, y: Operand, rounding_mode: str | None = None) -> Value:
    first, second = arithmetic(call, x, y)
    if rounding_mode == "floor":
        return b.floor_divide(first, second)
    by_reciprocal = call.place.gpu >= 0 and call.dtype in FLOATS and is_scalar(call, 1)  # as eager does
    quotient = first * (1 / second) if by_reciprocal else first / second
    return quotient if rounding_mode is None else rounding(ScalarOp.trunc)(quotient)


@lowers(aten.floor_divide.default, aten.floor_divide.Scalar)
def floor_divide(call: Call, x: Operand, y: Operand) -> Value:
    return div(call, x, y, "floor")


@lowers(aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar)
def power(call: Call, x: Operand, exponent: Operand) -> Value:
    if isinstance(exponent, int | float):
        if exponent < 0 and call.dtype not in FLOATS:
            raise UnsupportedError("eager refuses a negative power of integers")
        return b.power(call.value(x), exponent)
    return b.power(call.value(x), call.value(exponent))


@lowers(aten.where.self, aten.where.ScalarSelf, aten.where.ScalarOther, aten.where.Scalar)
def where(call: Call, condition: Value, x: Operand, y: Operand) -> Value:
    return b.where(b.cast(condition, DType.bool), call.value(x), call.value(y))


@lowers(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def masked_fill(call: Call, x: Value, mask: Value, fill: Operand) -> Value:
    return where(call, mask, fill, x)


@lowers(aten.clamp.default, aten.clamp.Tensor)
def clamp(call: Call, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    x = call.value(x)
    for op, bound in ((ScalarOp.max, min), (ScalarOp.min, max)):
        x = x if bound is None else b.apply(op, [x, call.value(bound)])
    return x


@lowers(aten.hardtanh.default)
def hardtanh(call: Call, x: Value, min_val: Operand = -1, max_val: Operand = 1) -> Value:
    return clamp(call, x, min_val, max_val)


@lowers(aten.lerp.Scalar, aten.lerp.Tensor)
def lerp(call: Call, start: Value, end: Value, weight: Operand) -> Value:
    return b.lerp(call.value(start), call.value(end), call.wide(weight))


@lowers(aten.addcmul.default)
def addcmul(call: Call, x: Value, first: Value, second: Value, value: Operand = 1) -> Value:
    return call.wide(x) + call.wide(value) * call.wide(first) * call.wide(second)


@lowers(aten.addcdiv.default)
def addcdiv(call: Call, x: Value, first: Value, second: Value, value: Operand = 1) -> Value:
    return call.wide(x) + call.wide(value) * (call.wide(first) / call.wide(second))


@lowers(aten.gelu.default)
def gelu(call: Call, x: Value, approximate: str = "none") -> Value:
    return b.gelu(x, approximate == "tanh")


@lowers(aten.gelu_backward.default)
def gelu_backward(call: Call, gradient: Value, x: Value, approximate: str = "none") -> Value:
    return b.gelu_backward(call.value(gradient), call.value(x), approximate == "tanh")


@lowers(aten.softplus.default)
def softplus(call: Call, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    return b.softplus(x, constant(beta), constant(threshold))


@lowers(aten.leaky_relu.default)
def leaky_relu(call: Call, x: Value, negative_slope: Operand = 0.01) -> Value:
    return b.where(x > 0, b.widen(x), b.widen(x) * call.wide(negative_slope))


@lowers(aten.threshold_backward.default)
def threshold_backward(call: Call, gradient: Value, x: Value, threshold: Operand) -> Value:
    return b.where(x <= call.value(threshold, x.dtype), 0, call.value(gradient))


@lowers(aten.hardshrink_backward.default, aten.softshrink_backward.default)
def shrink_backward(call: Call, gradient: Value, x: Value, lambd: Operand) -> Value:
    return b.where(b.apply(ScalarOp.abs, [x]) <= call.value(lambd, x.dtype), 0, call.value(gradient))


@lowers(aten.round.decimals)
def round_to_decimals(call: Call, x: Value, decimals: int) -> Value:
    if call.dtype not in FLOATS:
        raise UnsupportedError("eager refuses to round integers")
    wide, scale = b.widen(x), 10.0 ** abs(constant(decimals))
    if decimals < 0:
        return b.apply(ScalarOp.round, [wide / scale]) * scale
    return b.apply(ScalarOp.round, [wide * scale]) / scale


@lowers(aten._to_copy.default, prims.convert_element_type.default, aten.clone.default, aten.lift_fresh_copy.default)
def convert(call: Call, x: Value, *_: object, pin_memory: bool | None = None, **__: object) -> Value:
    if pin_memory or call.traced(0).device != call.results[0].device:
        raise UnsupportedError("it moves a tensor between devices")
    return x


@lowers(aten.copy.default)
def copy(call: Call, target: Value, source: Operand, non_blocking: bool = False) -> Value:
    return call.fill(source)
