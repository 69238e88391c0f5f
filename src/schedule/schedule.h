#pragma once

#include "base/device.h"
#include "fuse/group.h"
#include "kernel/kernel.h"

namespace braze {

struct ScalarArgument {
  enum class Kind : std::uint8_t {
    size,
    float_bits,   // which `size` holds
    element,      // of the CPU's `buffer`, at the position `size`
    is_followed,  // the plan says whether another of its kernels comes next
  };

  Size size{};
  Kind kind = Kind::size;
  BufferId buffer = -1;

  bool operator==(const ScalarArgument&) const = default;
};

/// In place of a launch's buffer.
inline constexpr BufferId kCounters = -1;

struct Launch {
  Kernel kernel;
  Size blocks;
  std::int64_t blocks_per_task = 1;  // on a CPU, the fewest that are worth a thread
  std::vector<BufferId> buffers;     // for each memory that is not shared
  std::vector<ScalarArgument> scalars;
  Shape counters;  // how many, for each `kCounters` among the buffers
  std::string description;

  /// The buffers behind the memories whose use `wanted` accepts.
  std::vector<BufferId> buffers_where(const std::function<bool(Memory::Use)>& wanted) const;
};

/// The launches that run a group. Their scratch memory is appended to `buffers`.
std::vector<Launch> schedule(const Group& group, std::vector<Buffer>& buffers, const Device& device, Facts& facts);

/// Microseconds, from bytes and launches; infinite if the group is too large for one kernel.
double estimate_time(const Group& group, const Device& device, Facts& facts);

}  // namespace braze
