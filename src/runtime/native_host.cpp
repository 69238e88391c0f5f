#include "braze/native_host.h"

#include <tbb/parallel_for.h>

#include <boost/smart_ptr/intrusive_ptr.hpp>
#include <boost/smart_ptr/intrusive_ref_counter.hpp>

#include "base/errors.h"
#include "runtime/cuda.h"
#include "runtime/spare_blocks.h"

namespace braze {
namespace {

/// Below this, aligning to a cache line costs more in the allocator than it saves in the kernel.
constexpr std::int64_t kLeastAlignedBytes = 1024;

/// What a tensor's handle points to.
struct Record : boost::intrusive_ref_counter<Record> {
  explicit Record(Array described) : array(std::move(described)) {}
  Array array;
};

Record* record_of(const Tensor& tensor) { return static_cast<Record*>(tensor.handle.get()); }

Tensor refer_to(boost::intrusive_ptr<Record> record) {
  void* data = record->array.memory.data;
  return {{record.detach(), [](void* handle) { intrusive_ptr_release(static_cast<Record*>(handle)); }}, data};
}

Tensor describe(Allocation memory, const Layout& layout) {
  return refer_to(new Record({std::move(memory),
                              layout.dtype,
                              layout.place,
                              {layout.shape.begin(), layout.shape.end()},
                              {layout.strides.begin(), layout.strides.end()}}));
}

}  // namespace

Allocation NativeHost::reserve(const Layout& layout) {
  const std::int64_t size = std::max<std::int64_t>(span_bytes(layout), 1);
  const auto owned = [](void* data, auto release) { return Allocation{{data, release}, data}; };
  if (const int gpu = layout.place.gpu; layout.place.is_gpu()) {
    return owned(cuda::allocate(gpu, stream(gpu), size),
                 [gpu, on = stream(gpu)](void* data) { cuda::release(gpu, on, data); });
  }
  if (size < kLeastAlignedBytes) return owned(operator new(size), [](void* data) { operator delete(data); });
  return owned(take_block(size), [size](void* data) { give_back_block(data, size); });
}

Tensor NativeHost::allocate(const Layout& layout) { return describe(reserve(layout), layout); }

Tensor NativeHost::view(const Tensor& base, const Layout& layout, std::int64_t offset) {
  // A tensor without a handle is memory that the caller owns.
  return describe({base.handle ? record_of(base)->array.memory.owner : nullptr,
                   static_cast<std::byte*>(base.data) + offset * bytes(layout.dtype)},
                  layout);
}

Tensor NativeHost::share(const Tensor& tensor) {
  return tensor.handle ? refer_to(record_of(tensor)) : Tensor{{nullptr, nullptr}, tensor.data};
}

Array NativeHost::to_array(Tensor tensor) {
  Record* record = record_of(tensor);
  if (record == nullptr) refuse("the tensor is the caller's own memory, whose layout the host does not know");
  return record->use_count() == 1 ? std::move(record->array) : Array(record->array);
}

void NativeHost::parallel_for(std::int64_t count, std::int64_t grain, Task task, void* context) {
  tbb::parallel_for(tbb::blocked_range<std::int64_t>(0, count, 2 * grain),
                    [&](const auto& range) { task(range.begin(), range.end(), context); });
}

std::vector<Tensor> NativeHost::call(int function, std::span<const Tensor* const> /*operands*/, Integers /*integers*/,
                                     std::span<const Layout> /*expected*/) {
  refuse("library call {}: this host has no libraries", function);
}

void NativeHost::synchronize(int gpu) { cuda::synchronize(gpu, stream(gpu)); }

}  // namespace braze
