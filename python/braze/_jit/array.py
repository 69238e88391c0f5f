"""The traced array: a value of the graph that looks like a NumPy array, views and writes included."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from braze._jit.dtypes import TO_NUMPY, NumPyDType
from braze._jit.numbers import from_size
from braze._jit.trace import Traced, concrete, current, refuse
from braze._native import Value

MAY_BE_A_COPY = "Write to the array that it came from, or take a `.copy()` first"


@dataclass
class View:
    """How an array follows the one that it shares memory with. It has no `write` if NumPy might have copied."""

    base: "Array"
    read: Callable[[Value], Value]
    write: Callable[[Value, Value], Value] | None
    seen: int  # the node that the base held when it was last read
    key: object = None  # equal for equal views


def _call(name: str, *args: Any, **kwargs: Any) -> Any:
    from braze._jit.table import call  # the table's functions are written with this class

    return call(name, args, kwargs)


class Array(Traced, NDArrayOperatorsMixin):
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, value: Value, *, is_argument: bool = False) -> None:
        super().__init__(None)
        self._value = value
        self._is_stale = False
        self.is_argument = is_argument
        self.has_memory = is_argument  # without axes, it is then still an array, and no NumPy scalar
        self.was_assigned = False
        self.source: View | None = None

    @property
    def value(self) -> Value:
        current(self.trace)
        if self._is_stale:
            refuse("this array was read after a write to its reshaped or broadcast view", MAY_BE_A_COPY)
        if (view := self.source) and (base := view.base.value).id != view.seen:
            if view.write is None:
                refuse("this reshaped or broadcast view was read after a write to its base", MAY_BE_A_COPY)
            self._value, view.seen = view.read(base), base.id
        return self._value

    def derive(
        self, read: Callable[[Value], Value], write: Callable[[Value, Value], Value] | None, key: object = None
    ) -> "Array":
        """A view. `write` gets this array's value and the view's new one, and gives this array's new one."""
        view = Array(read(self.value))
        view.source = View(self, read, write, self.value.id, key)
        return view

    def assign(self, value: Value) -> None:
        view, self.concrete, self.was_assigned = self.source, None, True
        if view and view.write:
            view.base.assign(view.write(view.base.value, value))
            view.seen = view.base.value.id
        elif view:
            root = view.base
            while root.source:
                root = root.source.base
            if root.is_argument:
                refuse("braze.jit cannot write to an argument through a reshaped or broadcast view", MAY_BE_A_COPY)
            root._is_stale, self.source = True, None
        self._value = value

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(from_size(extent) for extent in self._value.shape)

    @property
    def dtype(self) -> NumPyDType:
        return TO_NUMPY[self._value.dtype]

    @property
    def ndim(self) -> int:
        return self._value.rank

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def device(self) -> str:
        return "cpu" if self.trace.place.gpu < 0 else f"cuda:{self.trace.place.gpu}"

    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    T = property(lambda self: _call("transpose", self))
    mT = property(lambda self: _call("matrix_transpose", self))
    real = property(lambda self: self)
    imag = property(lambda self: _call("zeros_like", self))

    def __repr__(self) -> str:
        return f"traced {self.dtype}{[self.trace.guards.example(extent) for extent in self._value.shape]}"

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("len() of an array without axes")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return iter([self[i] for i in range(len(self))])

    def __getitem__(self, key: Any) -> Any:
        return _call("getitem", self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        _call("setitem", self, key, value)

    def __bool__(self) -> bool:
        if self.concrete is None:
            refuse(
                "Python cannot branch on a traced array, whose values are not known until its kernel runs",
                "Compute both sides and choose with np.where(condition, a, b), and use & and | for `and` and `or`",
            )
        return bool(concrete(self))

    def __int__(self) -> int:
        return int(concrete(self))

    def __float__(self) -> float:
        return float(concrete(self))

    def __index__(self) -> int:
        return operator.index(concrete(self))

    def __round__(self, digits: int | None = None) -> Any:
        return round(concrete(self)) if digits is None else _call("round", self, digits)

    def item(self) -> Any:
        return concrete(self).item()

    def tolist(self) -> Any:
        return concrete(self).tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if self.concrete is None:
            refuse(
                "a traced array cannot become a NumPy array, index one or be written into one",
                "Leave np.asarray out, use np.stack, .astype or np.zeros_like, or pass the other array as an argument",
            )
        return np.array(concrete(self), dtype)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        from braze._jit import namespace

        np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]  # it checks the version
        return namespace

    def __cupy_override_elementwise_kernel__(self, kernel: Any, *operands: Any, **settings: Any) -> Any:
        return _call(kernel.name.removeprefix("cupy_"), *operands, **settings)

    @classmethod
    def __torch_function__(cls, function: Any, *_: Any) -> Any:
        refuse(
            f"braze.jit traces NumPy's functions, and not PyTorch's {function.__name__}",
            'Use NumPy\'s, which work on traced tensors too, or torch.compile(backend="braze")',
        )

    def to_device(self, device: Any, *, stream: Any = None) -> Any:
        return _call("asarray", self, device=device)

    def reshape(self, *shape: Any, **settings: Any) -> Any:
        return _call("reshape", self, *([shape] if len(shape) > 1 else shape), **settings)

    def transpose(self, *axes: Any) -> Any:
        return _call("transpose", self, *([axes] if len(axes) > 1 else axes))

    def flatten(self, order: str = "C") -> Any:
        return _call("copy", _call("ravel", self, order))

    def fill(self, value: Any) -> None:
        self[...] = value

    def __copy__(self) -> Any:
        return _call("copy", self)

    def __deepcopy__(self, memo: Any) -> Any:
        return _call("copy", self)

    def __getattr__(self, name: str) -> Any:
        """NumPy's other methods are its functions of the same name."""
        if name.startswith("_") or not callable(getattr(np.ndarray, name, None)):
            raise AttributeError(f"a traced array has no attribute '{name}'")
        return lambda *args, **kwargs: _call(name, self, *args, **kwargs)
