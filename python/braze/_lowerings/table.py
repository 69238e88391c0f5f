"""The table from ATen ops to braze's, and what a lowering gets to work with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from braze import _native as b
from braze._dtypes import DTYPES, place_of
from braze._native import DType, Graph, Place, Size, Value
from braze._sizes import Sizes, UnsupportedError

aten: Any = torch.ops.aten
prims: Any = torch.ops.prims

FLOATS = (DType.f16, DType.bf16, DType.f32, DType.f64)

Operand = Value | Size | float
Integer = Size | int
Number = TypeVar("Number", int, float)
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Lowering:
    function: Callable[..., Any]
    is_view: bool


LOWERINGS: dict[Any, Lowering] = {}


def lowers(*ops: Any, view: bool = False) -> Callable[[Function], Function]:
    """Registers `function(call, *args, **kwargs)` for overloads. Tensors arrive as values, and SymInts as sizes."""

    def register(function: Function) -> Function:
        LOWERINGS.update(dict.fromkeys(ops, Lowering(function, view)))
        return function

    return register


@dataclass(frozen=True)
class Call:
    """One op being lowered. Its results were traced, so their dtypes and shapes are known."""

    graph: Graph
    sizes: Sizes
    node: torch.fx.Node
    results: Sequence[torch.Tensor]
    strided_view: Callable[[], Value]
    stand_ins: dict[int, Value]  # by a value's id, a smaller or more exact one that the backward pass can use

    @property
    def dtype(self) -> DType:
        return DTYPES[self.results[0].dtype]

    @property
    def shape(self) -> list[Size]:
        return self.sizes.shape(self.results[0].shape)

    @property
    def place(self) -> Place:
        return place_of(self.results[0].device)

    @property
    def compute_dtype(self) -> DType:
        return DType.f32 if self.dtype in (DType.f16, DType.bf16) else self.dtype

    def traced(self, position: int) -> Any:
        """An argument as PyTorch traced it."""
        argument = self.node.args[position]
        return argument.meta["val"] if isinstance(argument, torch.fx.Node) else argument

    def value(self, operand: Operand, dtype: DType | None = None) -> Value:
        """`operand` as a tensor of `dtype`, which by default is the result's."""
        dtype = self.dtype if dtype is None else dtype
        if isinstance(operand, Size):
            operand = b.from_size(self.graph, operand, self.place)
        if isinstance(operand, Value):
            return b.cast(operand, dtype)
        if dtype in FLOATS and operand >= 2**63:  # as an integer it would wrap
            operand = float(operand)
        return b.full(self.graph, b.TensorType(dtype, [], self.place), operand)

    def wide(self, operand: Operand) -> Value:
        """`operand` in the dtype that the op computes in. A number is not rounded to 16 bits on the way."""
        is_tensor = isinstance(operand, Value) and operand.rank > 0
        return self.value(self.value(operand) if is_tensor else operand, self.compute_dtype)

    def stand_in(self, x: Value) -> Value:
        return self.stand_ins.get(x.id, x)

    def fill(self, operand: Operand) -> Value:
        return b.broadcast_to(self.value(operand), self.shape)


def size(number: Integer) -> Size:
    return number if isinstance(number, Size) else Size(number)


def constant(number: Number) -> Number:
    if not isinstance(number, int | float):
        raise UnsupportedError("one of its settings is not a constant")
    return number


def every_axis(x: Value, axes: Sequence[int] | int | None) -> list[int]:
    """To ATen's reductions, no axes means all of them."""
    return [axes] if isinstance(axes, int) else list(axes or range(x.rank))
