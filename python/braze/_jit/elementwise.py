"""NumPy's ufuncs, those of `scipy.special` that braze has, and the other functions of single elements."""

import math
import operator
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from braze import _native as b
from braze._jit.array import Array
from braze._jit.dtypes import TO_NUMPY, is_float, promote, to_braze
from braze._jit.numbers import Integer
from braze._jit.operands import as_array, broadcast, common_dtype, fits, kind_of, lift, value_in
from braze._jit.table import FUNCTIONS, implements
from braze._jit.trace import concrete, current, refuse
from braze._native import DType, ScalarOp, Value

Lowering = Callable[..., Value]


def apply(op: str, *operands: Value | float) -> Value:
    return b.apply(ScalarOp[op], operands)


def primitive(op: str) -> Lowering:
    return lambda *operands: apply(op, *operands)


def holds_floats(x: Value) -> bool:
    return is_float(TO_NUMPY[x.dtype])


def promoted(like: np.ufunc, operands: list[Any], dtype: Any) -> tuple[list[Value], DType]:
    """The operands in the dtypes of the loop that NumPy picks, broadcast, and the dtype of its result."""
    if not any(isinstance(operand, Array) for operand in operands):
        operands = [as_array(operand) for operand in operands]

    def rule(*kinds: Any) -> Any:
        *given, wanted = kinds
        return like.resolve_dtypes((*given, None), signature=(*[None] * len(given), wanted))

    *inputs, result = promote(rule, [*map(kind_of, operands), None if dtype is None else np.dtype(dtype)])
    return broadcast(*(value_in(x, kind) for x, kind in zip(operands, inputs, strict=True))), to_braze(result)


def ufunc(name: str, lowering: Lowering, like: np.ufunc | None = None) -> None:
    """`like` is the ufunc whose promotion it follows, if NumPy has none of this name."""
    model = like or getattr(np, name)

    @implements(name, *([] if like else [model.__name__]))
    def function(*operands: Any, dtype: Any = None, out: Any = None) -> Array:
        if len(operands) != model.nin:
            raise TypeError(f"{name} takes {model.nin} operands, not {len(operands)}")
        values, result = promoted(model, [*map(lift, operands)], dtype)
        return Array(b.cast(lowering(*values), result))


def comparison(name: str, lowering: Lowering) -> None:
    @implements(name)
    def function(x: Any, y: Any, /, *, out: Any = None) -> Array:
        operands = [lift(x), lift(y)]
        dtype = common_dtype(*operands)
        if dtype.kind in "iu":  # a comparison is exact even for an integer that the dtype cannot hold
            operands = [as_array(v) if isinstance(v, int) and not fits(v, dtype) else v for v in operands]
        (first, second), _ = promoted(getattr(np, name), operands, None)
        if first.dtype == second.dtype:
            return Array(lowering(first, second))
        left, right = b.cast(first, DType.u64), b.cast(second, DType.u64)  # int64 meets uint64
        order = b.cast(left > right, DType.i32) - b.cast(left < right, DType.i32)
        return Array(lowering(b.where(first < 0, -1, b.where(second < 0, 1, order)), 0))


def truth(x: Value) -> Value:
    return b.cast(x, DType.bool)


def on_floats(op: str, otherwise: Lowering = lambda x: x) -> Lowering:
    return lambda *xs: apply(op, *xs) if holds_floats(xs[0]) else otherwise(*xs)


def division(lowering: Lowering) -> Lowering:
    """NumPy's integer division by zero gives zero."""

    def lower(x: Value, y: Value) -> Value:
        if holds_floats(x):
            return lowering(x, y)
        is_zero = b.equal(y, 0)
        return b.where(is_zero, 0, lowering(x, b.where(is_zero, 1, y)))

    return lower


def remainder(x: Value, y: Value) -> Value:
    rest = b.remainder(x, y)
    return apply("copysign", rest, y) if holds_floats(x) else rest


def logaddexp(x: Value, y: Value) -> Value:
    x, y = b.widen(x), b.widen(y)
    gap = b.where(b.equal(x, y), 0, -apply("abs", x - y))  # equal infinities have no difference
    return apply("max", x, y) + apply("log1p", apply("exp", gap))


def is_finite(x: Value) -> Value:
    return ~(b.is_nan(x) | b.is_inf(x))


LOWERINGS: dict[str, Lowering] = {
    **{name: primitive(name) for name in ("sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p")},
    **{name: primitive(name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "hypot")},
    **{name: primitive(name) for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "copysign")},
    **{name: on_floats(name) for name in ("floor", "ceil", "trunc")},
    **{f"bitwise_{name}": primitive(f"bit_{name}") for name in ("and", "or", "xor")},
    **{f"logical_{op}": lambda x, y, op=op: apply(f"bit_{op}", truth(x), truth(y)) for op in ("and", "or", "xor")},
    **dict.fromkeys(("positive", "conj"), lambda x: x),
    **dict.fromkeys(("radians", "deg2rad"), lambda x: b.widen(x) * (math.pi / 180)),
    **dict.fromkeys(("degrees", "rad2deg"), lambda x: b.widen(x) * (180 / math.pi)),
    **dict.fromkeys(("abs", "fabs"), lambda x: x if x.dtype == DType.bool else apply("abs", x)),
    **dict.fromkeys(("divide", "true_divide"), operator.truediv),
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "floor_divide": division(b.floor_divide),
    "mod": division(remainder),
    "fmod": division(primitive("rem")),
    "reciprocal": lambda x: 1 / x if holds_floats(x) else b.where(b.equal(apply("abs", x), 1), x, 0),
    "square": lambda x: x * x,
    "cbrt": lambda x: apply("copysign", b.power(apply("abs", b.cast(x, DType.f64)), 1 / 3), b.cast(x, DType.f64)),
    "float_power": primitive("pow"),
    "rint": primitive("round"),
    "sign": lambda x: b.where(b.is_nan(x), x, b.sign(x)),
    "signbit": lambda x: apply("copysign", 1, x) < 0,
    "heaviside": lambda x, y: b.where(b.is_nan(x), x, b.where(b.equal(x, 0), y, b.cast(x > 0, x.dtype))),
    "maximum": primitive("max"),
    "minimum": primitive("min"),
    "fmax": on_floats("fmax", primitive("max")),
    "fmin": on_floats("fmin", primitive("min")),
    "logaddexp": logaddexp,
    "isnan": b.is_nan,
    "isinf": b.is_inf,
    "isfinite": is_finite,
    "logical_not": lambda x: ~truth(x),
    "bitwise_invert": operator.invert,
    "bitwise_left_shift": primitive("shl"),
    "bitwise_right_shift": primitive("shr"),
}
SPECIAL: dict[str, Lowering] = {
    "erf": primitive("erf"),
    "erfc": primitive("erfc"),
    "gammaln": primitive("lgamma"),
    "expit": b.sigmoid,
    "logit": lambda x: apply("log", x / (1 - x)),
    "ndtr": lambda x: 0.5 * apply("erfc", x * -math.sqrt(0.5)),
}

for _name, _lowering in LOWERINGS.items():
    ufunc(_name, _lowering)
for _name, _lowering in SPECIAL.items():
    ufunc(_name, _lowering, like=np.exp)
for _name, _op in {"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"}.items():
    comparison(_name, getattr(operator, _op))
comparison("equal", b.equal)
comparison("not_equal", b.not_equal)


@implements("power", "pow")
def power(x: Any, exponent: Any, /, *, dtype: Any = None, out: Any = None) -> Array:
    """An exponent that is a Python integer becomes multiplications."""
    exponent = concrete(exponent) if isinstance(exponent, Integer) else lift(exponent)
    (base, exponents), _ = promoted(np.power, [lift(x), exponent], dtype)
    if type(exponent) not in (int, float):
        return Array(b.power(base, exponents))
    if exponent < 0 and not holds_floats(base):
        raise ValueError("Integers to negative integer powers are not allowed.")
    return Array(b.power(base, exponent))


@implements("divmod")
def quotient_and_remainder(x: Any, y: Any, /) -> tuple[Array, Array]:
    return FUNCTIONS["floor_divide"](x, y), FUNCTIONS["mod"](x, y)


@implements("where")
def where(condition: Any, x: Any = None, y: Any = None, /) -> Array:
    if x is None or y is None:
        refuse("the size of np.where(condition) depends on the data", "Use np.where(condition, a, b)")
    x, y = lift(x), lift(y)
    dtype = common_dtype(x, y)
    return Array(b.where(*broadcast(value_in(condition, bool), value_in(x, dtype), value_in(y, dtype))))


@implements("select")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    dtype = common_dtype(*map(lift, choicelist), lift(default))
    result = Array(value_in(default, dtype))
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = where(condition, choice, result)
    return result


@implements("clip")
def clip(x: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None) -> Array:
    result = Array(as_array(x).value)
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    for name, bound, is_idle in (("maximum", low, operator.lt), ("minimum", high, operator.gt)):
        if bound is None:
            continue
        if isinstance(bound, int) and result.dtype.kind in "iu" and not fits(bound, result.dtype) and is_idle(bound, 0):
            continue
        result = FUNCTIONS[name](result, bound)
    return result


@implements("round", "around")
def round_to(x: Any, decimals: Any = 0, out: Any = None) -> Array:
    x, decimals = as_array(x), operator.index(decimals)
    if not is_float(x.dtype) and decimals >= 0:
        return Array(x.value)
    value, scale = x.value if is_float(x.dtype) else value_in(x, float), 10.0 ** abs(decimals)
    if decimals == 0:
        return Array(apply("round", value))
    rounded = apply("round", value * scale) / scale if decimals > 0 else apply("round", value / scale) * scale
    return Array(b.cast(rounded, x.value.dtype))


@implements("nan_to_num")
def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    result = x = as_array(x)
    if is_float(x.dtype):
        largest = float(ml_dtypes.finfo(x.dtype).max)
        for matches, given, default in (
            (x != x, nan, 0.0),
            (x == math.inf, posinf, largest),
            (x == -math.inf, neginf, -largest),
        ):
            result = where(matches, Array(value_in(default if given is None else given, x.dtype)), result)
    if not copy:
        x.assign(result.value)
    return Array(result.value) if copy else x


@implements("isclose")
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = as_array(a), lift(b) * 1.0
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | ((a != a) & (b != b)) if equal_nan else close


@implements("sinc")
def sinc(x: Any) -> Any:
    angle = math.pi * as_array(x)
    return where(angle == 0, 1.0, np.sin(angle) / angle)


@implements("astype")
def astype(x: Any, /, dtype: Any, order: str = "K", *, copy: bool = True, device: Any = None) -> Array:
    x = as_array(x)
    check_device(device)
    return x if not copy and x.dtype == np.dtype(dtype) else Array(value_in(x, dtype))


def check_device(device: Any) -> None:
    gpu = current().place.gpu
    if device is not None and device != ("cpu" if gpu < 0 else f"cuda:{gpu}"):
        refuse(f"braze.jit cannot move an array to {device}", "Move it outside the function")


implements("real")(as_array)
implements("isposinf")(lambda x: as_array(x) == math.inf)
implements("isneginf")(lambda x: as_array(x) == -math.inf)
