"""Matrix products, as a multiply and a sum that fuse with their neighbours."""

import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from braze import _native as b
from braze._jit.array import Array
from braze._jit.indexing import diagonal
from braze._jit.operands import as_array, axes_of, axis_of, broadcast, common_dtype, shape_of, sizes, value_in
from braze._jit.shapes import moveaxis, ravel
from braze._jit.table import implements
from braze._native import ReduceOp


def contract(operands: Sequence[Array], labels: Sequence[Sequence[Any]], kept: Sequence[Any]) -> Array:
    """The product of the operands, whose axes have these labels, summed over the labels that are not kept."""
    dtype = common_dtype(*operands)
    order = list(dict.fromkeys([*kept, *(label for own in labels for label in own)]))
    factors = []
    for x, given in zip(operands, labels, strict=True):
        own = list(given)
        while repeated := [label for label in own if own.count(label) > 1]:
            first = own.index(repeated[0])
            second = own.index(repeated[0], first + 1)
            x = diagonal(x, 0, first, second)
            own = [*(label for i, label in enumerate(own) if i not in (first, second)), repeated[0]]
        value = b.permute(b.widen(value_in(x, dtype)), [own.index(label) for label in order if label in own])
        extents = iter(shape_of(value))
        factors.append(b.reshape(value, sizes([next(extents) if label in own else 1 for label in order])))
    product, *others = broadcast(*factors)
    for factor in others:
        product = product * factor
    return Array(value_in(Array(b.reduce(ReduceOp.sum, product, range(len(kept), len(order)), False)), dtype))


def check_depth(op: str, x: Array, y: Array, first: int, second: int) -> None:
    if x.ndim == 0 or y.ndim == 0 or x.shape[first] != y.shape[second]:
        raise ValueError(f"{op}: the shapes {x.shape} and {y.shape} are not aligned")


@implements("matmul", "linalg.matmul")
def matmul(x: Any, y: Any, /, *, out: Any = None) -> Array:
    x, y = as_array(x), as_array(y)
    check_depth("matmul", x, y, -1, -min(y.ndim, 2))
    rows, columns = ["row"][: x.ndim - 1], ["column"][: y.ndim - 1]
    first, second = (list(range(2 - v.ndim, 0)) for v in (x, y))
    return contract(
        [x, y],
        [[*first, *rows, "depth"], [*second, "depth", *columns]],
        [*max(first, second, key=len), *rows, *columns],
    )


@implements("tensordot", "linalg.tensordot")
def tensordot(x: Any, y: Any, /, axes: Any = 2) -> Array:
    x, y = as_array(x), as_array(y)
    first, second = axes if np.iterable(axes) else (range(x.ndim - axes, x.ndim), range(axes))
    pairs = dict(zip(axes_of(second, y.ndim), axes_of(first, x.ndim), strict=True))
    for of_y, of_x in pairs.items():
        check_depth("tensordot", x, y, of_x, of_y)
    labels = [list(range(x.ndim)), [pairs.get(axis, x.ndim + axis) for axis in range(y.ndim)]]
    return contract([x, y], labels, [label for own in labels for label in own if label not in pairs.values()])


@implements("dot")
def dot(x: Any, y: Any, out: Any = None) -> Array:
    x, y = as_array(x), as_array(y)
    return tensordot(x, y, (-1, -min(y.ndim, 2)) if x.ndim and y.ndim else 0)


@implements("inner")
def inner(x: Any, y: Any, /) -> Array:
    x, y = as_array(x), as_array(y)
    return tensordot(x, y, (-1, -1) if x.ndim and y.ndim else 0)


@implements("vecdot", "linalg.vecdot")
def vecdot(x: Any, y: Any, /, *, axis: Any = -1, out: Any = None) -> Array:
    x, y = (moveaxis(v, axis_of(axis, v.ndim), -1) for v in (as_array(x), as_array(y)))
    check_depth("vecdot", x, y, -1, -1)
    return contract([x, y], [range(-x.ndim, 0), range(-y.ndim, 0)], range(-max(x.ndim, y.ndim), -1))


@implements("einsum")
def einsum(subscripts: str, /, *operands: Any, optimize: Any = False, out: Any = None) -> Array:
    arrays = [as_array(operand) for operand in operands]
    # NumPy checks the subscripts, and says how many axes the result has.
    rank = np.einsum(subscripts, *(np.ones((1,) * x.ndim) for x in arrays)).ndim
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c in string.ascii_letters and inputs.count(c) == 1))

    def labels(term: str, ndim: int) -> list[Any]:
        before, _, after = term.partition("...")
        return [*before, *range(len(before) + len(after) - ndim, 0), *after]

    terms = [labels(term, x.ndim) for term, x in zip(inputs.split(","), arrays, strict=True)]
    result = contract(arrays, terms, labels(output, rank))
    is_view = len(arrays) == 1 and rank > 0 and set(terms[0]) <= set(labels(output, rank))
    return arrays[0].derive(lambda _: result.value, None) if is_view else result


implements("outer", "linalg.outer")(lambda x, y, out=None: tensordot(ravel(x), ravel(y), 0))
implements("vdot")(lambda x, y: inner(ravel(x), ravel(y)))
implements("trace")(lambda a, offset=0, axis1=0, axis2=1: diagonal(a, offset, axis1, axis2).sum(-1))
