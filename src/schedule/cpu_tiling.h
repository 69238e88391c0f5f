#pragma once

#include <map>

#include "schedule/phases.h"
#include "schedule/walk.h"

namespace braze {

/// The choices that make a CPU schedule. They follow from sizes alone, and never from the number of threads.
struct CpuTiling {
  Phases phases;
  bool along_rows = false;  // whether the lanes share a row
  int lanes = 1;
  int unroll = 1;              // packs in one step along the reduced axes
  int strip = 1;               // packs side by side, whose states wait in memory between steps
  std::vector<Access> staged;  // short rows that go through a tile, in which the lanes run across them
  std::map<TermId, int> held;  // terms that wait on the stack, with the sweep that computes them
  std::int64_t held_elements = 0;
  std::int64_t part_length = 0;  // of the outermost reduced axis
  Size parts = 1;
  std::int64_t point_bytes = 0;  // that the large accesses move for each element
  std::int64_t block_bytes = 1;
  bool reads_again = false;  // a later sweep finds its data gone from the cache
  bool is_feasible = true;
};

/// Lanes of the group's widest floats in one register.
int native_lanes(const Group& group, const Device& device);

CpuTiling choose_cpu_tiling(const Group& group, const Device& device, Facts& facts);

std::string describe(const CpuTiling& tiling, const Group& group);

}  // namespace braze
