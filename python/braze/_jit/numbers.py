"""Sizes and Python numbers. They stay symbolic until Python needs their value, which then ties the trace to it."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from braze import _native as b
from braze._jit.trace import Traced, concrete, current
from braze._native import DType, ScalarOp, Size, Value

Operator = Callable[[Any, Any], Any]


class Number(Traced):
    kind: type

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # so that `isinstance(axis, int)` takes the branch that it takes untraced
        return self.kind

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.kind, name):
            raise AttributeError(f"'{self.kind.__name__}' object has no attribute '{name}'")
        return getattr(concrete(self), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(concrete(self), dtype)

    def __bool__(self) -> bool:
        return bool(compare(operator.ne, self, 0))

    def __neg__(self) -> Any:
        return arithmetic(operator.mul, self, -1)

    def __pos__(self) -> Any:
        return self


class Integer(Number):
    kind = int

    def __init__(self, size: Size) -> None:
        super().__init__(lambda: self.trace.guards.fix(size))
        self.size = size

    def __index__(self) -> int:
        return int(concrete(self))

    def __abs__(self) -> Any:
        return -self if compare(operator.lt, self, 0) else self

    def __repr__(self) -> str:
        return repr(self.trace.guards.example(self.size))


class Real(Number):
    kind = float

    def __init__(self, value: Value, concrete: Callable[[], Any]) -> None:
        super().__init__(concrete)
        self.value = value

    def __repr__(self) -> str:
        return repr(concrete(self))


def from_size(size: Size) -> Any:
    return Integer(size) if size.constant is None else size.constant


def to_size(integer: Any) -> Size:
    if isinstance(integer, Integer):
        current(integer.trace)
        return integer.size
    return Size(operator.index(integer))


def is_weak(operand: Any) -> bool:
    """Whether it is a Python number, which takes the dtype of the array that it meets."""
    return type(operand) in (bool, int, float, Integer, Real)


def to_value(number: Any, dtype: DType) -> Value:
    trace = current(getattr(number, "trace", None))
    if isinstance(number, Integer):
        return b.cast(b.from_size(trace.graph, number.size, trace.place), dtype)
    return b.cast(number.value, dtype) if isinstance(number, Real) else trace.full(dtype, [], number)


def _are_sizes(*operands: Any) -> bool:
    return all(isinstance(x, Integer) or (type(x) in (bool, int) and abs(x) < 2**62) for x in operands)


def _is_exact_on_sizes(op: Operator, x: Any, y: Any) -> bool:
    """Sizes have 64 bits, and divide only by what is positive."""
    if op is operator.mul:
        return all(-(2**31) < factor < 2**31 for factor in (x, y))
    return op in (operator.add, operator.sub) or (op in (operator.floordiv, operator.mod) and y > 0)


def arithmetic(op: Operator, x: Any, y: Any) -> Any:
    if not (is_weak(x) and is_weak(y)):
        return NotImplemented
    if isinstance(x, int) and isinstance(y, int) and op is not operator.truediv:
        if _are_sizes(x, y) and _is_exact_on_sizes(op, x, y):
            return from_size(op(to_size(x), to_size(y)))
    elif op in (operator.add, operator.sub, operator.mul, operator.truediv, operator.pow):
        first, second = (to_value(v if isinstance(v, Number) else float(v), DType.f64) for v in (x, y))
        value = b.apply(ScalarOp.pow, [first, second]) if op is operator.pow else op(first, second)
        return Real(value, lambda: op(concrete(x), concrete(y)))
    return op(concrete(x), concrete(y))


def compare(op: Operator, x: Any, y: Any) -> Any:
    if not is_weak(y):
        return NotImplemented
    if not _are_sizes(x, y):
        return op(concrete(x), concrete(y))
    guards, first, second = current().guards, to_size(x), to_size(y)
    if op in (operator.eq, operator.ne):
        return guards.equal(first, second) == (op is operator.eq)
    if op in (operator.gt, operator.le):
        first, second = second, first
    return guards.less(first, second) == (op in (operator.lt, operator.gt))


def _define_operators() -> None:
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or", "xor"):
        op = getattr(operator, name, None) or getattr(operator, f"{name}_")
        setattr(Number, f"__{name}__", lambda x, y, op=op: arithmetic(op, x, y))
        setattr(Number, f"__r{name}__", lambda x, y, op=op: arithmetic(op, y, x))
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        op = getattr(operator, name)
        setattr(Number, f"__{name}__", lambda x, y, op=op: compare(op, x, y))
    needs_value: list[Callable[..., Any]] = [int, float, hash, round, format, abs, divmod, operator.invert]
    for function in [*needs_value, math.floor, math.ceil, math.trunc]:
        setattr(Number, f"__{function.__name__}__", lambda *xs, f=function: f(*map(concrete, xs)))
    Number.__rdivmod__ = lambda x, y: divmod(y, concrete(x))  # type: ignore[attr-defined]


_define_operators()
