#include "runtime/timing.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>

#include "runtime/cuda.h"

namespace braze {
namespace {

constexpr int kSamples = 3;
/// Launches that are timed together on a GPU, so that the events' own microseconds hardly count.
constexpr int kQueuedLaunches = 8;

}  // namespace

double time_launch(Host& host, Place place, const std::function<void()>& launch, bool can_repeat) {
  const auto sample = [&] {
    if (place.is_gpu()) {
      const int launches = can_repeat ? kQueuedLaunches : 1;
      const auto queue = [&] {
        for (int i = 0; i < launches; ++i) launch();
      };
      return cuda::microseconds_of(place.gpu, host.stream(place.gpu), queue) / launches;
    }
    const auto began = std::chrono::steady_clock::now();
    launch();
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - began).count();
  };
  double least = sample();
  for (int i = 1; i < kSamples && can_repeat; ++i) least = std::min(least, sample());
  return least;
}

double copy_speed(Host& host, Place place) {
  if (place.is_gpu()) return cuda::device(place.gpu).bytes_per_us;
  // Not a static's initializer: the host may let other threads in while it waits for its own.
  static std::atomic<double> speed;
  if (speed > 0) return speed;
  static constexpr std::int64_t kPiece = 1 << 20;
  static constexpr std::int64_t kPieces = 128;  // beyond most caches
  std::vector<std::byte> memory(2 * kPieces * kPiece, std::byte{1});
  const Host::Task copy = [](std::int64_t begin, std::int64_t end, void* data) {
    auto* source = static_cast<std::byte*>(data) + begin * kPiece;
    std::memcpy(source + kPieces * kPiece, source, (end - begin) * kPiece);
  };
  return speed = static_cast<double>(memory.size()) /
                 time_launch(host, place, [&] { host.parallel_for(kPieces, 1, copy, memory.data()); }, true);
}

}  // namespace braze
