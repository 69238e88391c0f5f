"""Functions that make arrays. NumPy itself hands over only the `_like` ones; the namespace has them all."""

import math
from typing import Any

import numpy as np

from braze import _native as b
from braze._jit.array import Array
from braze._jit.elementwise import astype, check_device, where
from braze._jit.numbers import is_weak
from braze._jit.operands import as_array, as_shape, sizes, stretch, value_in
from braze._jit.table import implements
from braze._jit.trace import concrete, current


def positions(length: Any) -> Array:
    trace = current()
    return Array(b.iota(trace.graph, sizes([length]), 0, trace.place))


@implements("asarray", "from_dlpack")
def asarray(obj: Any, /, dtype: Any = None, *, device: Any = None, copy: bool | None = None) -> Array:
    x = Array(value_in(obj, dtype)) if is_weak(obj) and dtype is not None else as_array(obj)
    return astype(x, x.dtype if dtype is None else dtype, copy=bool(copy), device=device)


@implements("full")
def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Array:
    if any(extent < 0 for extent in as_shape(shape)):
        raise ValueError(f"the shape {shape} has a negative extent")
    array = Array(stretch(asarray(fill_value, dtype, device=device).value, as_shape(shape)))
    array.has_memory = True
    return array


@implements("full_like")
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Array:
    x = as_array(a)
    return full(x.shape if shape is None else shape, fill_value, x.dtype if dtype is None else dtype, device=device)


def filled(name: str, fill: float) -> None:
    implements(name)(lambda shape, dtype=None, *, device=None: full(shape, fill, dtype, device=device))
    implements(f"{name}_like")(
        lambda a, dtype=None, *, shape=None, device=None: full_like(a, fill, dtype, shape=shape, device=device)
    )


filled("zeros", 0.0)
filled("empty", 0.0)
filled("ones", 1.0)


@implements("arange")
def arange(start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: Any = None) -> Array:
    start, stop = (0, start) if stop is None else (start, stop)
    if all(isinstance(x, int) for x in (start, stop, step)):
        length = (stop - start + step - 1) // step if step > 0 else (start - stop - step - 1) // -step
    else:
        length = math.ceil((concrete(stop) - concrete(start)) / concrete(step))
        step = step * 1.0 if isinstance(stop, float) else step
    return asarray(start + positions(max(length, 0)) * step, dtype, device=device)


@implements("linspace")
def linspace(
    start: Any, stop: Any, /, num: Any = 50, endpoint: bool = True, *, dtype: Any = None, device: Any = None
) -> Array:
    if num < 0:
        raise ValueError(f"linspace: the number of samples, {num}, is negative")
    first, last, steps = as_array(start) * 1.0, as_array(stop) * 1.0, num - 1 if endpoint else num
    counts = positions(num)[(..., *[None] * max(first.ndim, last.ndim))]
    points = where((counts == steps) & (counts > 0), last, first + counts * ((last - first) / max(steps, 1)))
    is_whole = dtype is not None and np.dtype(dtype).kind in "iu"
    return asarray(
        np.floor(points) if is_whole else points, np.result_type(first, last) if dtype is None else dtype, device=device
    )


def above_diagonal(rows: Any, columns: Any) -> Any:
    return positions(columns) - positions(rows)[:, None]


@implements("eye")
def eye(n_rows: Any, n_cols: Any = None, /, k: Any = 0, dtype: Any = None, *, device: Any = None) -> Array:
    check_device(device)
    return astype(above_diagonal(n_rows, n_rows if n_cols is None else n_cols) == k, float if dtype is None else dtype)


def triangle(m: Any, keeps: Any) -> Array:
    x = as_array(m)
    return where(keeps(above_diagonal(x.shape[-min(x.ndim, 2)], x.shape[-1])), x, Array(value_in(0, x.dtype)))


implements("tril")(lambda m, k=0: triangle(m, lambda offset: offset <= k))
implements("triu")(lambda m, k=0: triangle(m, lambda offset: offset >= k))
implements("array")(lambda obj, dtype=None, *, copy=True: asarray(obj, dtype, copy=copy))
implements("imag")(lambda x: full_like(x, 0))
