// PyTorch's stable C functions, found in the running process: braze does not link libtorch.
#pragma once

#include <array>

#include "bindings.h"

namespace braze::python {

/// PyTorch's AtenTensorHandle.
using Aten = void*;

/// A function of the C shim. It returns 0 on success.
template <typename... Args>
using Shim = int (*)(Args...);

struct TorchAbi {
  Shim<Aten, void**> data;
  Shim<Aten, std::int64_t*> rank;
  Shim<Aten, std::int64_t**> sizes, strides;
  Shim<Aten, std::int32_t*> dtype, device_type, device_index;
  Shim<std::int64_t, const std::int64_t*, const std::int64_t*, std::int32_t, std::int32_t, std::int32_t, Aten*>
      empty_strided;
  Shim<Aten, std::int64_t, const std::int64_t*, const std::int64_t*, std::int64_t, Aten*> reinterpret;
  Shim<Aten> release;
  Shim<std::int32_t, void**> cuda_stream;  // null in a build without CUDA, as are the next two and the second `randint`
  Shim<void*, std::int32_t, void**> enter_stream;
  Shim<void*> leave_stream;
  std::array<Shim<Aten, std::int64_t, std::int64_t, const std::int64_t*, std::int64_t>, 2> randint;
  Shim<std::int64_t, std::int64_t, std::int64_t, Host::Task, void*> parallel_for;
  void* library;
  PyObject* (*wrap)(Aten);

  PyTypeObject* tensor_type;
  std::array<std::int32_t, kDTypeCount> dtype_codes;
  std::int32_t cpu, cuda;

  /// Borrowed from a `torch.Tensor`, in which it sits right after the object's header.
  static Aten borrow(PyObject* tensor) { return tensor + 1; }
  /// Its spans live as long as the tensor keeps its shape.
  Layout layout(Aten tensor) const;
  /// Null if it fails. The shim's errors carry no message, so only Python can raise the real one.
  Aten allocate(const Layout& layout) const;
  void* current_stream(int gpu) const;
  void run_in_parallel(std::int64_t count, std::int64_t grain, Host::Task task, void* context) const;
};

/// Loaded, and tested against a real tensor, on first use.
const TorchAbi& torch_abi();

inline void release_aten(Aten tensor) { torch_abi().release(tensor); }

}  // namespace braze::python
