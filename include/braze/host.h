#pragma once

#include <memory>
#include <span>
#include <vector>

#include "braze/dtype.h"

namespace braze {

using Integers = std::span<const std::int64_t>;

/// Strides count elements.
struct Layout {
  DType dtype;
  Place place;
  Integers shape, strides;
};

/// One reference to a tensor of the host's.
struct Tensor {
  using Handle = std::unique_ptr<void, void (*)(void*)>;

  Handle handle{nullptr, nullptr};
  void* data = nullptr;
};

struct Argument {
  Tensor tensor;
  Layout layout;
};

/// What a program needs from the framework that runs it: memory, a stream, threads and library calls.
class Host {
 public:
  using Task = void (*)(std::int64_t begin, std::int64_t end, void* context);

  Host() = default;
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  virtual ~Host() = default;

  /// Aligned to 16 bytes. On a GPU, memory that is released may be used again by later work on the stream.
  virtual Tensor allocate(const Layout& layout) = 0;
  /// A view of the same memory that starts `offset` elements further on.
  virtual Tensor view(const Tensor& base, const Layout& layout, std::int64_t offset) = 0;
  /// Another reference to the same tensor.
  virtual Tensor share(const Tensor& tensor) = 0;
  virtual void* stream(int gpu) = 0;
  /// Runs `task` over [0, count), in ranges of at least `grain`.
  virtual void parallel_for(std::int64_t count, std::int64_t grain, Task task, void* context) = 0;
  /// Runs a library call. Its results must have the `expected` layouts, and be aligned to 16 bytes.
  virtual std::vector<Tensor> call(int function, std::span<const Tensor* const> operands, Integers integers,
                                   std::span<const Layout> expected) = 0;
  /// Fills one int64 from the generator of that place. By default the host has none.
  virtual void draw_seed(const Tensor& target, Place place);
};

/// The bytes from a tensor's first element to the end of its last; 0 if it is empty.
std::int64_t span_bytes(const Layout& layout);

}  // namespace braze
