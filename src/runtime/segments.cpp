#include "runtime/segments.h"

#include <limits>
#include <numeric>
#include <set>

#include "base/containers.h"
#include "runtime/cuda.h"

namespace braze {
namespace {

/// Launching a graph costs the host about as much as three kernels.
constexpr int kLeastSteps = 4;
/// A step that moves more, apart from its weights, takes longer on the GPU than on the host.
constexpr std::int64_t kMostStepBytes = 16 << 20;
/// A replay may need more memory than a plain run: a share of the plan's inputs and outputs, within these bounds.
constexpr std::int64_t kLeastExtraBytes = 96 << 20;
constexpr std::int64_t kMostExtraBytes = 256 << 20;
constexpr int kExtraShare = 10;
/// Copying this much takes the GPU about as long as a launch does.
constexpr std::int64_t kMostCopiedBytes = 4 << 20;

/// What a slow host spends on an average step, with its framework's work between the runs.
constexpr double kHostStepMicroseconds = 32;
/// Fewer long steps than this cannot cost the host much.
constexpr int kLeastLongSteps = 32;
/// Multiplications that a GPU does in the time that it moves a byte.
constexpr double kMultiplicationsPerByte = 128;

std::vector<int> slots_of(const Plan::Step& step) {
  std::vector<int> slots;
  if (const auto* run = std::get_if<Plan::Run>(&step)) {
    std::ranges::remove_copy(run->slots, std::back_inserter(slots), Plan::kCounterSlot);
  } else if (const auto* call = std::get_if<Plan::Call>(&step)) {
    slots = call->results;
    for (const Plan::View& operand : call->operands) slots.push_back(operand.slot);
  }
  return slots;
}

/// Whether the GPU is done with an average step sooner than a slow host is.
bool outruns_host(const SizedPlan& sized, const Device& device, const Host& host) {
  double spare_bytes = 0;
  for (const Plan::Step& step : sized.plan.steps) {
    double work = 0;
    for (const int slot : slots_of(step)) work += static_cast<double>(sized.bytes(slot));
    const auto* call = std::get_if<Plan::Call>(&step);
    if (call != nullptr && host.kind_of(call->function) == Host::CallKind::product) {
      const Integers left = sized.layout(call->operands.at(call->operands.size() - 2)).shape;
      const auto columns = static_cast<double>(sized.layout(call->results.at(0)).shape.back());
      work = std::max(
          work, std::reduce(left.begin(), left.end(), columns, std::multiplies<double>()) / kMultiplicationsPerByte);
    }
    if (call != nullptr || std::holds_alternative<Plan::Run>(step))
      spare_bytes += kHostStepMicroseconds * device.bytes_per_us - work;
  }
  return spare_bytes > 0;
}

int launches_in(const std::vector<Segment>& segments) {
  int launches = 0;
  for (const Segment& segment : segments) launches += segment.kernels + segment.calls;
  return launches;
}

class Cutter {
 public:
  Cutter(const SizedPlan& sized, Place gpu, const Host& host, const std::vector<bool>& moves, bool with_long_steps)
      : sized_(sized),
        steps_(sized.plan.steps),
        host_(host),
        gpu_(gpu),
        born_(sized.plan.slots.size(), -1),
        dies_(sized.plan.slots.size(), kNever) {
    for (int i = 0; i < count(steps_); ++i) {
      for (const int slot : births(steps_[i])) born_[slot] = i;
      if (const auto* release = std::get_if<Plan::Free>(&steps_[i])) dies_[release->slot] = i;
      is_outside_.push_back(!can_record(steps_[i], moves) || (!with_long_steps && is_long(steps_[i])));
    }
    std::int64_t outer_bytes = 0;
    for (int slot = 0; slot < count(born_); ++slot)
      outer_bytes += born_[slot] < 0 || dies_[slot] == kNever ? sized.bytes(slot) : 0;
    most_extra_ = std::clamp(outer_bytes / kExtraShare, kLeastExtraBytes, kMostExtraBytes);
  }

  std::vector<Segment> cut() {
    std::vector<Segment> segments = stretches();
    while (exclude_escaping_results(segments)) segments = stretches();
    for (Segment& segment : segments) list_buffers(segment);
    return segments;
  }

 private:
  static constexpr int kNever = std::numeric_limits<int>::max();

  bool library_allocates(int step) const {
    const auto* call = std::get_if<Plan::Call>(&steps_[step]);
    return call != nullptr && host_.kind_of(call->function) != Host::CallKind::product;
  }

  bool is_long(const Plan::Step& step) const {
    std::int64_t bytes = 0;
    for (const int slot : slots_of(step)) bytes += born_[slot] >= 0 ? sized_.bytes(slot) : 0;
    return bytes > kMostStepBytes;
  }

  bool is_known(const Plan::View& view) const { return view.dtype != DType::opaque && view.place == gpu_; }

  bool can_record(const Plan::Step& step, const std::vector<bool>& moves) const {
    if (std::holds_alternative<Plan::Draw>(step)) return false;
    if (const auto* run = std::get_if<Plan::Run>(&step)) return run->place == gpu_;
    const auto* call = std::get_if<Plan::Call>(&step);
    if (call == nullptr) return true;
    return host_.kind_of(call->function) != Host::CallKind::unknown &&
           std::ranges::all_of(call->operands, [&](const Plan::View& view) { return is_known(view); }) &&
           std::ranges::none_of(slots_of(step), [&](int slot) { return moves[slot]; });
  }

  /// Each runs from the allocations of its first step to the releases of its last.
  std::vector<Segment> stretches() const {
    std::vector<Segment> found{{0, 0}};
    // Outputs are allocated before the graph runs, and others' buffers released after it, so these cannot take turns.
    std::int64_t outputs = 0;
    std::int64_t released = 0;
    std::int64_t live = 0;
    for (int i = 0; i < count(steps_); ++i) {
      Segment& open = found.back();
      if (const auto* release = std::get_if<Plan::Free>(&steps_[i])) {
        if (open.begin == i) ++open.begin;  // it need not wait for the graph
        else if (born_[release->slot] >= open.begin) live -= sized_.bytes(release->slot);
        else released += sized_.bytes(release->slot);
        open.end = i + 1;
        continue;
      }
      for (const int slot : births(steps_[i])) (dies_[slot] == kNever ? outputs : live) += sized_.bytes(slot);
      if (std::holds_alternative<Plan::Allocate>(steps_[i])) continue;
      if (is_outside_[i] || live + std::min(outputs, released) > most_extra_) {
        found.push_back({i + 1, i + 1});
        live = outputs = released = 0;
        continue;
      }
      ++(std::holds_alternative<Plan::Run>(steps_[i]) ? open.kernels : open.calls);
      open.end = i + 1;
    }
    std::erase_if(found, [](const Segment& segment) { return segment.kernels + segment.calls < kLeastSteps; });
    return found;
  }

  /// What a library allocates during a recording lies in the graph's own memory, so only a copy can be handed out.
  bool exclude_escaping_results(const std::vector<Segment>& segments) {
    bool excluded = false;
    for (const Segment& segment : segments) {
      for (int i = segment.begin; i < segment.end; ++i) {
        const auto is_stuck = [&](int slot) {
          return dies_[slot] >= segment.end &&
                 (!is_known(sized_.plan.slots[slot]) || sized_.bytes(slot) > kMostCopiedBytes);
        };
        if (library_allocates(i) && std::ranges::any_of(births(steps_[i]), is_stuck)) is_outside_[i] = excluded = true;
      }
    }
    return excluded;
  }

  void list_buffers(Segment& segment) const {
    std::set<int> baked, patched;
    for (int i = segment.begin; i < segment.end; ++i) {
      for (const int slot : births(steps_[i])) {
        if (dies_[slot] >= segment.end) (library_allocates(i) ? segment.copied : segment.results).push_back(slot);
      }
      for (const int slot : slots_of(steps_[i])) {
        if (born_[slot] < segment.begin || (dies_[slot] >= segment.end && !library_allocates(born_[slot])))
          (std::holds_alternative<Plan::Call>(steps_[i]) ? baked : patched).insert(slot);
      }
      const auto* release = std::get_if<Plan::Free>(&steps_[i]);
      if (release != nullptr && born_[release->slot] < segment.begin) segment.released.push_back(release->slot);
    }
    segment.baked.assign(baked.begin(), baked.end());
    std::ranges::set_difference(patched, baked, std::back_inserter(segment.patched));
  }

  const SizedPlan& sized_;
  const std::vector<Plan::Step>& steps_;
  const Host& host_;
  const Place gpu_;
  std::vector<int> born_, dies_;  // the steps that allocate and release each slot
  std::vector<bool> is_outside_;
  std::int64_t most_extra_;
};

}  // namespace

std::vector<Segment> cut_into_segments(const SizedPlan& sized, Place gpu, const Host& host,
                                       const std::vector<bool>& moves) {
  std::vector<Segment> of_short_steps = Cutter(sized, gpu, host, moves, false).cut();
  if (!outruns_host(sized, cuda::device(gpu.gpu), host)) return of_short_steps;
  const std::vector<Segment> of_all = Cutter(sized, gpu, host, moves, true).cut();
  return launches_in(of_all) >= launches_in(of_short_steps) + kLeastLongSteps ? of_all : of_short_steps;
}

}  // namespace braze
