#pragma once

#include <functional>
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

/// Memory that the CUDA graphs of one stream keep for their intermediates.
class GraphPool {
 public:
  GraphPool() = default;
  GraphPool(const GraphPool&) = delete;
  GraphPool& operator=(const GraphPool&) = delete;
  virtual ~GraphPool() = default;

  /// Runs `work`, during which this thread allocates from the pool, and calls libraries on these streams.
  virtual void record(std::span<void* const> library_streams, const std::function<void()>& work) = 0;
  /// Runs `work` with this stream as the host's.
  virtual void on_stream(void* stream, const std::function<void()>& work) = 0;
  virtual std::int64_t bytes() const = 0;
  /// Gives the memory back to the device. No graph will use it again.
  virtual void evict() = 0;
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
  /// Says that tensors of so many bytes in all will follow, whose memory is best kept in one piece.
  virtual void expect(int /*gpu*/, std::int64_t /*bytes*/) {}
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
  /// A call of the last two kinds only puts work on the stream, the same each time, and keeps no operand.
  /// A product multiplies its last two operands as matrices, and can write its one result into a given tensor.
  enum class CallKind : std::uint8_t { unknown, allocates, product };
  virtual CallKind kind_of(int /*function*/) const { return CallKind::unknown; }
  virtual void call_into(int function, std::span<const Tensor* const> operands, const Tensor& result);
  /// Differs whenever a setting does that decides what library calls put on the stream.
  virtual std::int64_t library_settings() { return 0; }
  /// A host that makes pools gets its runs replayed as CUDA graphs.
  virtual bool records_graphs() const { return false; }
  virtual std::shared_ptr<GraphPool> make_pool(int /*gpu*/) { return nullptr; }
  /// Fills one int64 from the generator of that place. By default the host has none.
  virtual void draw_seed(const Tensor& target, Place place);
};

/// The bytes from a tensor's first element to the end of its last; 0 if it is empty.
std::int64_t span_bytes(const Layout& layout);

}  // namespace braze
