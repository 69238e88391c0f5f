// The choices that make a GPU schedule. They follow from the group, the device and the facts alone.
#pragma once

#include "schedule/phases.h"
#include "schedule/walk.h"

namespace braze {

/// Where loads cross, one wants a warp to take few rows and the other many.
inline constexpr int kCrossedTeam = 8;

/// Where data that a later sweep needs again waits.
enum class Hold : std::uint8_t { cache, registers, shared };

/// A row is one result of the reductions; in a column schedule, one pack of neighbouring results.
struct GpuTiling {
  Lanes lanes;
  bool along_rows = true;   // whether lanes and neighbouring threads share a row
  int team = 1;             // threads of a block that share a row
  int slots = 1;            // rows that a block works on at once
  int cluster = 1;          // blocks that share a row through shared memory
  Size splits = 1;          // blocks that share a row through global memory
  int unroll = 1;           // packs that a thread has in flight
  std::int64_t rounds = 1;  // batches of `unroll` packs in a held row
  Hold hold = Hold::cache;
  bool holds_everything = false;   // the row is so short that nothing is computed twice
  bool skips_empty_packs = false;  // the kernel serves a size class, and may be given a much shorter row
  bool prefetches = false;
  bool looks_back = false;           // the `splits` are the batches of a scan, and each waits for the totals before it
  Size tiles = 1;                    // sets of rows, each with its own blocks
  Size row_rounds = 1;               // rows that each slot works on in turn
  std::vector<Access> staged;        // accesses that go through a flat copy in shared memory
  std::int64_t staged_elements = 0;  // the most that such a copy has
  int blocks_per_core = 0;
  bool is_feasible = true;

  int threads() const { return team * slots; }
  int neighbouring_slots() const { return lanes.padded_packs > 0 ? lanes.padded_packs : slots; }
  Size parts() const { return splits * cluster; }
};

/// The group with what the facts say about the divisibility of its symbols written into its sizes.
Group with_known_alignment(const Group& group, Facts& facts);
/// The widest lanes along the last axis that the group's largest accesses can use.
Lanes choose_lanes(const Group& group, Facts& facts, bool may_shift);
/// How many packs of these lanes keep enough bytes in flight for one thread.
int packs_in_flight(const Group& group, int lanes, Facts& facts);

GpuTiling choose_tiling(const Group& group, const Device& device, Facts& facts);
std::string describe(const GpuTiling& tiling, const Phases& phases);

}  // namespace braze
