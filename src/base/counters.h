#pragma once

#include <atomic>
#include <cstdint>

namespace braze {

struct Counters {
  std::atomic<std::int64_t> plans_compiled, kernels_compiled, kernels_read_from_disk, kernels_reused, kernel_launches,
      library_calls, graphs_recorded, graph_replays, graph_evictions, graph_failures, compile_microseconds;
};

inline Counters counters;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

}  // namespace braze
