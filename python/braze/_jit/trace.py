"""The trace that is being recorded, and the errors that stop it."""

import contextlib
import hashlib
import site
import sys
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from braze import _native as b
from braze._jit.dtypes import to_braze
from braze._jit.libraries import adapter_for
from braze._native import DType, Size, Value

# Extents up to this are constants of the graph: channels and coordinates, whose loops should unroll.
LARGEST_FIXED_EXTENT = 4
NOT_THE_USERS = (f"{Path(__file__).parents[1]}/", f"{Path(np.__file__).parent}/", contextlib.__file__)


class TraceError(TypeError):
    """A function under `braze.jit` did something that cannot be compiled."""

    __module__ = "braze"


def user_line(skipped: tuple[str, ...] = NOT_THE_USERS) -> str:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(skipped):
        frame = frame.f_back
    return "" if frame is None else f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


def refuse(problem: str, way_out: str) -> NoReturn:
    line = user_line((*NOT_THE_USERS, *site.getsitepackages())) or user_line()
    raise TraceError(f"{line}: {problem}. {way_out}.")


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Rebuilds tuples, lists and dicts, visiting them in the order in which `JitArguments` does."""
    kind = type(tree)
    if kind is dict:
        return {key: map_leaves(function, item) for key, item in tree.items()}
    if kind in (tuple, list):
        return kind([map_leaves(function, item) for item in tree])
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return kind(*[map_leaves(function, item) for item in tree])
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


class Trace:
    """A graph under construction, and what it assumes of the call. `Dispatcher` reads the public attributes."""

    def __init__(self, symbols: Sequence[int], leader: b.ArrayView | None) -> None:
        self.graph = b.Graph()
        self.guards = b.Guards(symbols)
        self.place = b.Place(-1 if leader is None else leader.gpu)
        self.constants: list[Any] = []
        self.fixed_scalars: set[int] = set()
        self.written: list[int] = []
        self.pack: Callable[..., Any] | None = None
        self._leader = None if leader is None else leader.object
        self._symbols = iter([self.graph.new_symbol() for _ in symbols])
        self._extents: dict[int, Size] = {}
        self._constant_values: dict[object, Value] = {}
        self._is_inside_op = False

    def add_input(self, view: b.ArrayView) -> Value:
        shape = [self._next_extent(extent) for extent in view.shape]
        return b.input(self.graph, b.TensorType(view.dtype, shape, b.Place(view.gpu)), [])

    def add_integer(self) -> Size:
        symbol = next(self._symbols)
        self.graph.add_integer_input(symbol)
        return symbol

    def _next_extent(self, example: int) -> Size:
        """Extents that are equal in this call share a symbol, so that their axes can be fused."""
        symbol = next(self._symbols)
        if example <= LARGEST_FIXED_EXTENT:
            return Size(self.guards.fix(symbol))
        shared = self._extents.setdefault(example, symbol)
        self.guards.less(Size(LARGEST_FIXED_EXTENT), symbol)
        self.guards.equal(shared, symbol)
        return shared

    def on_device(self, value: Value) -> Value:
        if value.place != self.place and (value.rank > 0 or value.place.gpu >= 0):
            first, second = ("cpu" if place.gpu < 0 else f"cuda:{place.gpu}" for place in (self.place, value.place))
            raise ValueError(f"braze.jit was given arrays on both {first} and {second}: move them to one device")
        return b.transfer(value, self.place)

    def full(self, dtype: DType, shape: Sequence[Size], number: float) -> Value:
        return b.full(self.graph, b.TensorType(dtype, shape, self.place), number)

    def constant(self, array: Any) -> Value:
        """An array that is no argument, with the values that it has now."""
        if adapter_for(type(array)) is not None and not isinstance(array, np.ndarray | np.generic):
            return self._add_constant(array, array)
        array = np.asarray(array, order="C")
        dtype = to_braze(array.dtype.newbyteorder("="))
        bits = array.reshape(-1).view(f"u{array.itemsize}")
        if (bits == bits[:1]).all():
            return self.full(dtype, [Size(n) for n in array.shape], array.item(0) if array.size else 0)
        key = (array.dtype, array.shape, hashlib.sha256(bits.data).digest())
        if key not in self._constant_values:
            self._constant_values[key] = self._add_constant(array, self._leader if self.place.gpu >= 0 else array)
        return self._constant_values[key]

    def _add_constant(self, array: Any, like: Any) -> Value:
        adapter = adapter_for(type(like))
        assert adapter is not None
        view = b.view_of(adapter.copy(array, like))
        self.constants.append(view.object)
        shape = [Size(extent) for extent in view.shape]
        return self.on_device(b.input(self.graph, b.TensorType(view.dtype, shape, b.Place(view.gpu)), []))

    @contextlib.contextmanager
    def op(self, name: str) -> Iterator[None]:
        """Marks the nodes of the user's op, and not those of the ops that it is made of."""
        was_inside, self._is_inside_op = self._is_inside_op, True
        if not was_inside:
            self.graph.set_origin(name, user_line())
        try:
            yield
        finally:
            self._is_inside_op = was_inside

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        token = ACTIVE.set(self)
        try:
            yield
        finally:
            ACTIVE.reset(token)
            self._leader = None  # an argument must not wait for the garbage collector


ACTIVE: ContextVar[Trace | None] = ContextVar("braze trace", default=None)


def current(owner: Trace | None = None) -> Trace:
    trace = ACTIVE.get()
    if trace is None or owner not in (None, trace):
        refuse("a traced value was used outside the function that made it", "Return it, or pass it as an argument")
    return trace


class Traced:
    """What stands for an array or a number while its function is traced."""

    _is_traced_by_braze = True

    def __init__(self, concrete: Callable[[], Any] | None) -> None:
        self.trace = current()
        # Gives the value, where Python numbers and sizes decide it, and ties the trace to those.
        self.concrete = concrete

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **settings: Any) -> Any:
        from braze._jit.table import call_ufunc  # the table's functions are written with this class

        return call_ufunc(ufunc, method, operands, settings)

    def __array_function__(self, function: Any, types: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        from braze._jit.table import call

        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        return call(name, args, kwargs, function)


def concrete(value: Any) -> Any:
    """The Python value of a number, or of anything that is not traced."""
    if not isinstance(value, Traced):
        return value
    if value.concrete is None:
        refuse(
            "the values of a traced array are not known until its kernel runs",
            "Keep it an array, or return it and go on outside the function",
        )
    current(value.trace)
    return value.concrete()
