#pragma once

#include "fuse/steps.h"
#include "schedule/schedule.h"

namespace braze {

/// A launch, and what reports say of it.
struct KernelTask {
  Launch launch;
  Place place;
  std::vector<NodeId> nodes;
  std::vector<std::string> dropped_nan_checks;
};

using Task = std::variant<KernelTask, LibraryCall>;

std::vector<BufferId> reads(const Launch& launch);
std::vector<BufferId> writes(const Launch& launch);

/// Moves each GPU kernel into an earlier launch that it does not depend on, if both are short or have
/// the same schedule. An optimizer's step over hundreds of tensors becomes a few launches.
std::vector<Task> merge_launches(std::vector<Task> tasks, const std::vector<Buffer>& buffers,
                                 const std::function<const Device&(Place)>& device_at, Facts& facts);

}  // namespace braze
