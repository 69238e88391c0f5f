// A reduction over a handful of elements is written out term by term. What is left is pointwise,
// so its lanes run across the rows.
#include "fuse/axes.h"
#include "schedule/phases.h"
#include "schedule/skeletons.h"

namespace braze {
namespace {

constexpr int kLongestUnrolledRow = 4;
constexpr int kMostUnrolledTerms = 400;

}  // namespace

std::optional<std::vector<Group>> with_rows_unrolled(const Group& group, std::vector<Buffer>& /*buffers*/,
                                                     const Device& /*device*/, Facts& facts) {
  const std::vector<int> reduced = group.axes_where(true);
  const Size length = product(group.extents(reduced));
  if (!group.has(Term::Kind::reduce) || !length.is_constant() || length.offset() > kLongestUnrolledRow ||
      count(group.terms) * length.offset() > kMostUnrolledTerms) {
    return std::nullopt;
  }
  const Phases phases = make_phases(group, false);
  if (phases.sweeps.size() != 1 || phases.column_sums > 0 || !phases.sweeps[0].stores.empty()) return std::nullopt;
  const std::vector<Reduction>& reductions = phases.sweeps[0].reductions;
  if (std::ranges::count(reductions, Reduction::Kind::position, &Reduction::kind) > 0) return std::nullopt;

  Group result{group.place, group.axes, {}, {}, {}};
  for (const int axis : reduced) result.axes[axis] = {1};
  TermTable table(result);
  std::map<TermId, TermId> totals;
  Group operands = group;
  operands.stores = map(reductions, [](const Reduction& reduction) { return Store{-1, 0, reduction.operands[0]}; });
  std::vector<Size> positions = result.positions();
  for (int element = 0; element < length.offset(); ++element) {
    const std::vector<Size> digits = unflatten(element, group.extents(reduced));
    for (int i = 0; i < count(reduced); ++i) positions[reduced[i]] = digits[i];
    copy_body(operands, positions, result, table);
    for (int i = 0; i < count(reductions); ++i) {
      const Reduction& reduction = reductions[i];
      TermId& total = totals[reduction.results[0]];
      if (element == 0)
        total = table.add({.dtype = reduction.dtype, .constant = identity(reduction.op, reduction.dtype)});
      total = table.apply(combiner(reduction.op), {total, result.stores[i].value});
    }
    result.stores.clear();
  }
  copy_body(group, positions, result, table,
            [&](Term&, TermId id) { return totals.contains(id) ? std::optional(totals[id]) : std::nullopt; });
  return std::vector{tidy_axes(without_unused_terms(result), facts)};
}

}  // namespace braze
