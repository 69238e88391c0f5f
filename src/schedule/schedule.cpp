#include "schedule/schedule.h"

#include "fuse/axes.h"
#include "schedule/gpu_tiling.h"
#include "schedule/skeletons.h"

namespace braze {
namespace {

/// The group that adds up the partial column sums, and does whatever follows from them.
Group finish_column_sums(const Group& group, const ColumnPartials& partials, Facts& facts) {
  const std::vector<int> level = levels(group);
  Group source = group;
  std::erase_if(source.stores, [&](const Store& store) { return (level[store.value] & kAfterAcross) == 0; });
  Group result{group.place, {{partials.rows, true}}, {}, {}, {}};
  std::vector<Size> positions(group.axes.size());
  Size address = result.position(0);
  for (const int axis : group.axes_where(true)) {
    result.axes.push_back({group.axes[axis].extent});
    positions[axis] = result.position(count(result.axes) - 1);
    address = address * group.axes[axis].extent + positions[axis];
  }
  TermTable table(result);
  copy_body(source, positions, result, table, [&](Term& term, TermId id) -> std::optional<TermId> {
    if (!std::exchange(term.across, false)) return std::nullopt;
    term.operands = {table.add({.kind = Term::Kind::load, .dtype = term.dtype, .index = address, .buffer = partials.buffers.at(id)})};
    return partials.rows == 1 ? std::optional(term.operands[0]) : std::nullopt;
  });
  return tidy_axes(without_unused_terms(result), facts);
}

}  // namespace

std::vector<Launch> schedule(const Group& group, std::vector<Buffer>& buffers, const Device& device, Facts& facts) {
  const auto is_large = [&] { return footprint(group, major_accesses(group, facts)[0], facts) > device.bytes_per_us * device.launch_us / 4; };
  if (const auto stages = reads_scraps(group, facts) && is_large() ? in_two_stages(group, buffers, facts) : std::nullopt) {
    return {schedule(stages->first, buffers, device, facts).at(0), schedule(stages->second, buffers, device, facts).at(0)};
  }
  const Group prepared = device.is_gpu ? with_known_alignment(with_long_transposed_axis(group, facts), facts) : sweep_last_axis(group, device, facts);
  Lowering lowering(prepared, buffers, device, facts);
  ColumnPartials partials;
  std::vector<Launch> launches;
  if (!device.is_gpu) launches.push_back(cpu_loops(lowering, partials));
  else if (prepared.axes_where(true).empty()) launches.push_back(gpu_pointwise(lowering));
  else launches.push_back(gpu_reduction(lowering, partials));
  if (!partials.buffers.empty()) launches.push_back(schedule(finish_column_sums(prepared, partials, facts), buffers, device, facts).at(0));
  return launches;
}

}  // namespace braze
