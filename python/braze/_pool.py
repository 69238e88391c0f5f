"""The memory of recorded CUDA graphs, as a private pool of PyTorch's allocator."""

import functools
import weakref

import torch

PoolId = tuple[int, int]


def open_pool(gpu: int) -> PoolId:
    """It lasts until it is released once more than it is entered from here on."""
    pool = torch.cuda.graph_pool_handle()
    torch._C._cuda_beginAllocateCurrentThreadToPool(gpu, pool)
    torch._C._cuda_endAllocateToPool(gpu, pool)
    return pool


def leave(gpu: int, pool: PoolId) -> None:
    torch._C._cuda_endAllocateToPool(gpu, pool)
    torch._C._cuda_releasePool(gpu, pool)


workspace_pool = functools.cache(open_pool)


def make_workspace(gpu: int, stream: int) -> None:
    """PyTorch keeps cuBLAS a workspace for each stream, which graphs then point to. It may drop that at any time,
    so the memory comes from a pool that is never freed.
    """
    with torch.cuda.stream(torch.cuda.ExternalStream(stream, gpu)), torch.inference_mode():
        matrix, result = torch.empty(2, 16, 16, dtype=torch.float16, device=gpu)
        torch._C._cuda_beginAllocateCurrentThreadToPool(gpu, workspace_pool(gpu))
        try:
            torch.addmm(matrix[0], matrix, matrix, out=result)
        finally:
            leave(gpu, workspace_pool(gpu))


def make_pool(gpu: int) -> "Pool | None":
    return Pool(gpu) if torch.cuda.get_allocator_backend() == "native" else None


class Pool:
    def __init__(self, gpu: int) -> None:
        self._gpu = gpu
        self._id = open_pool(gpu)
        self._release = weakref.finalize(self, torch._C._cuda_releasePool, gpu, self._id)
        self._release.atexit = False
        self._reserved = 0

    def begin(self, library_streams: list[int]) -> bool:
        try:
            for stream in library_streams:
                make_workspace(self._gpu, stream)
        except torch.OutOfMemoryError:
            return False
        self._reserved = torch.cuda.memory_reserved(self._gpu)
        torch._C._cuda_beginAllocateCurrentThreadToPool(self._gpu, self._id)
        if self._gets_allocations():
            return True
        leave(self._gpu, self._id)
        return False

    def _gets_allocations(self) -> bool:
        """Caching may be off, or a pool of the user's may come first."""
        try:
            address = torch.empty(1, device=self._gpu).data_ptr()
        except torch.OutOfMemoryError:
            return False
        return any(0 <= address - s["address"] < s["total_size"] for s in torch.cuda.memory_snapshot(self._id))

    def end(self) -> int:
        """Returns how many bytes the pool has grown by."""
        leave(self._gpu, self._id)
        return max(torch.cuda.memory_reserved(self._gpu) - self._reserved, 0)

    def evict(self) -> None:
        self._release()
        torch.cuda.empty_cache()  # no other allocation could reuse a released pool's blocks
