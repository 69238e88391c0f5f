#pragma once

#include "base/device.h"
#include "fuse/group.h"
#include "kernel/kernel.h"

namespace braze {

/// A scalar argument: a size, or the element of a CPU buffer at that position.
struct ScalarArgument {
  Size size;
  BufferId buffer = -1;

  bool operator==(const ScalarArgument&) const = default;
};

inline constexpr BufferId kCounters = -1;
/// In place of a scalar's buffer: the plan says whether another of its kernels comes next.
inline constexpr BufferId kIsFollowed = -2;

/// In place of a scalar's buffer: its size holds the bits of a float.
inline constexpr BufferId kFloatBits = -3;

struct Launch {
  Kernel kernel;
  Size blocks;
  std::int64_t blocks_per_task = 1;  // on a CPU, the fewest that are worth a thread
  std::vector<BufferId> buffers;     // for each memory that is not shared
  std::vector<ScalarArgument> scalars;
  Shape counters;  // how many, for each `kCounters` among the buffers
  std::string description;
};

/// The launches that run a group. Their scratch memory is appended to `buffers`.
std::vector<Launch> schedule(const Group& group, std::vector<Buffer>& buffers, const Device& device, Facts& facts);

/// Microseconds, from bytes and launches; infinite if the group is too large for one kernel.
double estimate_time(const Group& group, const Device& device, Facts& facts);

}  // namespace braze
