#pragma once

#include "braze/host.h"

namespace braze {

/// A block of memory, and whatever keeps it alive.
struct Allocation {
  std::shared_ptr<void> owner;
  void* data = nullptr;
};

/// A tensor that shares the ownership of its memory. Strides count elements.
struct Array {
  Allocation memory;
  DType dtype = DType::f32;
  Place place;
  std::vector<std::int64_t> shape, strides;

  Layout layout() const { return {dtype, place, shape, strides}; }
  template <typename Element>
  Element* data() const {
    return static_cast<Element*>(memory.data);
  }
};

/// braze's own host, for programs without library calls. CPU kernels run on oneTBB's threads.
class NativeHost : public Host {
 public:
  /// GPU work goes on `stream`, a `cudaStream_t`. GPU memory is freed on it too, so it must outlive the results.
  explicit NativeHost(void* stream = nullptr) : stream_(stream) {}

  Tensor allocate(const Layout& layout) override;
  Tensor view(const Tensor& base, const Layout& layout, std::int64_t offset) override;
  Tensor share(const Tensor& tensor) override;
  void* stream(int /*gpu*/) override { return stream_; }
  void parallel_for(std::int64_t count, std::int64_t grain, Task task, void* context) override;
  std::vector<Tensor> call(int function, std::span<const Tensor* const> operands, Integers integers,
                           std::span<const Layout> expected) override;

  /// Waits for the work on the stream.
  void synchronize(int gpu);
  /// The array behind a tensor that a NativeHost allocated, or made as a view.
  static Array to_array(Tensor tensor);

 protected:
  /// Override this to draw on another allocator. The rules are those of `Host::allocate`.
  virtual Allocation reserve(const Layout& layout);

 private:
  void* stream_;
};

}  // namespace braze
