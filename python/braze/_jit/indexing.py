"""Reading and writing with `[]`, and the functions that gather."""

import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from braze import _native as b
from braze._jit.array import Array
from braze._jit.creation import eye, positions
from braze._jit.elementwise import where
from braze._jit.numbers import from_size, is_weak, to_size
from braze._jit.operands import as_array, axis_of, broadcast_shapes, shape_of, sizes, store, stretch, value_in
from braze._jit.shapes import along, at_least, moveaxis, pad, ravel
from braze._jit.table import implements
from braze._jit.trace import Traced, leaves, refuse
from braze._native import Size, Value


class Cut(NamedTuple):
    axis: int
    start: Size
    length: Size
    step: Size


@dataclass
class Selection:
    """Slices, a reshape that drops and adds axes of size 1, and then an index array or None for each axis."""

    cuts: list[Cut]
    shape: list[Size]
    indices: list[Value | None]

    def view(self, x: Value) -> Value:
        for cut in self.cuts:
            x = b.slice(x, *cut)
        return b.reshape(x, self.shape)

    def with_view(self, x: Value, patch: Value, done: int = 0) -> Value:
        if done == len(self.cuts):
            return b.reshape(patch, x.shape)
        axis, start, length, step = cut = self.cuts[done]
        patch = self.with_view(b.slice(x, *cut), patch, done + 1)
        if from_size(step) < 0:
            patch, start, step = b.flip(patch, [axis]), start + (length - 1) * step, -step
        return b.reshape(b.slice_scatter(x, patch, axis, start, step), x.shape)

    @property
    def gathers(self) -> bool:
        return any(index is not None for index in self.indices)

    def read(self, x: Value) -> Value:
        return b.index(self.view(x), self.indices, True) if self.gathers else self.view(x)

    def write(self, x: Value, new: Value) -> Value:
        return self.with_view(x, b.index_put(self.view(x), self.indices, new, True) if self.gathers else new)


def cut_of(key: slice, axis: int, extent: Any) -> Cut:
    step = 1 if key.step is None else operator.index(key.step)
    if step == 0:
        raise ValueError("slice step cannot be zero")
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def end(given: Any, default: Any) -> Any:
        if given is None:
            return default
        given = from_size(to_size(given))
        return max(given + extent, low) if given < 0 else min(given, high)

    start, stop = end(key.start, low if step > 0 else high), end(key.stop, high if step > 0 else low)
    span = stop - start if step > 0 else start - stop
    return Cut(axis, *sizes([start, (span + abs(step) - 1) // abs(step), step] if span > 0 else [0, 0, 1]))


def is_integer(item: Any) -> bool:
    return isinstance(item, int | np.integer) and type(item) is not bool


def parse_item(item: Any) -> list[Any]:
    if item is None or item is ... or isinstance(item, slice) or is_integer(item):
        return [item]
    if not any(isinstance(leaf, Traced) for leaf in leaves(item)) and type(item) in (list, tuple, np.ndarray):
        item = np.asarray(item, None if np.size(item) else np.int64)
        if item.dtype == bool:
            return [as_array(coordinates) for coordinates in item.nonzero()]
    array = as_array(item)
    if array.dtype == bool:
        refuse(
            "the size of x[mask] depends on the data",
            "Use np.where(mask, a, b), or a reduction with `where=mask`; x[mask] = scalar works too",
        )
    if array.dtype.kind not in "iu":
        raise IndexError(f"an index must be an integer, a slice, None, ... or an array of integers, not {array.dtype}")
    return [array]


def select(x: Array, key: Any) -> Selection:
    items = [part for item in (key if type(key) is tuple else [key]) for part in parse_item(item)]
    ellipses = [i for i, item in enumerate(items) if item is ...]
    used = sum(item is not None and item is not ... for item in items)
    if len(ellipses) > 1 or used > x.ndim:
        raise IndexError(f"too many indices, or ellipses, for an array of shape {x.shape}")
    gap = ellipses[0] if ellipses else len(items)
    items[gap : gap + 1] = [slice(None)] * (x.ndim - used)
    arrays = [item.shape for item in items if isinstance(item, Array)]
    selection, axes = Selection([], [], []), iter(enumerate(x.shape))
    for item in items:
        axis, extent = (-1, 1) if item is None else next(axes)
        if is_integer(item) and not -extent <= item < extent:
            raise IndexError(f"index {item} is out of bounds for axis {axis} with size {extent}")
        if is_integer(item) and not arrays:
            item = from_size(to_size(item))
            selection.cuts.append(Cut(axis, *sizes([item + extent if item < 0 else item, 1, 1])))
            continue
        if isinstance(item, slice) and any(part is not None for part in (item.start, item.stop, item.step)):
            selection.cuts.append(cut_of(item, axis, extent))
            extent = from_size(selection.cuts[-1].length)
        selection.shape.append(to_size(extent))
        is_whole = item is None or isinstance(item, slice)
        selection.indices.append(None if is_whole else stretch(as_array(item).value, broadcast_shapes(*arrays)))
    return selection


@implements("getitem")
def getitem(x: Array, key: Any) -> Array:
    selection = select(x, key)
    # NumPy copies for an index with axes, and for a scalar result. A computed integer gives a view, like any other.
    has_array = any(index is not None and index.rank > 0 for index in selection.indices)
    is_scalar = all(index is not None for index in selection.indices) and key is not ...
    return (
        Array(selection.read(x.value))
        if has_array or is_scalar
        else x.derive(selection.read, selection.write, selection)
    )


@implements("setitem")
def setitem(x: Array, key: Any, new: Any) -> None:
    value = value_in(new, x.dtype)
    if getattr(key, "dtype", None) == np.dtype(bool) and value.rank == 0:
        mask = as_array(key)
        if mask.shape != x.shape[: mask.ndim]:
            raise IndexError(f"a mask of shape {mask.shape} does not match the shape {x.shape}")
        x.assign(stretch(where(mask[(..., *[None] * (x.ndim - mask.ndim))], Array(value), x).value, x.shape))
        return
    selection = select(x, key)
    if isinstance(new, Array) and new.source and new.source.base is x and new.source.key == selection:
        return  # the second half of `x[1:] += y`
    shape = shape_of(selection.read(x.value))
    while value.rank > len(shape) and shape_of(value)[0] == 1:
        value = b.reshape(value, value.shape[1:])
    x.assign(selection.write(x.value, stretch(value, shape)))


@implements("copyto")
def copyto(dst: Any, src: Any, *, where: Any = True) -> None:
    store(dst, as_array(src if where is True and not is_weak(src) else np.where(where, src, dst)), "copyto")


@implements("take")
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Array:
    x, at = ravel(a) if axis is None else at_least(1, a), as_array(indices)
    axis = axis_of(axis or 0, x.ndim)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"take: the mode is 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode != "raise":
        at = at.astype(np.int64) % x.shape[axis] if mode == "wrap" else at.clip(0, x.shape[axis] - 1)
    return as_array(along(x, axis, at))


def coordinates(x: Array, indices: Any, axis: Any) -> tuple[Array, ...]:
    at = as_array(indices)
    if at.ndim != x.ndim:
        raise ValueError(f"indices of shape {at.shape} need as many axes as the shape {x.shape}")
    lines = [positions(extent)[(..., *[None] * (x.ndim - 1 - i))] for i, extent in enumerate(x.shape)]
    return tuple(at if i == axis_of(axis, x.ndim) else line for i, line in enumerate(lines))


@implements("take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Array:
    x = ravel(arr) if axis is None else as_array(arr)
    return getitem(x, coordinates(x, indices, axis or 0))


@implements("put_along_axis")
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    result = Array(as_array(arr).value)
    setitem(result, coordinates(result, indices, axis), values)
    store(arr, result, "put_along_axis")


@implements("diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    x = moveaxis(a, (axis1, axis2), (-2, -1))
    row, column = max(-offset, 0), max(offset, 0)
    steps = positions(max(min(x.shape[-2] - row, x.shape[-1] - column), 0))
    return x.derive(select(x, (..., steps + row, steps + column)).read, None)


@implements("diag")
def diag(v: Any, k: Any = 0) -> Array:
    x = as_array(v)
    if x.ndim not in (1, 2):
        raise ValueError(f"diag: expected one or two axes, not the shape {x.shape}")
    if x.ndim == 2:
        return diagonal(x, k)
    line = pad(x, (max(k, 0), max(-k, 0)))
    return where(eye(line.size, line.size, k, bool), line, Array(value_in(0, x.dtype)))


implements("linalg.diagonal")(lambda x, *, offset=0: diagonal(x, offset, -2, -1))
