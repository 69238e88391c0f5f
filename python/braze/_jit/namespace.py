"""The Python array API for traced arrays: what their `__array_namespace__` returns."""

import functools
from typing import Any

import ml_dtypes
import numpy as np

from braze._jit import table

__array_api_version__ = np.__array_api_version__
bfloat16 = ml_dtypes.bfloat16
isdtype, broadcast_shapes, __array_namespace_info__ = np.isdtype, np.broadcast_shapes, np.__array_namespace_info__


def finfo(dtype: Any, /) -> Any:
    return ml_dtypes.finfo(table.FUNCTIONS["result_type"](dtype))


def iinfo(dtype: Any, /) -> Any:
    return np.iinfo(table.FUNCTIONS["result_type"](dtype))


def _call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return table.call(name, args, kwargs)


class _Extension:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        getattr(getattr(np, self._name), name)
        return functools.partial(_call, f"{self._name}.{name}")


linalg, fft = _Extension("linalg"), _Extension("fft")


def __getattr__(name: str) -> Any:
    """NumPy's dtypes and constants as they are, and its functions traced."""
    if name.startswith("_"):
        raise AttributeError(name)
    known = getattr(np, name)
    return functools.partial(_call, name) if callable(known) and not isinstance(known, type) else known
