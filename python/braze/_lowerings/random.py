"""Random ops. Each call of a graph draws one seed from PyTorch's generator, and each op has its own stream."""

from collections.abc import Callable
from typing import Any

import torch

from braze import _native as b
from braze._lowerings.table import FLOATS, Call, Operand, aten, constant, lowers
from braze._native import DType, ScalarOp, Value
from braze._sizes import UnsupportedError


def draw(call: Call, distribution: Callable[..., Value], *parameters: Any) -> Value:
    """Positions count in the result's memory order, in which four neighbours share one round of the generator."""
    if call.node.kwargs.get("generator") is not None or call.node.kwargs.get("pin_memory"):
        raise UnsupportedError("it has a generator or pinned memory of its own")
    strides = [s.node.hint or 0 if isinstance(s, torch.SymInt) else s for s in call.results[0].stride()]
    order = sorted(range(len(strides)), key=lambda axis: -strides[axis])
    seed = b.fresh_seed(call.graph, call.place)
    drawn = distribution(seed, [call.shape[axis] for axis in order], *parameters, seed.id)
    return b.permute(drawn, [order.index(axis) for axis in range(len(order))])


def require(holds: bool) -> None:
    if not holds:
        raise UnsupportedError("eager refuses these arguments")


def draw_floats(call: Call, distribution: Callable[..., Value], dtype: DType) -> Value:
    require(call.results[0].is_floating_point())
    return draw(call, distribution, dtype)


@lowers(aten.rand.default, aten.rand_like.default)
def rand(call: Call, *_: object, **__: object) -> Value:
    return draw_floats(call, b.uniform, call.dtype)


@lowers(aten.uniform.default)
def uniform(call: Call, x: Value, low: float = 0, high: float = 1, **_: object) -> Value:
    require(constant(low) <= constant(high))
    value = call.value(draw_floats(call, b.uniform, call.compute_dtype) * (high - low) + low)
    return b.where(value < high, value, low)  # rounding may reach the open end


@lowers(aten.exponential.default)
def exponential(call: Call, x: Value, rate: float = 1, **_: object) -> Value:
    require(constant(rate) > 0)
    # As in eager it is never 0, since samplers divide by it.
    fraction = b.apply(ScalarOp.max, [draw_floats(call, b.uniform, call.compute_dtype), 2.0**-24])
    return b.apply(ScalarOp.log1p, [-fraction]) * (-1 / rate)


@lowers(aten.randn.default, aten.randn_like.default)
def randn(call: Call, *_: object, **__: object) -> Value:
    return draw_floats(call, b.normal, call.dtype)


@lowers(aten.normal.Tensor_float, aten.normal.float_Tensor, aten.normal.Tensor_Tensor, aten.normal.float_float)
def normal(call: Call, mean: Operand, std: Operand = 1, *_: object, **__: object) -> Value:
    require(not isinstance(std, int | float) or std >= 0)
    return draw_floats(call, b.normal, call.compute_dtype) * call.wide(std) + call.wide(mean)


@lowers(aten.normal_functional.default)
def normal_like(call: Call, x: Value, mean: Operand = 0, std: Operand = 1, **_: object) -> Value:
    return normal(call, mean, std)


@lowers(aten.bernoulli.p, aten.bernoulli.Tensor)
def bernoulli_like(call: Call, x: Value, p: Value | float = 0.5, **_: object) -> Value:
    if isinstance(p, Value):
        require(p.dtype in FLOATS)
        return draw(call, b.uniform, b.widen(p).dtype) < b.widen(p)
    require(0 <= constant(p) <= 1)
    return draw(call, b.bernoulli, p)


@lowers(aten.bernoulli.default)
def bernoulli(call: Call, p: Value, **_: object) -> Value:
    return bernoulli_like(call, p, p)


@lowers(aten.randint.low)
def randint_from(call: Call, low: Operand, high: Operand, *_: object, **__: object) -> Value:
    if not isinstance(low, int) or not isinstance(high, int):
        raise UnsupportedError("its range is not a constant")
    dtype = call.results[0].dtype
    require(not dtype.is_floating_point and dtype != torch.bool)
    require(torch.iinfo(dtype).min <= low < high <= torch.iinfo(dtype).max + 1)
    return draw(call, b.uniform_integers, call.value(low, DType.i64), call.value(high, DType.i64))


@lowers(aten.randint.default)
def randint(call: Call, high: Operand, *_: object, **__: object) -> Value:
    return randint_from(call, 0, high)


@lowers(aten.randint_like.default, aten.randint_like.low_dtype)
def randint_like(call: Call, x: Value, *limits: Operand, **_: object) -> Value:
    return randint_from(call, *(0, *limits)[-2:])


@lowers(aten.native_dropout.default)
def dropout(call: Call, x: Value, p: float, train: bool | None) -> list[Value]:
    require(0 <= constant(p) <= 1 and call.results[0].is_floating_point())
    if train is False:
        return [x, b.broadcast_to(call.value(1, DType.bool), call.shape)]
    kept = draw(call, b.bernoulli, 1 - p)
    # A product, so that a dropped NaN stays NaN as in eager.
    return [b.widen(x) * b.where(kept, call.wide(1 / (1 - p) if p < 1 else 0), 0), kept]
