// Each device's loops, around the shared lowering.
#pragma once

#include "schedule/lowering.h"

namespace braze {

Launch gpu_pointwise(Lowering& l);
/// Nothing unless the pointwise group has loads to transpose.
std::optional<Launch> gpu_transposed(Lowering& l);
/// Whether an access hardly moves along the last axis, so that a CPU loads whole vectors and shuffles them.
bool has_near_lanes(const Group& group, const Access& access);
/// The axis along which an access runs through memory, if that is not the last one.
std::optional<int> crossing_axis(const Group& group, const Access& access, Facts& facts);
/// The same for a load alone, which a tile can transpose.
std::optional<int> transposed_axis(const Group& group, const Access& access, Facts& facts);

/// Up to `most` large loads that are consecutive along one other axis, and that axis.
std::pair<int, std::vector<Access>> transposed_loads(const Group& group, int most, Facts& facts);
/// The group with a short transposed axis merged into its neighbour, so that tiles are full.
Group with_long_transposed_axis(const Group& group, Facts& facts);

/// Whether the group's reduced elements lie in short runs, with kept ones in between.
bool reads_scraps(const Group& group, Facts& facts);
/// Such a group as a reduction of columns and one of their results, if its reductions allow that.
std::optional<std::vector<Group>> in_two_stages(const Group& group, std::vector<Buffer>& buffers, const Device& device,
                                                Facts& facts);
/// A reduction over very few elements as a pointwise group.
std::optional<std::vector<Group>> with_rows_unrolled(const Group& group, std::vector<Buffer>& buffers,
                                                     const Device& device, Facts& facts);
/// A large group with an access that it would gather or scatter, as a transposing copy and the rest.
std::optional<std::vector<Group>> with_turned_copy(const Group& group, std::vector<Buffer>& buffers,
                                                   const Device& device, Facts& facts);

/// Where a kernel leaves its partial column sums: for each such term, `rows` rows of the reduced axes.
struct ColumnPartials {
  Size rows;
  std::map<TermId, BufferId> buffers;
};

Launch gpu_reduction(Lowering& l, ColumnPartials& partials);
/// On a CPU a pointwise group is a reduction along one of its axes, with nothing to reduce.
Group sweep_pointwise(const Group& group, const Device& device, Facts& facts);
/// Nothing unless the group is pointwise, and has loads to transpose.
std::optional<Launch> cpu_transposed(Lowering& l);
Launch cpu_loops(Lowering& l, ColumnPartials& partials);

}  // namespace braze
