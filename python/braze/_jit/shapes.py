"""Functions that rearrange, join and split arrays."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from braze import _native as b
from braze._jit.array import Array
from braze._jit.numbers import to_size
from braze._jit.operands import (
    as_array,
    as_shape,
    axes_of,
    axis_of,
    broadcast_shapes,
    common_dtype,
    lift,
    sizes,
    stretch,
    value_in,
)
from braze._jit.table import implements
from braze._jit.trace import refuse


def along(x: Array, axis: int, key: Any) -> Any:
    return x[(*[slice(None)] * axis, key)]


def with_unit_axes(x: Array, shape: Sequence[Any]) -> Array:
    """A reshape that only adds or drops axes of size 1, and so is always a view."""
    return x.derive(lambda value: b.reshape(value, sizes(shape)), lambda base, new: b.reshape(new, base.shape))


@implements("reshape")
def reshape(a: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    x, wanted = as_array(a), as_shape(shape)
    if order == "F":
        return transpose(reshape(transpose(x), wanted[::-1], copy=copy))
    if order != "C":
        refuse(f"the order {order!r} depends on the strides, which a trace does not know", "Use 'C' or 'F'")
    known = math.prod(extent for extent in wanted if extent >= 0)
    unknown = sum(extent < 0 for extent in wanted)
    resolved = [x.size // known if extent < 0 and known != 0 else extent for extent in wanted]
    if unknown > 1 or (unknown and known == 0) or math.prod(resolved) != x.size:
        raise ValueError(f"cannot reshape array of size {x.size} into shape {wanted}")
    view = x.derive(lambda value: b.reshape(value, sizes(resolved)), None)
    return Array(view.value) if copy else view


@implements("ravel")
def ravel(a: Any, order: str = "C") -> Array:
    x = as_array(a)
    return reshape(x, (x.size,), order)


@implements("transpose", "permute_dims")
def transpose(a: Any, axes: Any = None) -> Array:
    x = as_array(a)
    order = list(range(x.ndim))[::-1] if axes is None else axes_of(axes, x.ndim)
    if len(order) != x.ndim:
        raise ValueError(f"transpose: the axes {axes} do not match the shape {x.shape}")
    inverse = sorted(range(x.ndim), key=order.__getitem__)
    return x.derive(lambda value: b.permute(value, order), lambda _, new: b.permute(new, inverse))


@implements("moveaxis")
def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    x = as_array(a)
    moved = dict(zip(axes_of(destination, x.ndim), axes_of(source, x.ndim), strict=True))
    others = (axis for axis in range(x.ndim) if axis not in moved.values())
    return transpose(x, [moved[axis] if axis in moved else next(others) for axis in range(x.ndim)])


@implements("swapaxes")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Array:
    x = as_array(a)
    first, second = axis_of(axis1, x.ndim), axis_of(axis2, x.ndim)
    return transpose(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


@implements("expand_dims")
def expand_dims(a: Any, axis: Any = 0) -> Array:
    x = as_array(a)
    ndim = x.ndim + len(as_shape(axis))
    added, extents = axes_of(axis, ndim), iter(x.shape)
    return with_unit_axes(x, [1 if i in added else next(extents) for i in range(ndim)])


@implements("squeeze")
def squeeze(a: Any, axis: Any = None) -> Array:
    x = as_array(a)
    dropped = [i for i in axes_of(axis, x.ndim) if axis is not None or x.shape[i] == 1]
    if any(x.shape[i] != 1 for i in dropped):
        raise ValueError(f"cannot squeeze axis {axis} of the shape {x.shape}, whose size is not 1")
    return with_unit_axes(x, [extent for i, extent in enumerate(x.shape) if i not in dropped])


def at_least(ndim: int, a: Any) -> Array:
    x = as_array(a)
    return x if x.ndim >= ndim else with_unit_axes(x, (1,) * (ndim - x.ndim) + x.shape)


@implements("broadcast_to")
def broadcast_to(array: Any, shape: Any) -> Array:
    return as_array(array).derive(lambda value: stretch(value, as_shape(shape)), None)


@implements("broadcast_arrays")
def broadcast_arrays(*arrays: Any) -> tuple[Array, ...]:
    shape = broadcast_shapes(*(as_array(x).shape for x in arrays))
    return tuple(broadcast_to(x, shape) for x in arrays)


@implements("flip")
def flip(m: Any, axis: Any = None) -> Array:
    x = as_array(m)
    axes = axes_of(axis, x.ndim)
    return x.derive(lambda value: b.flip(value, axes), lambda _, new: b.flip(new, axes))


@implements("concatenate", "concat")
def concatenate(arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Array:
    pieces = [ravel(x) if axis is None else as_array(x) for x in arrays]
    if not pieces or pieces[0].ndim == 0:
        raise ValueError("concatenate needs at least one array, with at least one axis")
    axis, shape = axis_of(axis or 0, pieces[0].ndim), pieces[0].shape
    dtype, values = common_dtype(*pieces) if dtype is None else dtype, []
    for piece in pieces:
        expected = (*shape[:axis], *piece.shape[axis : axis + 1], *shape[axis + 1 :])
        if piece.ndim != len(shape) or piece.shape != expected:
            raise ValueError(f"concatenate: the shapes {shape} and {piece.shape} differ outside axis {axis}")
        values.append(stretch(value_in(piece, dtype), expected))
    return Array(b.concat(values, axis))


@implements("stack")
def stack(arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Array:
    return concatenate([expand_dims(x, axis) for x in arrays], axis, dtype=dtype)


@implements("hstack")
def hstack(arrays: Any, *, dtype: Any = None) -> Array:
    pieces = [at_least(1, x) for x in arrays]
    return concatenate(pieces, min(pieces[0].ndim - 1, 1), dtype=dtype)


@implements("array_split")
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    x = as_array(ary)
    axis, points = axis_of(axis, x.ndim), indices_or_sections
    if not np.iterable(points):
        sections = operator.index(points)
        if sections <= 0:
            raise ValueError(f"split: the number of sections must be positive, not {sections}")
        each, extra = x.shape[axis] // sections, operator.index(x.shape[axis] % sections)
        points = [i * each + min(i, extra) for i in range(1, sections)]
    return [along(x, axis, slice(*ends)) for ends in itertools.pairwise([None, *points, None])]


@implements("split")
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    pieces = array_split(ary, indices_or_sections, axis)
    if not np.iterable(indices_or_sections) and pieces[0].shape != pieces[-1].shape:
        raise ValueError(f"split: {as_array(ary).shape[axis]} does not divide into {indices_or_sections} equal parts")
    return pieces


@implements("roll")
def roll(a: Any, shift: Any, axis: Any = None) -> Array:
    x = as_array(a)
    if axis is None:
        return Array(b.reshape(roll(ravel(x), shift, 0).value, x.value.shape))
    shifts, axes, value = as_shape(shift), as_shape(axis), x.value
    (count,) = broadcast_shapes((len(shifts),), (len(axes),))
    for i in range(count):
        rolled = axis_of(axes[i % len(axes)], x.ndim)
        value = value if x.shape[rolled] == 0 else b.roll(value, rolled, to_size(shifts[i % len(shifts)]))
    return Array(value)


@implements("tile")
def tile(a: Any, reps: Any) -> Array:
    x, repeats = as_array(a), as_shape(reps)
    return Array(b.tile(x.value, sizes((1,) * (x.ndim - len(repeats)) + repeats)))


@implements("repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Array:
    x = ravel(a) if axis is None else at_least(1, a)
    axis = axis_of(axis or 0, x.ndim)
    if np.iterable(repeats):
        return as_array(along(x, axis, np.repeat(np.arange(operator.index(x.shape[axis])), np.asarray(repeats))))
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    copies = stretch(expand_dims(x, axis + 1).value, (*before, x.shape[axis], *as_shape(repeats), *after))
    return Array(b.reshape(copies, sizes((*before, x.shape[axis] * repeats, *after))))


def per_side(amounts: Any, ndim: int) -> list[Any]:
    """`np.pad`'s ways to give something for both ends of each axis."""
    table = np.empty((ndim, 2), object)
    if isinstance(amounts, dict):
        table[...] = 0
        for axis, amount in amounts.items():
            table[axis] = amount
    else:
        table[...] = amounts
    return list(table.tolist())


def border(x: Array, axis: int, mode: str, width: Any, fill: Any, is_start: bool) -> Array:
    if width < 0:
        raise ValueError(f"pad: the width {width} is negative")
    if mode == "constant" or width == 0:
        return Array(stretch(value_in(fill, x.dtype), (*x.shape[:axis], width, *x.shape[axis + 1 :])))
    skipped = int(mode == "reflect")
    if (1 if mode == "edge" else width + skipped) > x.shape[axis]:
        refuse(f"braze.jit cannot pad {width} elements from an axis of {x.shape[axis]}", "Pad in several steps")
    if mode == "edge":
        return repeat(along(x, axis, slice(1) if is_start else slice(-1, None)), width, axis)
    start = skipped if is_start != (mode == "wrap") else x.shape[axis] - width - skipped
    piece: Array = along(x, axis, slice(start, start + width))
    return piece if mode == "wrap" else flip(piece, axis)


@implements("pad")
def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Array:
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        refuse(f"braze.jit cannot pad in mode {mode!r}", "Use constant, edge, wrap, reflect or symmetric")
    x = Array(as_array(array).value)
    widths, fills = per_side(pad_width, x.ndim), per_side(constant_values, x.ndim)
    for axis in range(x.ndim):
        before, after = (border(x, axis, mode, widths[axis][end], fills[axis][end], end == 0) for end in (0, 1))
        x = concatenate([before, x, after], axis)
    return x


@implements("meshgrid")
def meshgrid(*vectors: Any, indexing: str = "xy") -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing is 'xy' or 'ij', not {indexing!r}")
    count = len(vectors)
    axes = [1, 0, *range(2, count)] if indexing == "xy" and count > 1 else range(count)
    lines = [
        expand_dims(ravel(x), [i for i in range(count) if i != axis]) for x, axis in zip(vectors, axes, strict=True)
    ]
    return tuple(Array(grid.value) for grid in broadcast_arrays(*lines))


@implements("result_type")
def result_type(*operands: Any) -> Any:
    return common_dtype(*(np.dtype(x) if isinstance(x, type | str | np.dtype) else lift(x) for x in operands))


implements("matrix_transpose", "linalg.matrix_transpose")(lambda x: swapaxes(x, -1, -2))
implements("atleast_1d")(lambda x: at_least(1, x))
implements("atleast_2d")(lambda x: at_least(2, x))
implements("fliplr")(lambda m: flip(m, 1))
implements("flipud")(lambda m: flip(m, 0))
implements("vstack")(lambda arrays, dtype=None: concatenate([at_least(2, x) for x in arrays], dtype=dtype))
implements("column_stack")(lambda arrays: hstack([x if np.ndim(x) > 1 else reshape(x, (-1, 1)) for x in arrays]))
implements("append")(lambda arr, values, axis=None: concatenate([arr, values], axis))
implements("unstack")(lambda x, *, axis=0: tuple(moveaxis(x, axis, 0)))
implements("copy")(lambda a, order="K": Array(as_array(a).value))
implements("shape")(lambda a: as_array(a).shape)
implements("ndim")(lambda a: as_array(a).ndim)
implements("size")(lambda a, axis=None: as_array(a).size if axis is None else as_array(a).shape[axis])
implements("can_cast")(lambda from_, to, casting="safe": np.can_cast(result_type(from_), to, casting))
implements("iscomplexobj")(lambda x: False)
implements("isrealobj")(lambda x: True)
