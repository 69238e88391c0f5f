"""From what users pass to values of the graph: NumPy's conversion, promotion and broadcasting."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from braze import _native as b
from braze._jit.array import Array
from braze._jit.dtypes import NumPyDType, is_float, promote, to_braze
from braze._jit.numbers import Integer, Number, from_size, is_weak, to_size, to_value
from braze._jit.trace import Traced, concrete, current, leaves, refuse
from braze._native import Value

Shape = tuple[Any, ...]


def as_array(x: Any) -> Array:
    if isinstance(x, Array):
        return x
    if isinstance(x, Number):
        return Array(to_value(x, to_braze(x.kind)))
    if type(x) in (list, tuple) and any(isinstance(leaf, Traced) for leaf in leaves(x)):
        return as_array(np.stack([as_array(item) for item in x]))
    return Array(current().constant(x))


def lift(x: Any) -> Any:
    """An array, or a Python number as it is."""
    return x if is_weak(x) else as_array(x)


def kind_of(operand: Any) -> Any:
    """What promotion sees: a dtype, or the type of a Python number."""
    if isinstance(operand, Array):
        return operand.dtype
    return np.dtype(bool) if type(operand) is bool else operand.__class__


def common_dtype(*operands: Any) -> NumPyDType:
    def rule(*kinds: Any) -> list[NumPyDType]:
        return [np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds))]

    return promote(rule, [x if isinstance(x, np.dtype) else kind_of(x) for x in operands])[0]


def fits(integer: Any, dtype: NumPyDType) -> bool:
    limits = np.iinfo(dtype)
    if isinstance(integer, Integer) and dtype.itemsize == 8:
        return dtype.kind == "i" or bool(integer >= 0)  # type: ignore[operator]
    return bool(limits.min <= integer <= limits.max)


def value_in(operand: Any, dtype: Any) -> Value:
    dtype, operand = np.dtype(dtype), lift(operand)
    if isinstance(operand, Array):
        return b.cast(operand.value, to_braze(dtype))
    if isinstance(operand, int) and dtype.kind in "iu" and not fits(operand, dtype):
        raise OverflowError(f"Python integer {operand} out of bounds for {dtype}")
    if not isinstance(operand, Number):
        operand = float(operand) if is_float(dtype) else dtype.type(operand).item()
    return to_value(operand, to_braze(dtype))


def as_float(x: Any) -> Array:
    """Integers as float64, and floats as they are."""
    x = as_array(x)
    return x if is_float(x.dtype) else Array(value_in(x, np.float64))


def shape_of(value: Value) -> Shape:
    return tuple(from_size(extent) for extent in value.shape)


def as_shape(shape: Any) -> Shape:
    extents = shape if isinstance(shape, tuple | list) or np.ndim(shape) > 0 else [shape]
    return tuple(from_size(to_size(extent)) for extent in extents)


def sizes(shape: Sequence[Any]) -> list[b.Size]:
    return [to_size(extent) for extent in shape]


def axis_of(axis: Any, ndim: int) -> int:
    return normalize_axis_index(operator.index(axis), ndim)


def axes_of(axis: Any, ndim: int) -> list[int]:
    if axis is None:
        return list(range(ndim))
    return list(normalize_axis_tuple([*map(concrete, axis)] if np.iterable(axis) else concrete(axis), ndim))


def broadcast_shapes(*shapes: Shape) -> Shape:
    common: list[Any] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, extent in enumerate(shape, len(common) - len(shape)):
            if common[axis] == 1:
                common[axis] = extent
            elif extent != common[axis] and extent != 1:
                listed = " ".join(map(str, shapes))
                raise ValueError(f"operands could not be broadcast together with shapes {listed}")
    return tuple(common)


def stretch(value: Value, shape: Shape) -> Value:
    """Broadcasts to `shape`. Extents that are equal without being the same expression take those of `shape`."""
    own = shape_of(value)
    if len(own) > len(shape) or any(n != m and n != 1 for n, m in zip(own[::-1], shape[::-1], strict=False)):
        raise ValueError(f"could not broadcast an array of shape {own} into the shape {shape}")
    aligned = [m if n == m else 1 for n, m in zip(own, shape[len(shape) - len(own) :], strict=True)]
    return b.broadcast_to(b.reshape(value, sizes(aligned)), sizes(shape))


def broadcast(*values: Value) -> list[Value]:
    shape = broadcast_shapes(*map(shape_of, values))
    return [stretch(value, shape) for value in values]


def store(target: Any, result: Array, op: str) -> Array:
    """NumPy's `out=`."""
    if not isinstance(target, Array):
        refuse(
            f"{op} cannot write a traced value into an array that is not traced",
            "Pass that array as an argument, make it with np.zeros_like, or write `a = a + b`",
        )
    source, wanted = (np.float32 if is_float(x.dtype) else x.dtype for x in (result, target))
    if not np.can_cast(source, wanted, "same_kind"):
        raise TypeError(f"cannot cast the output of {op} from {result.dtype} to {target.dtype}")
    target.assign(stretch(value_in(result, target.dtype), target.shape))
    return target
