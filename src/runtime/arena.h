#pragma once

#include <optional>

#include "runtime/plan.h"

namespace braze {

/// One allocation for the intermediates that only kernels see. Those that never exist together share a place.
class Arena {
 public:
  explicit Arena(const SizedPlan& sized);

  std::optional<std::int64_t> offset(int slot) const { return offsets_.empty() ? std::nullopt : offsets_[slot]; }
  std::int64_t bytes() const { return bytes_; }
  /// On a CPU the memory is the thread's, and stays mapped for its next run.
  Tensor allocate(Host& host) const;

 private:
  std::vector<std::optional<std::int64_t>> offsets_;
  std::int64_t bytes_ = 0;
  Place place_;
};

Tensor allocate_bytes(Host& host, Place place, std::int64_t size);

/// Faulting in a large fresh tensor a small page at a time costs more than the kernel that fills it.
void ask_for_huge_pages(void* data, std::int64_t size);

}  // namespace braze
