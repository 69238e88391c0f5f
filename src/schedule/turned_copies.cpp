// Only a pointwise group has tiles to transpose what runs across its lanes, and only for its large loads. Gathering or
// scattering anything else takes longer than a transposing copy and a second trip through memory.
#include "fuse/axes.h"
#include "schedule/cpu_tiling.h"
#include "schedule/gpu_tiling.h"
#include "schedule/skeletons.h"

namespace braze {
namespace {

/// The accesses that a group makes at nearly every point, with no tile. A small table counts, if it is broadcast.
std::vector<Access> untiled_accesses(const Group& group, Facts& facts) {
  const bool is_pointwise = !group.has(Term::Kind::reduce) && !group.has(Term::Kind::scan);
  const std::vector<Access> major = major_accesses(group, facts);
  const std::vector<int> level = levels(group);
  std::vector<Access> untiled = accesses(group);
  std::erase_if(untiled, [&](const Access& access) {
    if (contains(major, access)) return is_pointwise;
    return access.is_store || (!is_pointwise && (level[access.id] & kReduced) == 0);
  });
  return untiled;
}

/// Whether the kernel soon uses the whole of each line, although the access is consecutive along `axis`.
bool suits_kernel(const Group& group, const Access& access, int axis, const Device& device, Facts& facts) {
  const bool along_rows = group.axes.back().reduced;
  const std::vector<int> others = group.axes_where(!along_rows);
  if (others.empty() || axis != others.back()) return false;
  // Down columns, a GPU's block takes neighbouring rows at once. Only a small table is still worth turning.
  if (!along_rows) return device.is_gpu && !access.is_store && contains(major_accesses(group, facts), access);
  // Short rows lie side by side, in a warp or in the lanes.
  return device.is_gpu ? choose_tiling(group, device, facts).team <= kCrossedTeam
                       : !choose_cpu_tiling(group, device, facts).along_rows;
}

bool is_worth_a_copy(const Group& group, const Access& access, const Device& device, Facts& facts) {
  const std::optional<int> axis = crossing_axis(group, access, facts);
  return axis && !has_near_lanes(group, access) &&
         footprint(group, major_accesses(group, facts)[0], facts) > device.bytes_per_us * device.launch_us &&
         !suits_kernel(group, access, *axis, device, facts);
}

/// The axes along which an access moves. Nothing if its elements, or which of them exist, depend on anything else.
std::optional<std::vector<int>> axes_of(const Group& group, const Access& access) {
  if (access.is_store ? group.stores[access.id].scatters : !inputs_of(group.terms[access.id]).empty())
    return std::nullopt;
  std::vector<int> axes;
  for (int axis = 0; axis < count(group.axes); ++axis) {
    const auto decides = [&](const Size& guard) { return depends_on(guard, axis); };
    if (depends_on(access.address, axis)) axes.push_back(axis);
    else if (!access.is_store && std::ranges::any_of(group.terms[access.id].guards, decides)) return std::nullopt;
  }
  return axes;
}

/// The two groups in their order, with a dense buffer of these axes between them.
std::vector<Group> with_copy(Group group, const Access& access, const std::vector<int>& axes, BufferId dense) {
  const Size position = group.dense_position(axes);
  Group copy{group.place, std::vector<Axis>(group.axes.size(), {1}), {}, {}, {}};
  for (const int axis : axes) copy.axes[axis].extent = group.axes[axis].extent;
  copy.terms = {{.kind = Term::Kind::load, .dtype = access.dtype, .index = position, .buffer = dense}};
  copy.stores = {{dense, position, 0}};
  if (access.is_store) {
    std::swap(copy.stores[0].buffer, group.stores[access.id].buffer);
    std::swap(copy.stores[0].address, group.stores[access.id].address);
    return {group, copy};
  }
  std::swap(copy.terms[0], group.terms[access.id]);
  return {copy, group};
}

}  // namespace

std::optional<std::vector<Group>> with_turned_copy(const Group& group, std::vector<Buffer>& buffers,
                                                   const Device& device, Facts& facts) {
  if (group.axes.size() < 2) return std::nullopt;
  for (const Access& access : untiled_accesses(group, facts)) {
    const bool is_scratch = buffers[access.buffer].node < 0;
    const std::optional<std::vector<int>> axes = axes_of(group, access);
    if (is_scratch || !axes || !is_worth_a_copy(group, access, device, facts)) continue;
    const Size elements = product(group.extents(*axes));
    // A copy of overlapping windows, or of one piece among many, would be much larger than their tensor.
    if (facts.less(2 * product(buffers[access.buffer].type.shape), elements)) continue;
    buffers.push_back({{access.dtype, {elements}, group.place}, {1}});
    return map(with_copy(group, access, *axes, count(buffers) - 1),
               [&](const Group& part) { return tidy_axes(part, facts); });
  }
  return std::nullopt;
}

}  // namespace braze
