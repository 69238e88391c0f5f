// The steps that the loop skeletons of all devices are made of.
#pragma once

#include "schedule/lowering.h"
#include "schedule/phases.h"

namespace braze {

using Reductions = std::vector<Reduction>;

/// Computes the terms that a sweep needs and that are the same throughout the row, ahead of its loops.
void prepare_row(Lowering& l, const Sweep& sweep, Pack& row);
/// Issues the loads of a whole batch before anything waits for one.
/// A weight is the same in every row, so it is in the first cache and can wait until it is used, unless rows are long.
void load_batch(Lowering& l, const Sweep& sweep, std::span<Pack> packs, bool with_weights = false);
/// Does the sweep's stores for a batch, and adds its elements to `carried`, which may be empty.
/// With `fold_lanes` the lanes belong to one row and the states are scalars.
States run_batch(Lowering& l, const Sweep& sweep, std::span<Pack> packs, const States& carried, bool fold_lanes);
/// Loads, computes and stores a batch of a pointwise group.
void run_pointwise(Lowering& l, std::span<Pack> packs);
void finish_reductions(Lowering& l, const Reductions& reductions, const States& states, Pack& row);
void store_row_results(Lowering& l, const Phases& phases, Pack& row);

States merge_each(Builder& b, const Reductions& reductions, const std::vector<States>& parts,
                  const Spread& spread = {});
States initial_states(Lowering& l, const Reductions& reductions, int lanes);

/// Threads the states through `count` rounds, which is at most `limit`. Long runs are summed in blocks.
using Round = std::function<States(const Size& round, const States& carried)>;
States accumulate(Lowering& l, const Reductions& reductions, int lanes, const Size& count, const Size& limit,
                  const Round& round);

/// States in memory: a row of `columns` for each of several parts.
class StateTable {
 public:
  StateTable(Lowering& l, const Reductions& reductions, const Size& parts, const Size& columns, Memory::Use use);

  void write(const States& states, const Size& part, const Size& column, const std::vector<Size>& conditions, int lanes,
             Reg peer = kNone);
  /// The initial states where the conditions fail.
  States read(const Size& part, const Size& column, const std::vector<Size>& conditions, int lanes);
  /// Merges the parts `first`, `first + stride`, and so on up to `end`.
  States gather(const Size& first, int stride, const Size& end, const Size& column, int lanes);

 private:
  Lowering& l_;
  const Reductions& reductions_;
  Size columns_;
  std::vector<std::vector<int>> memories_;
};

/// Runs `body` in the block that is the last of `parts` to get here for its tile. It sees what they all wrote.
void when_last_to_arrive(Lowering& l, const Size& tile, const Size& tiles, const Size& parts,
                         const std::function<void()>& body);

Reg scan_identity(Builder& b, const Term& scan);
Reg scan_step(Builder& b, const Term& scan, Reg earlier, Reg later);
/// The inclusive scan of the lanes.
Reg scan_lanes(Builder& b, const Term& scan, Reg value);
/// The operand of a scan, or its identity where the pack has no element.
Reg scan_input(Lowering& l, const Term& scan, Pack& pack);
/// The group's scan, if it has one.
std::optional<TermId> find_scan(const Group& group);

}  // namespace braze
