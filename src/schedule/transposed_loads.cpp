// Finding the loads whose layout disagrees with their group's.

#include "fuse/axes.h"
#include "schedule/skeletons.h"
#include "schedule/walk.h"

namespace braze {
namespace {

/// An inner axis shorter than this gathers from so few streams that the cache keeps up.
constexpr int kLeastTransposedExtent = 8;

}  // namespace

std::optional<int> transposed_axis(const Group& group, const Access& access, Facts& facts) {
  const int inner = count(group.axes) - 1;
  if (inner < 1 || access.is_store || !is_plain(group.terms[access.id])) return std::nullopt;
  const std::optional<Size> stride = stride_of(access.address, inner);
  if (!stride || *stride == 0 || *stride == 1 || facts.ceiling(group.axes[inner].extent) < kLeastTransposedExtent)
    return std::nullopt;
  for (int axis = 0; axis < inner; ++axis) {
    if (stride_of(access.address, axis) == Size(1)) return axis;
  }
  return std::nullopt;
}

Group with_long_transposed_axis(const Group& group, Facts& facts) {
  constexpr int kLongEnough = 64;
  if (!group.axes_where(true).empty()) return group;
  for (const Access& access : major_accesses(group, facts)) {
    const std::optional<int> axis = transposed_axis(group, access, facts);
    if (!axis || facts.ceiling(group.axes[*axis].extent) >= kLongEnough) continue;
    for (int outer = 0; outer + 1 < count(group.axes); ++outer) {
      if (stride_of(access.address, outer) == group.axes[*axis].extent) return merge_axes(group, outer, *axis);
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
