#include "braze/native_host.h"

#include <tbb/parallel_for.h>

#include "base/errors.h"
#include "runtime/cuda.h"

namespace braze {
namespace {

using Storage = std::shared_ptr<void>;

constexpr std::align_val_t kCacheLine{64};

Tensor refer_to(Storage storage, void* data) {
  return {{std::make_unique<Storage>(std::move(storage)).release(),
           [](void* handle) { std::default_delete<Storage>()(static_cast<Storage*>(handle)); }},
          data};
}

/// A tensor without a handle is memory that the caller owns.
Storage storage_of(const Tensor& tensor) {
  return tensor.handle ? *static_cast<Storage*>(tensor.handle.get()) : nullptr;
}

}  // namespace

Tensor NativeHost::allocate(const Layout& layout) {
  const std::int64_t size = std::max<std::int64_t>(span_bytes(layout), 1);
  const int gpu = layout.place.gpu;
  const Storage storage =
      layout.place.is_gpu()
          ? Storage(cuda::allocate(gpu, stream(gpu), size),
                    [gpu, on = stream(gpu)](void* data) { cuda::release(gpu, on, data); })
          : Storage(operator new(size, kCacheLine), [](void* data) { operator delete(data, kCacheLine); });
  return refer_to(storage, storage.get());
}

Tensor NativeHost::view(const Tensor& base, const Layout& layout, std::int64_t offset) {
  return refer_to(storage_of(base), static_cast<std::byte*>(base.data) + offset * bytes(layout.dtype));
}

Tensor NativeHost::share(const Tensor& tensor) { return refer_to(storage_of(tensor), tensor.data); }

void NativeHost::parallel_for(std::int64_t count, std::int64_t grain, Task task, void* context) {
  tbb::parallel_for(tbb::blocked_range<std::int64_t>(0, count, 2 * grain),
                    [&](const auto& range) { task(range.begin(), range.end(), context); });
}

std::vector<Tensor> NativeHost::call(int function, std::span<const Tensor* const> /*operands*/, Integers /*integers*/,
                                     std::span<const Layout> /*expected*/) {
  refuse("library call {}: this host has no libraries", function);
}

}  // namespace braze
