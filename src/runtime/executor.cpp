#include "runtime/executor.h"

#include <sys/mman.h>

#include <boost/container/small_vector.hpp>
#include <cstring>

#include "base/containers.h"
#include "base/counters.h"
#include "base/device.h"
#include "base/errors.h"
#include "base/scalar.h"
#include "runtime/cuda.h"

namespace braze {
namespace {

/// Faulting in a large fresh tensor a small page at a time costs more than the kernel that fills it.
void ask_for_huge_pages(void* data, std::int64_t size) {
  constexpr std::size_t kHugePage = 2 << 20;
  auto left = static_cast<std::size_t>(size);
  if (left >= 2 * kHugePage && std::align(kHugePage, kHugePage, data, left) != nullptr)
    madvise(data, left / kHugePage * kHugePage, MADV_HUGEPAGE);
}

class Executor {
 public:
  Executor(const Plan& plan, Integers sizes, Host& host)
      : plan_(plan), sizes_(sizes), host_(host), slots_(plan.slots.size()) {}

  Results run(std::span<Argument> inputs, const AroundLaunch& around) {
    for (int i = 0; i < count(inputs); ++i) slots_[i] = std::move(inputs[i].tensor);
    for (const auto& step : plan_.steps) {
      if (const auto* launch = std::get_if<Plan::Run>(&step); launch != nullptr && around)
        around(launch->place, [&] { perform(*launch); });
      else std::visit([this](const auto& alternative) { perform(alternative); }, step);
    }
    const Integers integers = range(plan_.integer_outputs);
    return {
        map(plan_.outputs,
            [&](const Plan::View& view) { return view.is_whole ? host_.share(slots_[view.slot]) : make_view(view); }),
        {integers.begin(), integers.end()}};
  }

 private:
  Integers range(Plan::Range range) const { return sizes_.subspan(range.first, range.length); }
  Layout layout(const Plan::View& view) const {
    return {view.dtype, view.place, range({view.first, view.rank}), range({view.first + view.rank, view.rank})};
  }
  Tensor make_view(const Plan::View& view) {
    return host_.view(slots_[view.slot], layout(view), sizes_[view.first + 2 * view.rank]);
  }

  void perform(const Plan::Allocate& step) {
    const Layout wanted = layout(plan_.slots[step.slot]);
    slots_[step.slot] = host_.allocate(wanted);
    if (!wanted.place.is_gpu()) ask_for_huge_pages(slots_[step.slot].data, span_bytes(wanted));
  }

  void perform(const Plan::Free& step) { slots_[step.slot] = {}; }

  void perform(const Plan::Draw& step) { host_.draw_seed(slots_[step.slot], plan_.slots[step.slot].place); }

  void perform(const Plan::Call& step) {
    boost::container::small_vector<Tensor, 4> views(step.operands.size());
    boost::container::small_vector<const Tensor*, 4> operands;
    for (const Plan::View& view : step.operands)
      operands.push_back(view.is_whole ? &slots_[view.slot] : &(views[operands.size()] = make_view(view)));
    boost::container::small_vector<Layout, 4> expected;
    for (const int slot : step.results) expected.push_back(layout(plan_.slots[slot]));
    std::vector<Tensor> results = host_.call(step.function, {operands.data(), operands.size()}, range(step.integers),
                                             {expected.data(), expected.size()});
    for (int i = 0; i < count(step.results); ++i) slots_[step.results[i]] = std::move(results.at(i));
    counters.library_calls.fetch_add(1, std::memory_order_relaxed);
  }

  /// Zeroed counters that belong to this launch alone.
  void* counters_for(const Plan::Run& step, Tensor& owner) {
    const std::array<std::int64_t, 2> shape_and_stride{sizes_[step.counters], 1};
    const Layout wanted{DType::i32, step.place, std::span(shape_and_stride).first(1),
                        std::span(shape_and_stride).last(1)};
    const int gpu = step.place.gpu;
    if (void* resident = step.place.is_gpu() ? cuda::stream_counters(gpu, host_.stream(gpu), wanted.shape[0]) : nullptr)
      return resident;
    owner = host_.allocate(wanted);
    if (step.place.is_gpu()) cuda::zero(gpu, host_.stream(gpu), owner.data, span_bytes(wanted));
    else std::memset(owner.data, 0, span_bytes(wanted));
    return owner.data;
  }

  void perform(const Plan::Run& step) {
    Tensor counter_owner;
    boost::container::small_vector<std::uint64_t, 32> arguments{0};
    for (const int slot : step.slots) {
      const auto address = reinterpret_cast<std::uintptr_t>(
          slot == Plan::kCounterSlot ? counters_for(step, counter_owner) : slots_[slot].data);
      arguments.push_back(step.rounds_pointers ? address / kGranule * kGranule : address);
    }
    for (const auto& [size, slot] : step.scalars) {
      arguments.push_back(slot < 0 ? sizes_[size] : 0);
      if (slot < 0) continue;
      const int width = bytes(plan_.slots[slot].dtype);
      std::memcpy(&arguments.back(), static_cast<const std::byte*>(slots_[slot].data) + sizes_[size] * width, width);
    }
    const auto memory = [&](int i) {
      const int slot = step.slots[i];
      if (slot == Plan::kCounterSlot)
        return std::span(static_cast<std::byte*>(counter_owner.data), sizes_[step.counters] * sizeof(std::int32_t));
      return std::span(static_cast<std::byte*>(slots_[slot].data), span_bytes(layout(plan_.slots[slot])));
    };
    const int fault = step.kernel->launch(
        {host_, sizes_[step.blocks], step.blocks_per_task, {arguments.data(), arguments.size()}, std::cref(memory)});
    counters.kernel_launches.fetch_add(1, std::memory_order_relaxed);
    if (fault == static_cast<int>(Fault::index)) throw Error(Error::Kind::index, "index out of range in " + step.name);
    if (fault != 0)
      throw Error(Error::Kind::zero_division, "ZeroDivisionError: integer division by zero in " + step.name);
  }

  const Plan& plan_;
  Integers sizes_;
  Host& host_;
  boost::container::small_vector<Tensor, 16> slots_;
};

}  // namespace

Results execute(const Plan& plan, Integers sizes, Host& host, std::span<Argument> inputs, const AroundLaunch& around) {
  return Executor(plan, sizes, host).run(inputs, around);
}

void Host::draw_seed(const Tensor& /*target*/, Place place) {
  refuse("seed: this host has no generator on {}; make the seed an input", name(place));
}

std::int64_t span_bytes(const Layout& layout) {
  std::int64_t last = 0;
  for (int axis = 0; axis < count(layout.shape); ++axis) {
    if (layout.shape[axis] == 0) return 0;
    last += (layout.shape[axis] - 1) * layout.strides[axis];
  }
  return (last + 1) * bytes(layout.dtype);
}

}  // namespace braze
