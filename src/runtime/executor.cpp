#include "runtime/executor.h"

#include <cstring>

#include "base/containers.h"
#include "base/counters.h"
#include "base/errors.h"
#include "base/integers.h"
#include "base/scalar.h"
#include "runtime/cuda.h"

namespace braze {
namespace {

/// Each range of counters starts on a 16-byte boundary, as any buffer does.
std::int64_t counter_bytes(std::int64_t how_many) {
  return divide_up(how_many * bytes(DType::i32), kGranule) * kGranule;
}

}  // namespace

Executor::Executor(const SizedPlan& sized, const Arena* arena, Host& host, std::span<Argument> inputs)
    : sized(sized), host(host), arena_(arena), slots_(sized.plan.slots.size()) {
  for (int i = 0; i < count(inputs); ++i) slots_[i] = std::move(inputs[i].tensor);
}

void Executor::perform(const Plan::Step& step) {
  std::visit([this](const auto& alternative) { perform(alternative); }, step);
}

void Executor::perform(int begin, int end) {
  for (int i = begin; i < end; ++i) perform(sized.plan.steps[i]);
}

Results Executor::finish() {
  const Integers integers = sized.range(sized.plan.integer_outputs);
  return {map(sized.plan.outputs,
              [&](const Plan::View& view) { return view.is_whole ? host.share(slots_[view.slot]) : make_view(view); }),
          {integers.begin(), integers.end()}};
}

Tensor Executor::make_view(const Plan::View& view) {
  return host.view(slots_[view.slot], sized.layout(view), sized.sizes[view.first + 2 * view.rank]);
}

void Executor::perform(const Plan::Allocate& step) {
  Tensor& tensor = slots_[step.slot];
  if (tensor.handle) return;
  if (const std::optional<std::int64_t> offset = arena_ != nullptr ? arena_->offset(step.slot) : std::nullopt) {
    if (!arena_memory_.handle) arena_memory_ = arena_->allocate(host);
    tensor.data = static_cast<std::byte*>(arena_memory_.data) + *offset;
    return;
  }
  const Layout wanted = sized.layout(step.slot);
  tensor = host.allocate(wanted);
  if (!wanted.place.is_gpu()) ask_for_huge_pages(tensor.data, span_bytes(wanted));
}

void Executor::perform(const Plan::Draw& step) { host.draw_seed(slots_[step.slot], sized.plan.slots[step.slot].place); }

void Executor::perform(const Plan::Call& step) {
  boost::container::small_vector<Tensor, 4> views(step.operands.size());
  boost::container::small_vector<const Tensor*, 4> operands;
  for (const Plan::View& view : step.operands)
    operands.push_back(view.is_whole ? &slots_[view.slot] : &(views[operands.size()] = make_view(view)));
  counters.library_calls.fetch_add(1, std::memory_order_relaxed);
  if (host.kind_of(step.function) == Host::CallKind::product) {
    const int result = step.results.at(0);
    perform(Plan::Allocate{result});
    host.call_into(step.function, {operands.data(), operands.size()}, slots_[result]);
    return;
  }
  boost::container::small_vector<Layout, 4> expected;
  for (const int slot : step.results) expected.push_back(sized.layout(slot));
  std::vector<Tensor> results = host.call(step.function, {operands.data(), operands.size()}, sized.range(step.integers),
                                          {expected.data(), expected.size()});
  for (int i = 0; i < count(step.results); ++i) slots_[step.results[i]] = std::move(results.at(i));
}

/// They belong to this launch alone.
std::byte* Executor::zeroed_counters(Place place, std::int64_t size, Tensor& owner) {
  void* const stream = place.is_gpu() ? host.stream(place.gpu) : nullptr;
  if (void* resident =
          place.is_gpu() ? cuda::stream_counters(place.gpu, replay_stream.value_or(stream), size) : nullptr)
    return static_cast<std::byte*>(resident);
  owner = allocate_bytes(host, place, size);
  if (place.is_gpu()) cuda::zero(place.gpu, stream, owner.data, size);
  else std::memset(owner.data, 0, size);
  return static_cast<std::byte*>(owner.data);
}

void Executor::fill_arguments(const Plan::Run& step, Arguments& arguments) const {
  auto argument = arguments.begin();
  for (const int slot : step.slots) {
    ++argument;
    if (slot == Plan::kCounterSlot || slots_[slot].data == nullptr) continue;
    const auto address = reinterpret_cast<std::uintptr_t>(slots_[slot].data);
    *argument = step.rounds_pointers ? address / kGranule * kGranule : address;
  }
  for (const auto& [size, slot] : step.scalars) {
    *++argument = slot < 0 ? sized.sizes[size] : 0;
    if (slot < 0) continue;
    const int width = bytes(sized.plan.slots[slot].dtype);
    std::memcpy(&*argument, static_cast<const std::byte*>(slots_[slot].data) + sized.sizes[size] * width, width);
  }
}

void Executor::perform(const Plan::Run& step) {
  arguments_.assign(1 + step.slots.size() + step.scalars.size(), 0);
  fill_arguments(step, arguments_);
  const Integers wanted = sized.range(step.counters);
  Tensor counter_owner;
  boost::container::small_vector<std::span<std::byte>, 1> counters_at;
  if (!wanted.empty()) {
    std::int64_t total = 0;
    for (const std::int64_t how_many : wanted) total += counter_bytes(how_many);
    std::byte* next = zeroed_counters(step.place, total, counter_owner);
    for (int i = 0; i < count(step.slots); ++i) {
      if (step.slots[i] != Plan::kCounterSlot) continue;
      arguments_[i + 1] = reinterpret_cast<std::uintptr_t>(next);
      next += counters_at.emplace_back(next, counter_bytes(wanted[counters_at.size()])).size();
    }
  }
  const auto memory = [&](int i) {
    const int slot = step.slots[i];
    if (slot == Plan::kCounterSlot) return counters_at[std::count(step.slots.begin(), step.slots.begin() + i, slot)];
    return std::span(static_cast<std::byte*>(slots_[slot].data), sized.bytes(slot));
  };
  const int fault = step.kernel->launch({host,
                                         sized.sizes[step.blocks],
                                         step.blocks_per_task,
                                         {arguments_.data(), arguments_.size()},
                                         std::cref(memory)});
  counters.kernel_launches.fetch_add(1, std::memory_order_relaxed);
  if (fault == static_cast<int>(Fault::index)) throw Error(Error::Kind::index, "index out of range in " + step.name);
  if (fault != 0)
    throw Error(Error::Kind::zero_division, "ZeroDivisionError: integer division by zero in " + step.name);
}

}  // namespace braze
