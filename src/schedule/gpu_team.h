#pragma once

#include "schedule/gpu_tiling.h"
#include "schedule/sweeps.h"

namespace braze {

/// The threads that share a row: who they are, and how they combine what they have.
class Team {
 public:
  Team(Lowering& l, const GpuTiling& tiling);

  /// Gives every thread of the team, across its cluster too, the states of the whole row.
  /// In a loop, `round` keeps one round's use of shared memory apart from the next one's.
  States combine(const Reductions& reductions, const States& states, const Size& round);
  /// The same among the threads that have the same place in each of the block's teams.
  States combine_slots(const Reductions& reductions, const States& states);
  /// The same among the threads whose numbers are equal modulo `width`, of one lane each.
  States combine_columns(const Reductions& reductions, const States& states, int width);
  /// For each of a batch's values, the scan of all that precede it in the team; and last, the batch's total.
  std::vector<Reg> scan_row(const Term& term, const std::vector<Reg>& values, const Size& round);
  /// The same down columns, where the last of a thread's values includes its others.
  std::vector<Reg> scan_columns(const Term& term, const std::vector<Reg>& values);
  /// Shared memory of other blocks exists only once they have started.
  void await_cluster();

  Size thread, member, slot, tile, part;

 private:
  /// Combines threads whose numbers differ in these bits. With `repeats`, the rest of the warp holds copies.
  Spread butterfly(int nearest, int farthest, bool repeats = false);
  States combine_along_rows(const Reductions& reductions, States states, const Size& round);
  States combine_side_by_side(const Reductions& reductions, States states, int width, int run, int lanes, int cluster);
  /// This thread's place in a block that is `width` columns wide, and is filled `run` columns at a time, downwards.
  std::pair<Size, Size> row_and_column(int width, int run) const;
  Reg from_thread(Reg value, const Size& source);
  /// The inclusive scan within each run of `width` threads.
  Reg scan_warp(const Term& term, Reg value, int width);
  /// Such a scan as an exclusive one.
  Reg without_own(const Term& term, Reg scanned, int width);
  /// Gives each of a block's columns of lanes to one thread.
  void each_column(int columns, const std::function<void(const Size&)>& body);
  void synchronize(int cluster);

  Lowering& l_;
  Builder& b_;
  const GpuTiling& t_;
  bool cluster_has_started_ = false;
};

}  // namespace braze
