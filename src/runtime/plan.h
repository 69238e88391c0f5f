#pragma once

#include <functional>
#include <variant>

#include "braze/host.h"
#include "braze/size.h"

namespace braze {

/// One launch. `arguments[0]` is free for the kernel's own use; pointers and then scalars follow.
struct LaunchRequest {
  Host& host;
  std::int64_t blocks, blocks_per_task;
  std::span<std::uint64_t> arguments;
  /// The memory behind pointer `i`, from the tensor's first element.
  const std::function<std::span<std::byte>(int i)>& memory;
};

class Launchable {
 public:
  Launchable() = default;
  Launchable(const Launchable&) = delete;
  Launchable& operator=(const Launchable&) = delete;
  virtual ~Launchable() = default;

  /// Returns the fault that stopped the kernel, or 0.
  virtual int launch(const LaunchRequest& request) const = 0;
};

/// A flat list of steps over numbered slots, of which the first hold the inputs.
/// Every size is a position in `sizes`, which is evaluated once for each set of input sizes.
struct Plan {
  static constexpr int kCounterSlot = -1;

  struct Range {
    int first = 0, length = 0;
  };
  /// Its shape, its strides and its offset follow each other from `first` on.
  struct View {
    int slot = 0;
    DType dtype = DType::f32;
    Place place;
    int first = 0, rank = 0;
    bool is_whole = true;
  };
  struct Scalar {
    int size;
    int slot;  // if not negative, the scalar is this tensor's first element
  };

  struct Allocate {
    int slot;
  };
  struct Free {
    int slot;
  };
  struct Draw {
    int slot;  // gets a seed
  };
  struct Run {
    std::shared_ptr<const Launchable> kernel;
    std::string name;
    Place place;
    bool rounds_pointers;  // down to 16 bytes: a GPU kernel adds the rest back
    int blocks;
    Range counters;  // how many, for each `kCounterSlot` among the slots
    std::int64_t blocks_per_task;
    std::vector<int> slots;
    std::vector<Scalar> scalars;
  };
  struct Call {
    int function;
    std::vector<View> operands;
    Range integers;
    std::vector<int> results;
  };

  using Step = std::variant<Allocate, Free, Draw, Run, Call>;

  Shape sizes;
  std::vector<View> slots;
  std::vector<Step> steps;
  std::vector<View> outputs;
  Range integer_outputs;
};

/// The slots that get their buffers in this step.
inline std::span<const int> births(const Plan::Step& step) {
  if (const auto* request = std::get_if<Plan::Allocate>(&step)) return {&request->slot, 1};
  const auto* call = std::get_if<Plan::Call>(&step);
  return call != nullptr ? std::span(call->results) : std::span<const int>();
}

/// A plan, with the values of its sizes for one set of inputs.
struct SizedPlan {
  const Plan& plan;
  std::vector<std::int64_t> sizes;

  Integers range(Plan::Range range) const { return Integers(sizes).subspan(range.first, range.length); }
  Layout layout(const Plan::View& view) const {
    return {view.dtype, view.place, range({view.first, view.rank}), range({view.first + view.rank, view.rank})};
  }
  Layout layout(int slot) const { return layout(plan.slots[slot]); }
  std::int64_t bytes(int slot) const { return span_bytes(layout(slot)); }
};

}  // namespace braze
