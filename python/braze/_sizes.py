"""PyTorch's symbolic numbers as braze's."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true

from braze import _native
from braze._native import DType, Graph, Place, ScalarOp, Size, Value

Integer = int | torch.SymInt


class UnsupportedError(Exception):
    """An op cannot be fused in this form. The message is the reason that `explain` gives."""


_SIZE_FUNCTIONS: dict[str, Callable[[Size, Size], Size]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Min": _native.min_size,
    "Max": _native.max_size,
}
_REAL_FUNCTIONS = {
    "Add": ScalarOp.add,
    "Mul": ScalarOp.mul,
    "IntTrueDiv": ScalarOp.div,
    "FloatTrueDiv": ScalarOp.div,
    "Pow": ScalarOp.pow,
    "FloatPow": ScalarOp.pow,
    "OpaqueUnaryFn_sqrt": ScalarOp.sqrt,
}


class Sizes:
    """The symbols of one graph."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._known: dict[sympy.Expr, Size] = {}
        self.symbols: list[torch.SymInt] = []

    def declare(self, given: Iterable[object]) -> None:
        """Makes a symbol of each number in `given` that does not follow from simpler ones."""
        symbolic = [number for number in given if isinstance(number, torch.SymInt)]
        for number in sorted(symbolic, key=lambda number: not number.node.expr.is_Symbol):
            if self.can_express(number):
                continue
            # braze's symbols are never negative. Asking for the sign adds a guard, unless the range settles it.
            for sign in (1, -1):
                if guard_or_false(sign * number >= 0):
                    self._known[number.node.expr] = self._graph.new_symbol() * sign
                    self.symbols.append(number if sign > 0 else -number)
                    break

    def can_express(self, *numbers: Integer) -> bool:
        try:
            self.shape(numbers)
        except UnsupportedError:
            return False
        return True

    def of(self, number: Integer) -> Size:
        if not isinstance(number, torch.SymInt):
            return Size(number)
        # Tracing broadcasts a size such as s // 2 once a guard says that it is 1, but leaves it symbolic.
        is_one = number.node.hint == 1 and not number.node.expr.is_Symbol and statically_known_true(number == 1)
        return Size(1) if is_one else self._convert(number.node.expr)

    def shape(self, numbers: Iterable[Integer]) -> list[Size]:
        return [self.of(number) for number in numbers]

    def real(self, expression: Any, place: Place) -> Value:
        """A float that was computed from sizes, as a 0-dim tensor."""
        kind = type(expression).__name__
        if expression.is_Number:
            return _native.full(self._graph, _native.TensorType(DType.f64, [], place), float(expression))
        if kind == "ToFloat":
            return self.real(expression.args[0], place)
        if kind not in _REAL_FUNCTIONS:
            return _native.cast(_native.from_size(self._graph, self._convert(expression), place), DType.f64)
        operands = [self.real(operand, place) for operand in expression.args]
        if len(operands) == 1:
            return _native.apply(_REAL_FUNCTIONS[kind], operands)
        return functools.reduce(lambda a, b: _native.apply(_REAL_FUNCTIONS[kind], [a, b]), operands)

    def _convert(self, expression: Any) -> Size:
        if expression not in self._known:
            self._known[expression] = self._build(expression)
        return self._known[expression]

    def _build(self, expression: Any) -> Size:
        kind, operands = type(expression).__name__, expression.args
        if expression.is_Integer:
            return Size(int(expression))
        if kind in ("Pow", "PowByNatural") and operands[1].is_Integer and operands[1] > 0:
            return functools.reduce(operator.mul, [self._convert(operands[0])] * int(operands[1]))
        if kind in ("FloorToInt", "CeilToInt") and type(operands[0]).__name__ == "IntTrueDiv":
            sign = 1 if kind == "FloorToInt" else -1
            numerator, divisor = operands[0].args
            if divisor.is_positive:
                return self._convert(numerator) * sign // self._convert(divisor) * sign
        if kind in ("FloorToInt", "TruncToInt") and operands[0].is_Mul and len(operands[0].args) == 2:
            scale, whole = operands[0].args  # as in upsampling; the product is exact if the scale has few bits
            if scale.is_Float and scale > 0 and type(whole).__name__ == "ToFloat" and whole.args[0].is_nonnegative:
                numerator, divisor = float(scale).as_integer_ratio()
                if numerator < 1 << 12:
                    return self._convert(whole.args[0]) * numerator // divisor
        divides = kind.endswith(("Div", "Mod"))
        if kind not in _SIZE_FUNCTIONS or (divides and not operands[1].is_nonnegative):
            raise UnsupportedError(f"braze cannot express the size {expression}")
        return functools.reduce(_SIZE_FUNCTIONS[kind], map(self._convert, operands))
