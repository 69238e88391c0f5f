"""The table of NumPy's functions that can be traced, and the one way into it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from braze._jit.array import Array
from braze._jit.operands import store
from braze._jit.trace import ACTIVE, Traced, concrete, current, leaves, map_leaves, refuse

Function = TypeVar("Function", bound=Callable[..., Any])

FUNCTIONS: dict[str, Callable[..., Any]] = {}
REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
REDUCTIONS |= {"logical_or": "any", "logical_and": "all", "fmax": "nanmax", "fmin": "nanmin"}
ACCUMULATIONS = {"add": "cumsum", "multiply": "cumprod"}
DEPENDS_ON_DATA = ("nonzero", "flatnonzero", "argwhere", "unique", "compress", "extract", "bincount")


def implements(*names: str) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return add


def call(name: str, args: Sequence[Any], kwargs: Mapping[str, Any], untraced: Callable[..., Any] | None = None) -> Any:
    """Traces the function `name`. `untraced` is NumPy's own, for when only Python numbers decide the result."""
    is_known = untraced is not None and all(
        leaf.concrete is not None for leaf in leaves((tuple(args), dict(kwargs))) if isinstance(leaf, Traced)
    )

    def evaluate() -> Any:
        assert untraced is not None
        return untraced(*map_leaves(concrete, tuple(args)), **map_leaves(concrete, dict(kwargs)))

    if name not in FUNCTIONS:
        if is_known and ACTIVE.get():
            return evaluate()
        why = ", since the size of its result depends on the data" if name.startswith(DEPENDS_ON_DATA) else ""
        refuse(f"braze.jit cannot trace {name}{why}", "Return its operands, and call it outside the function")
    signature = inspect.signature(FUNCTIONS[name])
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        refuse(f"braze.jit cannot trace this call of {name}: {error}", f"It takes {', '.join(signature.parameters)}")
    out = bound.arguments.pop("out", None)
    with current().op(name.rpartition(".")[2]):
        result = FUNCTIONS[name](*bound.args, **bound.kwargs)
        if out is not None:
            return store(out[0] if isinstance(out, tuple) else out, result, name)
    if is_known and isinstance(result, Array) and result.ndim == 0:
        result.concrete = evaluate
    return result


def call_ufunc(ufunc: np.ufunc, method: str, operands: Sequence[Any], settings: dict[str, Any]) -> Any:
    name = ufunc.__name__
    if method == "__call__":
        # `total += x` rebinds a NumPy scalar, which is what a result without axes is.
        first = operands[0]
        is_scalar = isinstance(first, Array) and first.ndim == 0 and not first.has_memory and not first.source
        if is_scalar and settings.get("out", [None])[0] is first:
            del settings["out"]
        if (mask := settings.pop("where", True)) is not True:
            if "out" not in settings:
                refuse(f"{name} with `where` and no `out` leaves its other results undefined", "Give `out` too")
            (out,) = settings.pop("out")
            call("copyto", [out, call(name, operands, settings)], {"where": mask})
            return out
        return call(name, operands, settings, ufunc)
    if method == "reduce" and name in REDUCTIONS:
        return call(REDUCTIONS[name], operands, {"axis": 0} | settings)
    if method == "accumulate" and name in ACCUMULATIONS:
        return call(ACCUMULATIONS[name], operands, {"axis": 0} | settings)
    if method == "outer":
        first, second = (call("asarray", [operand], {}) for operand in operands)
        return call(name, [first[(..., *[None] * second.ndim)], second], settings)
    return call(f"{name}.{method}", operands, settings)
