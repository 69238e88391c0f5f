#pragma once

#include <optional>

#include "runtime/plan.h"

namespace braze {

/// Memory that a plan's first run asks a GPU's allocator to get in one piece, before one of its steps.
///
/// A convolutional network saves ever smaller tensors, and its backward pass frees those first and then needs ever
/// larger ones. A caching allocator can join what is freed only if it got that in one piece.
struct Reservation {
  int step;
  std::int64_t bytes;
};

/// Nothing unless the plan's last results are small beside its largest, and yet add up to several of it.
std::optional<Reservation> plan_reservation(const SizedPlan& sized, Place gpu);

}  // namespace braze
