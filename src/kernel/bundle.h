#pragma once

#include "kernel/kernel.h"

namespace braze {

/// Launches of one kernel on equal grids, and where the bundle keeps their arguments.
struct BundlePart {
  const Kernel* kernel;
  int instances;
  /// For each of the kernel's scalars, the bundle's. One that differs has a run of them, one for each instance.
  struct Scalar {
    int position;
    bool differs;
  };
  std::vector<Scalar> scalars;
  int blocks;  // the bundle's int64 scalar that holds the blocks of one instance
};

/// One kernel whose grid is the grids of all the instances, end to end. Its memories are those of each part
/// in turn, with a run for the instances in place of each that is not shared.
Kernel bundle(const std::vector<BundlePart>& parts, std::vector<DType> scalars, const Device& device);

}  // namespace braze
