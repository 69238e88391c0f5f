#pragma once

#include "schedule/gpu_team.h"

namespace braze {

/// Where blocks share a scan: publishes this block's total, and gives that of the blocks before it.
Reg look_back(Lowering& l, Team& team, const GpuTiling& tiling, const Term& scan, Reg total);

}  // namespace braze
