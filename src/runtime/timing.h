#pragma once

#include <functional>

#include "braze/host.h"

namespace braze {

/// Microseconds. If the launch may be repeated, this is the least of several times.
double time_launch(Host& host, Place place, const std::function<void()>& launch, bool can_repeat);

/// Bytes read and written in a microsecond by a large copy: measured once on a CPU, and a GPU's rated speed.
double copy_speed(Host& host, Place place);

}  // namespace braze
