// Finding the accesses whose layout disagrees with their group's.

#include "fuse/axes.h"
#include "schedule/skeletons.h"
#include "schedule/walk.h"

namespace braze {
namespace {

/// An inner axis shorter than this gathers from so few streams that the cache keeps up.
constexpr int kLeastTransposedExtent = 8;
/// Up to this stride, a run of loads still uses enough of each line.
constexpr int kMostRunStride = 4;

}  // namespace

bool has_near_lanes(const Group& group, const Access& access) {
  const Size step = step_along(group, access.address, count(group.axes) - 1);
  return step == 0 || is_near(step) || is_near(-step);
}

std::optional<int> crossing_axis(const Group& group, const Access& access, Facts& facts) {
  const int inner = count(group.axes) - 1;
  if (inner < 1) return std::nullopt;
  const Size step = step_along(group, access.address, inner);
  if (step == 0 || step == 1 || step == -1) return std::nullopt;
  for (int run = 1; run <= (has_near_lanes(group, access) ? 1 : kMostRunStride); ++run) {
    for (int axis = 0; axis < inner; ++axis) {
      const std::optional<Size> stride = stride_of(access.address, axis);
      if (stride != Size(run) && stride != Size(-run)) continue;
      return facts.ceiling(group.axes[inner].extent) >= kLeastTransposedExtent ? std::optional(axis) : std::nullopt;
    }
  }
  return std::nullopt;
}

std::optional<int> transposed_axis(const Group& group, const Access& access, Facts& facts) {
  return access.is_store ? std::nullopt : crossing_axis(group, access, facts);
}

Group with_long_transposed_axis(const Group& group, Facts& facts) {
  constexpr int kLongEnough = 64;
  if (!group.axes_where(true).empty()) return group;
  for (const Access& access : major_accesses(group, facts)) {
    const std::optional<int> axis = transposed_axis(group, access, facts);
    if (!axis || facts.ceiling(group.axes[*axis].extent) >= kLongEnough) continue;
    const Size run = stride_of(access.address, *axis).value() * group.axes[*axis].extent;
    for (int outer = 0; outer + 1 < count(group.axes); ++outer) {
      if (outer != *axis && stride_of(access.address, outer) == run) return merge_axes(group, outer, *axis);
    }
  }
  return group;
}

std::pair<int, std::vector<Access>> transposed_loads(const Group& group, int most, Facts& facts) {
  std::optional<int> other;
  std::vector<Access> loads;
  for (const Access& access : major_accesses(group, facts)) {
    const std::optional<int> axis = transposed_axis(group, access, facts);
    if (!other) other = axis;
    if (axis && axis == other && count(loads) < most) loads.push_back(access);
  }
  return {other.value_or(0), loads};
}

}  // namespace braze
