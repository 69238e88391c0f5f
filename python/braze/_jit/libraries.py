"""What differs between array libraries, off the path of a call. Their fast paths are in python/native."""

import functools
import sys
from typing import Any

import numpy as np

from braze._jit.dtypes import BFLOAT16, FROM_NUMPY, to_braze

DLPACK_CPU = (1, 3)  # plain and pinned
LEGACY_STREAM = 1


class Adapter:
    """Any producer of DLPack tensors."""

    fast_path = ""

    def to_dlpack(self, array: Any) -> Any:
        stream = {} if array.__dlpack_device__()[0] in DLPACK_CPU else {"stream": LEGACY_STREAM}
        try:
            return array.__dlpack__(max_version=(1, 0), **stream)
        except TypeError:  # the standard's way to meet a producer from before DLPack 1.0
            return array.__dlpack__(**stream)

    def from_dlpack(self, exported: Any, like: Any) -> Any:
        if hasattr(like, "__array_namespace__"):
            return like.__array_namespace__().from_dlpack(exported)
        if convert := getattr(sys.modules.get(type(like).__module__.partition(".")[0]), "from_dlpack", None):
            return convert(exported)
        return np.from_dlpack(exported) if exported.__dlpack_device__()[0] in DLPACK_CPU else exported

    def repair(self, array: Any) -> Any:
        """A copy that kernels can read, or an error that says why there is none."""
        raise NotImplementedError

    def prepare_write(self, array: Any, is_copy: bool) -> None:
        raise TypeError(f"braze.jit writes only into NumPy, CuPy and PyTorch arrays, not a {type(array).__name__}")

    def copy(self, array: Any, like: Any) -> Any:
        """A copy of a NumPy array, or of one of this library's, on the device of `like`."""
        return like.__array_namespace__().asarray(array, device=like.device, copy=True)


def check_writable(array: Any, strides: tuple[int, ...], is_copy: bool) -> None:
    if is_copy:
        raise ValueError("braze.jit cannot write into this argument: it is a scalar, misaligned or byte-swapped")
    if 0 not in array.shape and any(stride == 0 and n > 1 for stride, n in zip(strides, array.shape, strict=True)):
        raise ValueError(f"braze.jit cannot write into a broadcast argument, whose strides are {strides}")


class NumPy(Adapter):
    fast_path = "numpy"
    dtypes = FROM_NUMPY

    def repair(self, array: Any) -> Any:
        native = array.dtype.newbyteorder("=")
        to_braze(native)
        return array.astype(native)

    def prepare_write(self, array: Any, is_copy: bool) -> None:
        if not array.flags.writeable:
            raise ValueError("braze.jit cannot write into a read-only argument")
        check_writable(array, array.strides, is_copy)

    def copy(self, array: Any, like: Any) -> Any:
        return np.array(array)


class CuPy(NumPy):
    fast_path = "cupy"

    def __init__(self) -> None:
        self.cupy = cupy = sys.modules["cupy"]
        self.array_type, self.allocate, self.current_stream = (
            cupy.ndarray,
            cupy.cuda.alloc,
            cupy.cuda.get_current_stream,
        )

    def allocate_on(self, gpu: int, size: int) -> Any:
        with self.cupy.cuda.Device(gpu):
            return self.allocate(size)

    def to_dlpack(self, array: Any) -> Any:
        with array.device:  # CuPy orders the current device's stream
            return super().to_dlpack(array)

    def from_dlpack(self, exported: Any, like: Any) -> Any:
        return self.cupy.from_dlpack(exported)

    def prepare_write(self, array: Any, is_copy: bool) -> None:
        check_writable(array, array.strides, is_copy)

    def copy(self, array: Any, like: Any) -> Any:
        with like.device:
            copied = self.cupy.array(array)
            self.current_stream().synchronize()  # later calls may be on any stream
        return copied


class Torch(Adapter):
    fast_path = "torch"

    def __init__(self) -> None:
        self.torch = sys.modules["torch"]

    def allocate_on(self, gpu: int, size: int) -> Any:
        return self.torch.empty(size, dtype=self.torch.uint8, device="cpu" if gpu < 0 else gpu)

    def to_dlpack(self, array: Any) -> Any:
        with self.torch.cuda.device_of(array):
            return super().to_dlpack(array)

    def from_dlpack(self, exported: Any, like: Any) -> Any:
        return self.torch.from_dlpack(exported)

    def repair(self, array: Any) -> Any:
        from braze._dtypes import obstacle  # it imports PyTorch

        if array.requires_grad and self.torch.is_grad_enabled():
            raise TypeError(
                "braze.jit does not differentiate, and this tensor requires a gradient: "
                'use torch.compile(backend="braze"), or call it under torch.no_grad()'
            )
        plain = array.detach().resolve_neg()
        if reason := obstacle(plain):
            raise TypeError(f"braze.jit cannot take this tensor: {reason}")
        return plain

    def prepare_write(self, array: Any, is_copy: bool) -> None:
        check_writable(array, array.stride(), array.is_neg())
        self.torch.autograd.graph.increment_version(array)

    def copy(self, array: Any, like: Any) -> Any:
        source = self.torch.from_numpy(np.array(array)) if isinstance(array, np.ndarray) else array.detach()
        copied = source.to(like.device, copy=True)
        if copied.is_cuda:
            self.torch.cuda.current_stream(copied.device).synchronize()  # later calls may be on any stream
        return copied


@functools.cache
def _the(kind: type[Adapter]) -> Adapter:
    return kind()


def adapter_for(kind: type) -> Adapter | None:
    """None for a type that is not an array. A library that has not been imported has made no arrays."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    is_tensor = torch is not None and issubclass(kind, torch.Tensor)
    if kind in (np.ndarray, np.memmap) or issubclass(kind, np.number | np.bool | BFLOAT16.type):
        return _the(NumPy)
    if torch is not None and kind in (torch.Tensor, torch.nn.Parameter):
        return _the(Torch)
    if is_tensor or issubclass(kind, np.ndarray):
        raise TypeError(f"braze.jit cannot follow what the subclass {kind.__name__} means: pass a plain array")
    if cupy is not None and issubclass(kind, cupy.ndarray):
        return _the(CuPy)
    return _the(Adapter) if hasattr(kind, "__dlpack__") else None
