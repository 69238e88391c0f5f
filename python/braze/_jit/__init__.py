"""`braze.jit`: traces array code into a graph. Finding and running a trace is C++, in python/native/jit.cpp."""

import dataclasses
import functools
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload

import numpy as np

from braze import _native as b
from braze._jit import creation, elementwise, indexing, products, reductions, shapes  # noqa: F401  # they fill the table
from braze._jit.array import Array
from braze._jit.dtypes import TO_NUMPY
from braze._jit.libraries import adapter_for
from braze._jit.numbers import Integer, Real, from_size
from braze._jit.operands import as_array
from braze._jit.trace import Trace, Traced, leaves, map_leaves
from braze._options import parse_options

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
# Takes a call's new arrays, its array and float arguments, and its symbols.
Filler = Callable[[Sequence[Any], Sequence[Any], Sequence[int]], Any]

SUSPICIOUSLY_MANY_TRACES = 64
MOST_NUMBERS = 256  # each is an argument of a kernel


def bind(trace: Trace, arguments: Any, views: Sequence[b.ArrayView]) -> tuple[Any, dict[int, tuple[Array, b.Value]]]:
    """The arguments with arrays and numbers traced, and each array with its input, by position."""
    if (numbers := sum(type(leaf) in (int, float) for leaf in leaves(arguments))) > MOST_NUMBERS:
        raise ValueError(f"braze.jit takes at most {MOST_NUMBERS} Python numbers, not {numbers}: pass an array")
    pending = [(position, view, trace.add_input(view)) for position, view in enumerate(views)][::-1]
    arrays = {}

    def fix(position: int, number: Any) -> Any:
        trace.fixed_scalars.add(position)
        return number

    def stand_in(leaf: Any) -> Any:
        if type(leaf) is int and abs(leaf) < 2**63:
            return from_size(trace.add_integer() * (-1 if leaf < 0 else 1))
        if not pending or leaf is not pending[-1][1].object:
            if type(leaf).__hash__ is None and not isinstance(leaf, slice):
                raise TypeError(
                    f"braze.jit cannot tell when a {type(leaf).__name__} changes, since it has no hash: "
                    "pass arrays and numbers in tuples, lists or dicts, and other things as hashable objects"
                )
            return leaf
        position, view, value = pending.pop()
        if type(leaf) is float:
            return Real(trace.on_device(value), functools.partial(fix, position, leaf))
        if view.dtype not in TO_NUMPY:
            raise TypeError(f"braze.jit does not compute in {view.dtype.name}")
        array = Array(trace.on_device(value), is_argument=True)
        if isinstance(leaf, np.generic):  # such as an axis that NumPy worked out
            array.concrete, array.has_memory = functools.partial(fix, position, leaf), False
        arrays[position] = (array, value)
        return array

    return map_leaves(stand_in, arguments), arrays


def contents(container: Any) -> Any:
    """What an object holds, if it is none of the containers that `leaves` opens."""
    if dataclasses.is_dataclass(container) and not isinstance(container, type):
        return [getattr(container, field.name, None) for field in dataclasses.fields(container)]
    return dict(container) if isinstance(container, Mapping) else getattr(container, "__dict__", None)


class Slot:
    """A part of the function's result that each call fills in."""

    def __init__(self, fill: Filler) -> None:
        self.fill = fill


def finish(trace: Trace, result: Any, arguments: Mapping[int, tuple[Array, b.Value]]) -> None:
    """Adds the outputs and the writes to the graph, and says how to build the result from them."""
    slots = {id(array): Slot(lambda _, given, __, i=i: given[i]) for i, (array, _) in arguments.items()}  # type: ignore[misc]
    outputs: list[Any] = []

    def slot_for(leaf: Any) -> Any:
        if isinstance(leaf, Integer):
            return Slot(lambda _, __, symbols, size=leaf.size: b.Guards(symbols).example(size))  # type: ignore[misc]
        if not isinstance(leaf, Traced) and adapter_for(type(leaf)) is None:
            if any(isinstance(part, Traced) for part in leaves(contents(leaf))):
                raise TypeError(f"braze.jit returns arrays in tuples, lists and dicts, not in a {type(leaf).__name__}")
            return leaf
        if id(leaf) not in slots:
            b.output(b.materialize(as_array(leaf).value, []))
            position, convert = len(outputs), float if isinstance(leaf, Real) else lambda array: array
            slots[id(leaf)] = Slot(lambda made, *_: convert(made[position]))
            outputs.append(leaf)
        return slots[id(leaf)]

    trace.graph.set_origin("", "")
    template = map_leaves(slot_for, result)
    for position, (array, original) in arguments.items():
        if array.was_assigned:
            b.mutate(original, array.value)
            trace.written.append(position)
    returned = result if type(result) is tuple else [result]
    if [*map(id, returned)] == [id(leaf) for leaf in outputs if not isinstance(leaf, Real)]:
        trace.pack = tuple if type(result) is tuple else None
    else:
        trace.pack = lambda *call: map_leaves(lambda x: x.fill(*call) if isinstance(x, Slot) else x, template)


class Jitted(b.Dispatcher, Generic[Parameters, Result]):
    """A function under `braze.jit`. `__wrapped__` is the original."""

    __wrapped__: Callable[Parameters, Result]

    def __init__(self, function: Callable[Parameters, Result], options: Mapping[str, Any] | None) -> None:
        if not callable(function):
            raise TypeError(f"braze.jit takes a function, not {function!r}")
        super().__init__(parse_options(options))
        functools.update_wrapper(self, function, updated=())
        self.options = dict(options or {})
        self.trace_count = 0

    if TYPE_CHECKING:

        def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result: ...

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Result]:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str:
        return self.__wrapped__.__qualname__

    def __repr__(self) -> str:
        return f"braze.jit({self.__wrapped__!r})"

    def _trace(
        self, args: Any, kwargs: Any, views: list[b.ArrayView], symbols: list[int], leader: b.ArrayView | None
    ) -> Trace:
        trace = Trace(symbols, leader)
        with trace.recording():
            (args, kwargs), arrays = bind(trace, (args, kwargs), views)
            given = leaves((args, kwargs))
            result = self.__wrapped__(*args, **kwargs)
            if [*map(id, leaves((args, kwargs)))] != [*map(id, given)]:
                raise TypeError(
                    "braze.jit cannot change the items of a list or dict that is an argument: "
                    "write into the array, as in `state[key][...] = new`, or return the new value"
                )
            finish(trace, result, arrays)
        self.trace_count += 1
        if self.trace_count == SUSPICIOUSLY_MANY_TRACES and self.__module__ != "braze._functions":
            warnings.warn(
                f"{self!r} has been traced {self.trace_count} times. A size or a number that changes, and that "
                "reaches len, range, int, float or the math module, needs a trace for each of its values.",
                RuntimeWarning,
                stacklevel=2,
            )
        return trace


@overload
def jit(
    function: Callable[Parameters, Result], /, *, options: Mapping[str, Any] | None = None
) -> Jitted[Parameters, Result]: ...
@overload
def jit(
    *, options: Mapping[str, Any] | None = None
) -> Callable[[Callable[Parameters, Result]], Jitted[Parameters, Result]]: ...
def jit(function: Callable[..., Any] | None = None, /, *, options: Mapping[str, Any] | None = None) -> Any:
    """Fuse a function that is written with NumPy, or with the Python array API.

    It takes NumPy, CuPy and PyTorch arrays and any other DLPack producer, without copying, and returns the
    same kind. Sizes and Python numbers stay symbolic. `options` are those of `torch.compile`, but for `check`.
    """
    return functools.partial(jit, options=options) if function is None else Jitted(function, options)
