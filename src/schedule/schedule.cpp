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
    term.operands = {table.add(
        {.kind = Term::Kind::load, .dtype = term.dtype, .index = address, .buffer = partials.buffers.at(id)})};
    return partials.rows == 1 ? std::optional(term.operands[0]) : std::nullopt;
  });
  return tidy_axes(without_unused_terms(result), facts);
}

Group clearing(BufferId id, const Buffer& buffer) {
  Group group{buffer.type.place, {{buffer.type.shape[0]}}, {{.dtype = buffer.type.dtype}}, {}, {}};
  group.stores = {{id, group.position(0), 0}};
  return group;
}

/// Short odd rows that each have several values of their own are best given a team each, like a reduction's.
Group with_short_rows_swept(const Group& group, const Device& device, Facts& facts) {
  constexpr int kLeastRowValues = 2;
  if (!group.axes_where(true).empty() || choose_lanes(group, facts, true).fit != Lanes::Fit::flat) return group;
  const int inner = count(group.axes) - 1;
  const auto is_row_value = [&](const Access& access) {
    return varies(access.address) && !depends_on(access.address, inner);
  };
  if (std::ranges::count_if(accesses(group), is_row_value) < kLeastRowValues) return group;
  Group swept = group;
  swept.axes[inner].reduced = true;
  return choose_tiling(swept, device, facts).staged.empty() ? group : swept;
}

Group prepare(const Group& group, const Device& device, Facts& facts) {
  if (!device.is_gpu) return sweep_pointwise(group, device, facts);
  return with_short_rows_swept(with_known_alignment(with_long_transposed_axis(group, facts), facts), device, facts);
}

Launch build_kernel(const Group& group, std::vector<Buffer>& buffers, Device device, Facts& facts,
                    ColumnPartials& partials) {
  const int shared_bytes = device.shared_bytes;
  while (true) {
    Lowering lowering(group, buffers, device, facts);
    if (!device.is_gpu) {
      std::optional<Launch> tiled = cpu_transposed(lowering);
      return tiled ? std::move(*tiled) : cpu_loops(lowering, partials);
    }
    Launch launch = group.axes_where(true).empty() ? gpu_pointwise(lowering) : gpu_reduction(lowering, partials);
    // The tiling only estimates what many reductions need to combine their states. Smaller blocks need less.
    if (launch.kernel.shared_offsets().back() <= shared_bytes || device.block_threads <= kWarp) return launch;
    device.block_threads /= 2;
    device.shared_bytes /= 2;
  }
}

}  // namespace

std::vector<BufferId> Launch::buffers_where(const std::function<bool(Memory::Use)>& wanted) const {
  std::vector<BufferId> found;
  auto buffer = buffers.begin();
  for (const Memory& memory : kernel.memories) {
    if (memory.use == Memory::Use::shared) continue;
    if (const BufferId id = *buffer++; id != kCounters && wanted(memory.use)) found.push_back(id);
  }
  return found;
}

std::vector<Launch> schedule(const Group& group, std::vector<Buffer>& buffers, const Device& device, Facts& facts) {
  std::vector<Launch> launches;
  const auto schedule_next = [&](const Group& next) {
    std::ranges::move(schedule(next, buffers, device, facts), std::back_inserter(launches));
  };
  const Group prepared = prepare(group, device, facts);
  for (const auto take_apart : {with_rows_unrolled, in_two_stages, with_turned_copy}) {
    if (const std::optional<std::vector<Group>> parts =
            take_apart(device.is_gpu ? prepared : group, buffers, device, facts)) {
      std::ranges::for_each(*parts, schedule_next);
      return launches;
    }
  }
  ColumnPartials partials;
  Launch launch = build_kernel(prepared, buffers, device, facts, partials);
  verify(launch.kernel, device);
  for (const BufferId polled : launch.buffers_where([](Memory::Use use) { return use == Memory::Use::polled; }))
    schedule_next(clearing(polled, buffers[polled]));
  launches.push_back(std::move(launch));
  if (!partials.buffers.empty()) schedule_next(finish_column_sums(prepared, partials, facts));
  return launches;
}

}  // namespace braze
