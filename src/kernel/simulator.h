#pragma once

#include <span>

#include "kernel/kernel.h"

namespace braze {

/// The bytes of a buffer from the 16-byte boundary below it, and the elements between that and its start.
struct SimulatedBuffer {
  std::span<std::byte> storage;
  std::int64_t first = 0;
};

/// Runs a GPU kernel a warp at a time, with its blocks in shuffled order. Returns the fault of a trap, or 0.
/// Throws an InternalError on an access that is out of bounds or misaligned, a read of unwritten memory,
/// a race, or a barrier that not all threads reach.
int simulate(const Kernel& kernel, std::int64_t blocks, std::span<const SimulatedBuffer> buffers,
             std::span<const std::uint64_t> scalars);

}  // namespace braze
