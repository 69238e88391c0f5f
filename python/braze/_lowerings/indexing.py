"""Gathers and scatters. A scatter that may add to one element twice is a library call."""

from collections.abc import Sequence

import torch

from braze import _native as b
from braze._dtypes import DTYPES
from braze._lowerings.table import Call, Integer, Operand, aten, lowers
from braze._native import DType, ReduceOp, Size, Value
from braze._sizes import UnsupportedError

Indices = Sequence[Value | None]
MASKS = (DType.bool, DType.u8)
MAY_COLLIDE = "a scatter that accumulates needs atomics or a sort"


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
    return call.fill(0) if Size(0) in indices.shape else b.take_along_axis(x, indices, dim)


@lowers(aten.index_put.default, aten._unsafe_index_put.default)
def index_put(call: Call, x: Value, indices: Indices, values: Value, accumulate: bool = False) -> Value:
    masks = [index for index in indices if index is not None and index.dtype in MASKS]
    if masks and len(indices) == 1 and values.rank == 0 and not accumulate:
        mask = b.reshape(masks[0], [*masks[0].shape, *[Size(1)] * (x.rank - masks[0].rank)])
        return b.where(b.cast(mask, DType.bool), call.value(values), x)
    if masks:
        raise UnsupportedError("which value goes where depends on a mask's values")
    if not accumulate:
        return b.index_put(x, indices, call.value(values), True)
    rows, columns = indices if len(indices) == 2 else (None, None)
    if rows is None or columns is None or rows.op != "iota" or not rows.shape == columns.shape == x.shape[:1]:
        raise UnsupportedError(MAY_COLLIDE)
    columns = b.cast(columns, DType.i64)
    columns = b.where(columns < 0, columns + call.value(x.extent(1), DType.i64), columns)
    added = b.unsqueeze(b.broadcast_to(call.value(values), [x.extent(0), *x.shape[2:]]), 1)
    columns = b.reshape(columns, [x.extent(0), *[Size(1)] * (x.rank - 1)])
    return scatter_add(call, x, 1, b.broadcast_to(columns, added.shape), added)


@lowers(aten.index_copy.default)
def index_copy(call: Call, x: Value, dim: int, indices: Value, source: Value) -> Value:
    return b.index_put(*along(x, dim, indices), source, False)


@lowers(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def index_fill(call: Call, x: Value, dim: int, indices: Value, value: Operand) -> Value:
    return b.index_put(*along(x, dim, indices), call.value(value), True)


def part_for(indices: Value, source: Value) -> Value:
    for axis in range(min(source.rank, indices.rank)):
        source = b.slice(source, axis, Size(0), indices.extent(axis), Size(1))
    return source


@lowers(aten.scatter.src, aten.scatter.value)
def scatter(call: Call, x: Value, dim: int, indices: Value, source: Operand) -> Value:
    if Size(0) in indices.shape:
        return x
    return b.put_along_axis(x, indices, part_for(indices, call.value(source)), dim)


@lowers(aten.scatter_add.default)
def scatter_add(call: Call, x: Value, dim: int, indices: Value, source: Value) -> Value:
    if indices.rank == 0 or x.rank == 0 or Size(0) in indices.shape or indices.extent(dim) != Size(1):
        raise UnsupportedError(MAY_COLLIDE)
    return b.put_along_axis(x, indices, b.take_along_axis(x, indices, dim) + part_for(indices, source), dim)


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


def flat(x: Value) -> Value:
    return b.reshape(x, [Size(0 if Size(0) in x.shape else -1)])


@lowers(aten.take.default)
def take(call: Call, x: Value, indices: Value) -> Value:
    return b.index(flat(x), [indices], True)


@lowers(aten.put.default)
def put(call: Call, x: Value, indices: Value, source: Value, accumulate: bool = False) -> Value:
    return index_put(call, flat(x), [flat(indices)], flat(source), accumulate)


@lowers(aten.as_strided_scatter.default)
def as_strided_scatter(
    call: Call, x: Value, source: Value, shape: object, strides: Sequence[Integer], offset: Integer | None = None
) -> Value:
    traced = call.traced(0)
    if x.op in ("input", "result") or traced._base is not None or not traced.is_contiguous():
        raise UnsupportedError("it may reach outside its operand")
    position = call.value(offset or 0, DType.i64)
    for axis, stride in enumerate(strides):
        position = position + b.iota(call.graph, source.shape, axis, call.place) * call.value(stride, DType.i64)
    return b.index_put(flat(x), [position], call.value(source), False)


@lowers(aten.masked_scatter.default)
def masked_scatter(call: Call, x: Value, mask: Value, source: Value) -> Value:
    return b.masked_scatter(x, mask, source)


@lowers(aten.masked_scatter_backward.default)
def masked_scatter_backward(call: Call, gradient: Value, mask: Value, shape: object) -> Value:
    return b.compress(gradient, mask, call.sizes.of(call.results[0].numel()))


def search(call: Call, rows: Value, values: Operand, dtype: torch.dtype, right: bool) -> Value:
    if rows.extent(-1).constant is None:
        raise UnsupportedError("the number of steps of its search is not a constant")
    return b.search_sorted(call.value(rows, DTYPES[dtype]), call.value(values, DTYPES[dtype]), right)


@lowers(aten.searchsorted.Tensor)
def searchsorted(
    call: Call,
    rows: Value,
    values: Value,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
    **_: object,
) -> Value:
    dtype = torch.result_type(call.traced(0), call.traced(1))
    return search(
        call, rows if sorter is None else b.take_along_axis(rows, sorter, -1), values, dtype, right or side == "right"
    )


@lowers(aten.bucketize.Tensor)
def bucketize(call: Call, values: Value, boundaries: Value, right: bool = False, out_int32: bool = False) -> Value:
    return search(call, boundaries, values, torch.result_type(call.traced(0), call.traced(1)), right)


@lowers(aten.cummax.default, aten.cummin.default)
def running_extremes(call: Call, x: Value, dim: int) -> list[Value]:
    extremes = b.scan(ReduceOp.max if call.node.target == aten.cummax.default else ReduceOp.min, x, dim)
    return [extremes, b.positions_of_running(extremes, x, dim)]
