#include "runtime/reservation.h"

#include "base/containers.h"

namespace braze {
namespace {

/// In units of the largest result: what a backward pass has in hand at once, and what its gradients cut up.
/// More would save little, and one tensor that lives on keeps the whole piece from going back to the device.
constexpr int kRoom = 6;
/// Allocators put smaller tensors into shared pieces by themselves.
constexpr std::int64_t kLeastLargestBytes = 16 << 20;

}  // namespace

std::optional<Reservation> plan_reservation(const SizedPlan& sized, Place gpu) {
  const Plan& plan = sized.plan;
  std::vector<std::int64_t> result_bytes(plan.slots.size());
  for (const Plan::View& output : plan.outputs) {
    if (output.place == gpu && output.dtype != DType::opaque) result_bytes[output.slot] = sized.bytes(output.slot);
  }
  std::int64_t largest = 0;
  for (const Plan::Step& step : plan.steps) {
    for (const int slot : births(step)) largest = std::max(largest, result_bytes[slot]);
  }
  std::int64_t total = 0;
  for (int i = count(plan.steps) - 1; i >= 0 && largest >= kLeastLargestBytes; --i) {
    for (const int slot : births(plan.steps[i])) {
      if (2 * result_bytes[slot] > largest) return std::nullopt;
      total += result_bytes[slot];
    }
    if (total >= kRoom * largest) return Reservation{i, total};
  }
  return std::nullopt;
}

}  // namespace braze
