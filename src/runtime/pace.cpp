#include "runtime/pace.h"

#include <chrono>

namespace braze {
namespace {

/// One slow run may have been the allocator's, or the system's.
constexpr std::size_t kLaps = 2;
/// A framework's own work between two runs costs the host about as much as the runs do.
constexpr double kMostHostShare = 0.47;

}  // namespace

Pace::Lap Pace::time(int gpu, void* stream, const std::function<void()>& run) {
  const auto start = std::chrono::steady_clock::now();
  cuda::Stopwatch on_gpu(gpu, stream, run);
  return {std::move(on_gpu),
          std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count()};
}

bool Pace::wants_laps() const { return laps_.size() < kLaps; }

void Pace::add(Lap lap) {
  if (wants_laps()) laps_.push_back(std::move(lap));
}

std::optional<bool> Pace::is_host_slow() const {
  if (wants_laps()) return std::nullopt;
  bool is_slow = true;
  for (const Lap& lap : laps_) {
    const std::optional<double> microseconds = lap.on_gpu.microseconds();
    if (!microseconds) return std::nullopt;
    is_slow = is_slow && lap.host_microseconds > kMostHostShare * *microseconds;
  }
  return is_slow;
}

}  // namespace braze
