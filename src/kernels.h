// Kernels become launchables, each only once in a process.
#pragma once

#include "braze/program.h"
#include "kernel/kernel.h"
#include "runtime/plan.h"

namespace braze {

/// What a place is scheduled for.
Device device_at(Place place, const Options& options);

struct PlacedKernel {
  const Kernel* kernel;
  Place place;
};

/// Compiles those that are new, in parallel.
std::vector<std::shared_ptr<const Launchable>> make_launchables(const std::vector<PlacedKernel>& kernels,
                                                                const Options& options);

}  // namespace braze
