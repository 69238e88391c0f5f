#include "runtime/arena.h"

#include <sys/mman.h>

#include <array>
#include <boost/icl/interval_set.hpp>
#include <utility>

#include "base/integers.h"

namespace braze {
namespace {

constexpr std::int64_t kAlignment = 128;
/// The arena lasts for the whole run, and on a CPU beyond it. Past these sizes that costs more than it saves:
/// a GPU's host has a pool of its own, while a CPU would fault its pages in again.
constexpr std::int64_t kMostGpuBytes = 4 << 20;
constexpr std::int64_t kMostCpuBytes = 256 << 20;

struct Block {
  std::unique_ptr<void, decltype(&std::free)> memory{nullptr, std::free};
  std::int64_t size = 0;
};

/// A run takes it for a while, so a run within a library call makes its own.
std::unique_ptr<Block>& spare_block() {
  thread_local std::unique_ptr<Block> block;
  return block;
}

std::vector<bool> seen_by_the_host(const Plan& plan) {
  std::vector<bool> seen(plan.slots.size());
  for (const Plan::View& output : plan.outputs) seen[output.slot] = true;
  for (const Plan::Step& step : plan.steps) {
    if (const auto* draw = std::get_if<Plan::Draw>(&step)) seen[draw->slot] = true;
    if (const auto* call = std::get_if<Plan::Call>(&step)) {
      for (const Plan::View& operand : call->operands) seen[operand.slot] = true;
    }
  }
  return seen;
}

}  // namespace

Arena::Arena(const SizedPlan& sized) {
  using Gaps = boost::icl::interval_set<std::int64_t>;
  const Plan& plan = sized.plan;
  const std::vector<bool> is_seen = seen_by_the_host(plan);
  const auto interval = [&](int slot, std::int64_t start) {
    return Gaps::interval_type::right_open(start, start + divide_up(sized.bytes(slot), kAlignment) * kAlignment);
  };
  Gaps gaps;
  for (const Plan::Step& step : plan.steps) {
    if (const auto* release = std::get_if<Plan::Free>(&step)) {
      if (const std::optional<std::int64_t> start = offset(release->slot)) gaps += interval(release->slot, *start);
    }
    const auto* request = std::get_if<Plan::Allocate>(&step);
    if (request == nullptr || is_seen[request->slot]) continue;
    const int slot = request->slot;
    if (offsets_.empty()) {
      offsets_.resize(plan.slots.size());
      place_ = plan.slots[slot].place;
      gaps += Gaps::interval_type::right_open(0, place_.is_gpu() ? kMostGpuBytes : kMostCpuBytes);
    }
    const auto gap = std::ranges::find_if(gaps, [&](const auto& free) { return length(free) >= sized.bytes(slot); });
    if (plan.slots[slot].place != place_ || gap == gaps.end()) continue;
    const auto taken = interval(slot, gap->lower());
    offsets_[slot] = taken.lower();
    bytes_ = std::max(bytes_, taken.upper());
    gaps -= taken;
  }
}

Tensor Arena::allocate(Host& host) const {
  if (place_.is_gpu()) return allocate_bytes(host, place_, bytes_);
  std::unique_ptr<Block> block = std::move(spare_block());
  if (block == nullptr || block->size < bytes_) {
    block = std::make_unique<Block>();
    block->size = std::max<std::int64_t>(power_above(bytes_), kAlignment);
    block->memory.reset(std::aligned_alloc(kAlignment, block->size));
    if (block->memory == nullptr) throw std::bad_alloc();
    ask_for_huge_pages(block->memory.get(), block->size);
  }
  void* data = block->memory.get();
  return {{block.release(), [](void* used) { spare_block().reset(static_cast<Block*>(used)); }}, data};
}

Tensor allocate_bytes(Host& host, Place place, std::int64_t size) {
  const std::array<std::int64_t, 1> shape{size}, strides{1};
  return host.allocate({DType::u8, place, shape, strides});
}

void ask_for_huge_pages(void* data, std::int64_t size) {
  constexpr std::size_t kHugePage = 2 << 20;
  auto left = static_cast<std::size_t>(size);
  if (left >= 2 * kHugePage && std::align(kHugePage, kHugePage, data, left) != nullptr)
    madvise(data, left / kHugePage * kHugePage, MADV_HUGEPAGE);
}

}  // namespace braze
