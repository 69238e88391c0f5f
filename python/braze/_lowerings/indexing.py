"""Gathers, and scatters that overwrite. Scatters that accumulate are library calls."""

from collections.abc import Sequence

from braze import _native as b
from braze._lowerings.table import Call, Operand, aten, lowers
from braze._native import DType, Value
from braze._sizes import UnsupportedError

Indices = Sequence[Value | None]
MASKS = (DType.bool, DType.u8)


def along(x: Value, dim: int, index: Value) -> tuple[Value, list[Value | None]]:
    x = x if x.rank > 0 else b.unsqueeze(x, 0)
    return x, [*[None] * (dim % x.rank), index if index.rank > 0 else b.unsqueeze(index, 0)]


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(call: Call, x: Value, indices: Indices) -> Value:
    if any(index is not None and index.dtype in MASKS for index in indices):
        raise UnsupportedError("its shape depends on a mask's values")
    return b.index(x, indices, True)


@lowers(aten.embedding.default)
def embedding(call: Call, table: Value, indices: Value, *_: object) -> Value:
    return b.index(table, [indices], False)


@lowers(aten.index_select.default)
def index_select(call: Call, x: Value, dim: int, indices: Value) -> Value:
    return b.index(*along(x, dim, indices), False)


@lowers(aten.gather.default)
def gather(call: Call, x: Value, dim: int, indices: Value, sparse_grad: bool = False) -> Value:
    return call.fill(0) if b.Size(0) in indices.shape else b.take_along_axis(x, indices, dim)


@lowers(aten.index_put.default, aten._unsafe_index_put.default)
def index_put(call: Call, x: Value, indices: Indices, values: Value, accumulate: bool = False) -> Value:
    masks = [index for index in indices if index is not None and index.dtype in MASKS]
    if masks and len(indices) == 1 and values.rank == 0 and not accumulate:
        mask = b.reshape(masks[0], [*masks[0].shape, *[b.Size(1)] * (x.rank - masks[0].rank)])
        return b.where(b.cast(mask, DType.bool), call.value(values), x)
    if masks:
        raise UnsupportedError("which value goes where depends on a mask's values")
    if accumulate:
        raise UnsupportedError("a scatter that accumulates needs atomics or a sort")
    return b.index_put(x, indices, call.value(values), True)


@lowers(aten.index_copy.default)
def index_copy(call: Call, x: Value, dim: int, indices: Value, source: Value) -> Value:
    return b.index_put(*along(x, dim, indices), source, False)


@lowers(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def index_fill(call: Call, x: Value, dim: int, indices: Value, value: Operand) -> Value:
    return b.index_put(*along(x, dim, indices), call.value(value), True)


@lowers(aten.scatter.src, aten.scatter.value)
def scatter(call: Call, x: Value, dim: int, indices: Value, source: Operand) -> Value:
    if b.Size(0) in indices.shape:
        return x
    updates = call.value(source)
    for axis in range(min(updates.rank, indices.rank)):
        updates = b.slice(updates, axis, b.Size(0), indices.extent(axis), b.Size(1))
    return b.put_along_axis(x, indices, updates, dim)


@lowers(aten.diagonal_scatter.default)
def diagonal_scatter(call: Call, x: Value, source: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    plane = [dim1 % x.rank, dim2 % x.rank]
    order = [axis for axis in range(x.rank) if axis not in plane] + plane
    steps = b.iota(call.graph, [source.extent(-1)], 0, call.place)
    indices = [*[None] * (x.rank - 2), steps + max(-offset, 0), steps + max(offset, 0)]
    scattered = b.index_put(b.permute(x, order), indices, call.value(source), False)
    return b.permute(scattered, [order.index(axis) for axis in range(x.rank)])


@lowers(aten.diagonal_backward.default)
def diagonal_backward(call: Call, gradient: Value, shape: object, offset: int, dim1: int, dim2: int) -> Value:
    return diagonal_scatter(call, call.fill(0), gradient, offset, dim1, dim2)
