#pragma once

#include <functional>

#include "runtime/cuda.h"

namespace braze {

/// Finds out, from a plan's first few runs and without waiting for them, whether the host can keep ahead of the GPU.
/// Only one thread at a time may use it.
class Pace {
 public:
  struct Lap {
    cuda::Stopwatch on_gpu;
    double host_microseconds;
  };

  static Lap time(int gpu, void* stream, const std::function<void()>& run);
  bool wants_laps() const;
  void add(Lap lap);
  /// Nothing until the GPU has finished the laps.
  std::optional<bool> is_host_slow() const;

 private:
  std::vector<Lap> laps_;
};

}  // namespace braze
