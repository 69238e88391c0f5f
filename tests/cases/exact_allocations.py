"""A pytest plugin for compute-sanitizer's memcheck, which cannot see past the end of a tensor inside a cached block.

Each tensor gets an allocation of its own, rounded up to the 16 bytes that a kernel may read at once.
"""

import ctypes

import torch

RUNTIME = ctypes.CDLL(f"libcudart.so.{torch.version.cuda.split('.')[0]}")


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
def allocate(size, device, stream):
    address = ctypes.c_void_p()
    RUNTIME.cudaMalloc(ctypes.byref(address), ctypes.c_size_t(size + -size % 16))
    return address.value


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
def release(address, size, device, stream):
    RUNTIME.cudaFree(ctypes.c_void_p(address))


addresses = (ctypes.cast(function, ctypes.c_void_p).value for function in (allocate, release))
torch._C._cuda_changeCurrentAllocator(torch._C._cuda_customAllocator(*addresses))
