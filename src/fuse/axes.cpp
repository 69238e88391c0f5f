#include "fuse/axes.h"

namespace braze {
namespace {

/// A badly ordered store costs more than a badly ordered load, so it wins a tie.
constexpr double kStoreWeight = 1.5;
/// A pointwise group transposes its loads through tiles, so its stores outvote several wider ones.
constexpr double kPointwiseStoreWeight = 16;

std::vector<Size> all_indices(const Group& group) {
  std::vector<Size> indices;
  for (const Term& term : group.terms) {
    if (varies(term.index)) indices.push_back(term.index);
    indices.insert(indices.end(), term.guards.begin(), term.guards.end());
  }
  for (const Store& store : group.stores) indices.push_back(store.address);
  return indices;
}

/// For (4 * i + j) / 20 with i < 30, splitting i into 6 x 5 leaves just the outer part.
std::optional<Group> split_at_a_division(const Group& group) {
  std::optional<Group> result;
  const bool scans = group.has(Term::Kind::scan);
  const auto try_split = [&](const Atom& atom) {
    if (atom.kind != Atom::Kind::floor_div || !atom.varies) return;
    for (int axis = 0; axis < count(group.axes) && !result; ++axis) {
      const std::optional<Size> stride = stride_of(atom.left, axis);
      if (!stride || *stride == 0 || (scans && group.axes[axis].reduced)) continue;
      const std::optional<Size> inner = exact_div(atom.right, provably_negative(*stride) ? -*stride : *stride);
      const std::optional<Size> outer = inner ? exact_div(group.axes[axis].extent, *inner) : std::nullopt;
      if (inner && outer && *inner != 1 && *outer != 1) result = split_axis(group, axis, *outer, *inner);
    }
  };
  for (const Size& index : all_indices(group)) for_each_atom(index, try_split);
  return result;
}

bool step_as_one(const std::vector<Size>& indices, int outer, int inner, const Size& inner_extent) {
  return std::ranges::all_of(indices, [&](const Size& index) {
    const std::optional<Size> outer_stride = stride_of(index, outer);
    const std::optional<Size> inner_stride = stride_of(index, inner);
    return outer_stride && inner_stride && *outer_stride == *inner_stride * inner_extent;
  });
}

}  // namespace

Size step_along(const Group& group, const Size& address, int axis) {
  if (const Size step = first_step(address, axis); step != 0) return step;
  for (const TermId id : lookups_in(address)) {
    const std::vector<bool> feeds = reachable(group, {id});
    if (std::ranges::none_of(first_integers(id),
                             [&](TermId t) { return feeds[t] && depends_on(group.terms[t].index, axis); }))
      continue;
    const auto at = [&](int position) {
      return substitute(address, [&](const Atom& leaf) {
        const bool is_it = leaf.kind == Atom::Kind::lookup && leaf.id == id;
        return leaf.varies ? std::optional<Size>(is_it ? position : 0) : std::nullopt;
      });
    };
    return at(1) - at(0);
  }
  return 0;
}

std::vector<int> memory_order(const Group& group, Facts& facts) {
  const int rank = count(group.axes);
  std::vector<int> order = first_integers(rank);
  if (rank < 2) return order;
  std::vector<std::vector<double>> outside(rank,
                                           std::vector<double>(rank));  // votes that one axis lies outside another
  const bool is_pointwise = group.axes_where(true).empty();
  for (const Access& access : accesses(group)) {
    double weight = footprint(group, access, facts);
    if (access.is_store) weight *= is_pointwise && is_plain(group, access) ? kPointwiseStoreWeight : kStoreWeight;
    const auto steps = map(order, [&](int axis) {
      const Size step = step_along(group, access.address, axis);
      return facts.less(step, 0) ? -step : step;
    });
    for (int a = 0; a < rank; ++a) {
      for (int b = 0; b < rank; ++b) {
        if (steps[a] != 0 && steps[b] != 0 && facts.less(steps[b], steps[a])) outside[a][b] += weight;
      }
    }
  }
  // The votes need not be consistent, so this is an insertion sort that passes over axes without a verdict.
  for (int i = 1; i < rank; ++i) {
    int target = i;
    for (int j = i - 1; j >= 0 && outside[order[j]][order[i]] <= outside[order[i]][order[j]]; --j) {
      if (outside[order[j]][order[i]] < outside[order[i]][order[j]]) target = j;
    }
    std::rotate(order.begin() + target, order.begin() + i, order.begin() + i + 1);
  }
  return order;
}

Group split_axis(const Group& group, int axis, const Size& outer, const Size& inner) {
  std::vector<Axis> axes = group.axes;
  axes[axis].extent = inner;
  axes.insert(axes.begin() + axis, {outer, axes[axis].reduced});
  std::vector<Size> positions = map(first_integers(count(axes)), [&](int i) { return variable(i, axes[i].extent); });
  positions[axis] = positions[axis] * inner + positions[axis + 1];
  positions.erase(positions.begin() + axis + 1);
  return with_axes(group, axes, positions);
}

Group merge_axes(const Group& group, int outer, int inner) {
  std::vector<Axis> axes = group.axes;
  const Size inner_extent = axes[inner].extent;
  axes[inner].extent = inner_extent * axes[outer].extent;
  axes.erase(axes.begin() + outer);
  std::vector<Size> positions = map(first_integers(count(axes)), [&](int i) { return variable(i, axes[i].extent); });
  positions.insert(positions.begin() + outer, 0);
  positions[outer] = floor_div(positions[inner], inner_extent);
  positions[inner] = mod(positions[inner], inner_extent);
  return with_axes(group, axes, positions);
}

Group tidy_axes(Group group, Facts& facts) {
  while (std::optional<Group> split = split_at_a_division(group)) group = std::move(*split);
  const std::vector<Size> indices = all_indices(group);
  std::vector<Axis> axes;
  std::vector<int> innermost;  // for each new axis, the old axis whose stride it takes
  for (const int axis : memory_order(group, facts)) {
    const Axis& old = group.axes[axis];
    if (old.extent == 1) continue;
    if (!axes.empty() && axes.back().reduced == old.reduced &&
        step_as_one(indices, innermost.back(), axis, old.extent)) {
      axes.back().extent = axes.back().extent * old.extent;
      innermost.back() = axis;
    } else {
      axes.push_back(old);
      innermost.push_back(axis);
    }
  }
  std::vector<Size> positions(group.axes.size());
  for (int i = 0; i < count(axes); ++i) positions[innermost[i]] = variable(i, axes[i].extent);
  return with_axes(group, axes, positions);
}

}  // namespace braze
