"""Views, tensors made from nothing, and ops that only move elements."""

from collections.abc import Sequence

import torch

from braze import _native as b
from braze._lowerings.table import LOWERINGS, Call, Integer, Operand, aten, constant, lowers, prims, size
from braze._native import DType, Size, Value
from braze._sizes import UnsupportedError


@lowers(aten.view.default, aten._unsafe_view.default, aten._reshape_alias.default, aten.unsqueeze.default, view=True)
@lowers(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims, aten.alias.default, aten.detach.default, view=True)
def reshape(call: Call, x: Value, *_: object) -> Value:
    return b.reshape(x, call.shape)


@lowers(aten.expand.default, view=True)
def expand(call: Call, x: Value, *_: object, implicit: bool = False) -> Value:
    return b.broadcast_to(x, call.shape)


@lowers(aten.permute.default, view=True)
def permute(call: Call, x: Value, order: Sequence[int]) -> Value:
    return b.permute(x, order)


@lowers(aten.transpose.int, aten.t.default, view=True)
def transpose(call: Call, x: Value, first: int = 0, second: int = -1) -> Value:
    order = list(range(x.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return b.permute(x, order)


def position(index: Integer, extent: Size) -> Size:
    """Counts a negative index from the end, without asking which it is."""
    is_negative = b.max_size(b.min_size(-size(index), Size(1)), Size(0))
    return size(index) + is_negative * extent


def slice_start(x: Value, dim: int, start: Integer | None) -> Size:
    return b.min_size(b.max_size(position(start or 0, x.extent(dim)), Size(0)), x.extent(dim))


@lowers(aten.slice.Tensor, view=True)
def slice_(
    call: Call, x: Value, dim: int = 0, start: Integer | None = None, end: object = None, step: Integer = 1
) -> Value:
    # A slice that has elements starts inside the axis, so there is no need to clamp from above.
    first = b.max_size(position(start or 0, x.extent(dim)), Size(0))
    return b.slice(x, dim, first, call.shape[dim], size(step))


@lowers(aten.select.int, view=True)
def select(call: Call, x: Value, dim: int, index: Integer) -> Value:
    return b.reshape(b.slice(x, dim, position(index, x.extent(dim)), Size(1), Size(1)), call.shape)


def pieces(x: Value, dim: int, lengths: Sequence[Size]) -> list[Value]:
    starts = [Size(0)]
    for length in lengths:
        starts.append(starts[-1] + length)
    return [b.slice(x, dim, start, length, Size(1)) for start, length in zip(starts, lengths, strict=False)]


@lowers(aten.split.Tensor, aten.split_with_sizes.default, view=True)
@lowers(aten.unsafe_split.Tensor, aten.unsafe_split_with_sizes.default, view=True)
def split(call: Call, x: Value, lengths: object, dim: int = 0) -> list[Value]:
    return pieces(x, dim, [call.sizes.of(result.shape[dim]) for result in call.results])


@lowers(aten.unbind.int, view=True)
def unbind(call: Call, x: Value, dim: int = 0) -> list[Value]:
    return [b.reshape(piece, call.shape) for piece in pieces(x, dim, [Size(1)] * len(call.results))]


@lowers(aten.unfold.default, aten.diagonal.default, aten.as_strided.default, view=True)
def strided(call: Call, *_: object, **__: object) -> Value:
    return call.strided_view()


@lowers(aten.cat.default)
def cat(call: Call, tensors: Sequence[Value], dim: int = 0) -> Value:
    # For old programs' sake, ATen lets an empty vector join tensors of any rank.
    kept = [call.value(x) for x in tensors if x.rank != 1 or x.extent(0) != 0]
    return b.concat(kept, dim) if kept else call.fill(0)


@lowers(aten.stack.default)
def stack(call: Call, tensors: Sequence[Value], dim: int = 0) -> Value:
    return b.concat([b.unsqueeze(call.value(x), dim) for x in tensors], dim)


@lowers(aten.constant_pad_nd.default)
def pad(call: Call, x: Value, amounts: Sequence[Integer], value: float = 0) -> Value:
    for axis, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        if before != 0 or after != 0:
            x = b.pad(x, -1 - axis, size(before), size(after), constant(value))
    return x


@lowers(aten.flip.default, prims.rev.default)
def flip(call: Call, x: Value, dims: Sequence[int]) -> Value:
    return b.flip(x, dims)


@lowers(aten.roll.default)
def roll(call: Call, x: Value, shifts: Sequence[Integer], dims: Sequence[int] = ()) -> Value:
    if not dims:
        x = x if Size(0) in x.shape else b.reshape(x, [Size(-1)])
    for shift, dim in zip(shifts, dims or [0], strict=True):
        x = b.roll(x, dim, size(shift))
    return b.reshape(x, call.shape)


@lowers(aten.repeat.default)
def repeat(call: Call, x: Value, repeats: Sequence[Integer]) -> Value:
    return b.tile(x, [size(times) for times in repeats])


@lowers(aten.slice_scatter.default)
def slice_scatter(
    call: Call,
    x: Value,
    patch: Value,
    dim: int = 0,
    start: Integer | None = None,
    end: object = None,
    step: Integer = 1,
) -> Value:
    return b.slice_scatter(x, call.value(patch), dim, slice_start(x, dim, start), size(step))


@lowers(aten.select_scatter.default)
def select_scatter(call: Call, x: Value, patch: Value, dim: int, index: Integer) -> Value:
    return b.slice_scatter(x, b.unsqueeze(call.value(patch), dim), dim, position(index, x.extent(dim)), Size(1))


@lowers(aten.slice_backward.default)
def slice_backward(
    call: Call, gradient: Value, shape: object, dim: int, start: Integer, end: object, step: Integer
) -> Value:
    return slice_scatter(call, call.fill(0), gradient, dim, start, end, step)


@lowers(aten.select_backward.default)
def select_backward(call: Call, gradient: Value, shape: object, dim: int, index: Integer) -> Value:
    return select_scatter(call, call.fill(0), gradient, dim, index)


def above_diagonal(call: Call, diagonal: Integer) -> Value:
    row, column = (b.iota(call.graph, call.shape, axis, call.place) for axis in (-2, -1))
    return column - row - call.value(diagonal, DType.i64)


@lowers(aten.tril.default)
def tril(call: Call, x: Value, diagonal: Integer = 0) -> Value:
    return b.where(above_diagonal(call, diagonal) <= 0, x, 0)


@lowers(aten.triu.default)
def triu(call: Call, x: Value, diagonal: Integer = 0) -> Value:
    return b.where(above_diagonal(call, diagonal) >= 0, x, 0)


def filled(call: Call, value: Operand) -> Value:
    if call.node.kwargs.get("pin_memory"):
        raise UnsupportedError("it allocates pinned memory")
    return call.fill(value)


@lowers(aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default, aten.zero.default)
@lowers(aten.empty.memory_format, aten.empty_like.default, aten.new_empty.default, aten.empty_permuted.default)
@lowers(aten.empty_strided.default, aten.new_empty_strided.default)
def zeros(call: Call, *_: object, **__: object) -> Value:
    return filled(call, 0)


@lowers(aten.ones.default, aten.ones_like.default, aten.new_ones.default)
def ones(call: Call, *_: object, **__: object) -> Value:
    return filled(call, 1)


@lowers(aten.full.default, aten.full_like.default, aten.new_full.default, aten.scalar_tensor.default)
@lowers(aten.fill.Scalar, aten.fill.Tensor)
def full(call: Call, *arguments: Operand, **_: object) -> Value:
    return filled(call, arguments[-1])


def counting(call: Call, start: Operand, step: Operand) -> Value:
    # Eager counts floats in its accumulation dtype, which for float32 is float64 on a CPU.
    wide = DType.f64 if call.dtype == DType.f32 and call.place.gpu < 0 else call.compute_dtype
    is_whole = all(isinstance(number, int | Size) for number in (start, step))
    dtype = DType.i64 if is_whole or not call.results[0].is_floating_point() else wide
    steps = b.cast(b.iota(call.graph, call.shape, 0, call.place), dtype)
    steps = steps if step == 1 else steps * call.value(step, dtype)
    return steps if start == 0 else steps + call.value(start, dtype)


@lowers(aten.arange.default)
def arange(call: Call, end: object, **_: object) -> Value:
    return counting(call, 0, 1)


@lowers(aten.arange.start, aten.arange.start_step)
def arange_from(call: Call, start: Operand, end: object, step: Operand = 1, **_: object) -> Value:
    return counting(call, start, step)


@lowers(prims.iota.default)
def iota(call: Call, length: object, start: Operand, step: Operand, **_: object) -> Value:
    return counting(call, start, step)


@lowers(aten.view.dtype, view=True)
def reinterpret(call: Call, x: Value, dtype: torch.dtype) -> Value:
    if dtype != call.traced(0).dtype:
        raise UnsupportedError("it views memory as another dtype")
    return x


def lower_copies_of_views() -> None:
    """`t_copy` and its like are the view, in memory of its own."""
    for op, lowering in list(LOWERINGS.items()):
        copy = getattr(getattr(aten, f"{op.overloadpacket.__name__}_copy", None), op._overloadname, None)
        if lowering.is_view and lowering.function not in (strided, reinterpret) and copy is not None:
            lowers(copy)(lowering.function)


lower_copies_of_views()
