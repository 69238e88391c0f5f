// A reduction whose innermost axis is short, and lies between other reduced and kept axes, reads
// memory in scraps. Group norm in channels-last is one. It becomes a reduction of whole columns,
// and then a small one of those columns' results.
#include "fuse/axes.h"
#include "schedule/phases.h"
#include "schedule/skeletons.h"
#include "schedule/walk.h"

namespace braze {
namespace {

using Kind = Term::Kind;

/// A shorter run wastes much of each sector, and cannot use wide accesses.
constexpr int kLeastWholeRunBytes = 200;

class Terms {
 public:
  Terms(Group& group, DType dtype, TermTable& table) : group_(group), dtype_(dtype), table_(table) {}

  TermId apply(ScalarOp op, TermId a, TermId b) { return table_.apply(op, {a, b}); }
  TermId reduce(ReduceOp op, TermId a) {
    return table_.add({.kind = Kind::reduce, .dtype = dtype_, .operands = {a}, .function = static_cast<int>(op)});
  }
  TermId load(BufferId buffer, const Size& address) {
    return table_.add({.kind = Kind::load, .dtype = dtype_, .index = address, .buffer = buffer});
  }
  TermId real(const Size& size) {
    return table_.add({.kind = Kind::cast,
                       .dtype = dtype_,
                       .operands = {table_.add({.kind = Kind::index, .dtype = DType::i64, .index = size})}});
  }

  /// The square of `x` less its mean over the reduced axes.
  TermId squared_deviation(TermId x) {
    const TermId mean =
        apply(ScalarOp::div, reduce(ReduceOp::sum, x), real(product(group_.extents(group_.axes_where(true)))));
    const TermId deviation = apply(ScalarOp::sub, x, mean);
    return apply(ScalarOp::mul, deviation, deviation);
  }

 private:
  Group& group_;
  DType dtype_;
  TermTable& table_;
};

}  // namespace

bool reads_scraps(const Group& group, Facts& facts) {
  const int inner = count(group.axes) - 1;
  if (inner < 2 || !group.axes[inner].reduced || group.axes[inner - 1].reduced || group.axes_where(true).size() < 2)
    return false;
  return facts.ceiling(group.axes[inner].extent) * bytes(major_accesses(group, facts)[0].dtype) < kLeastWholeRunBytes;
}

std::optional<std::vector<Group>> in_two_stages(const Group& group, std::vector<Buffer>& buffers, const Device& device,
                                                Facts& facts) {
  if (!reads_scraps(group, facts)) return std::nullopt;
  const bool is_worth_a_launch =
      footprint(group, major_accesses(group, facts)[0], facts) > device.bytes_per_us * device.launch_us / 4;
  if (!is_worth_a_launch) return std::nullopt;
  const Phases phases = make_phases(group, true);
  if (phases.sweeps.size() != 1 || phases.column_sums > 0) return std::nullopt;
  const std::vector<Reduction>& reductions = phases.sweeps[0].reductions;
  const auto splits = [](const Reduction& r) {
    return r.kind == Reduction::Kind::plain || r.kind == Reduction::Kind::moments;
  };
  if (!std::ranges::all_of(reductions, splits)) return std::nullopt;

  Group first = group;
  first.axes.back().reduced = false;
  first.stores = map(phases.sweeps[0].stores, [&](int store) { return group.stores[store]; });
  Group epilogue = group;
  epilogue.stores = map(phases.row_stores, [&](int store) { return group.stores[store]; });
  const std::vector<int> columns = first.axes_where(false);
  const Size column = group.dense_position(columns);
  const Size depth = product(group.extents(first.axes_where(true)));
  Group second{group.place, group.axes, {}, {}, {}};
  for (const int axis : first.axes_where(true)) second.axes[axis].extent = 1;

  TermTable first_table(first);
  TermTable second_table(second);
  std::map<TermId, TermId> replacements;
  for (const Reduction& reduction : reductions) {
    Terms early(first, reduction.dtype, first_table);
    Terms late(second, reduction.dtype, second_table);
    const auto hand_over = [&](TermId partial) {
      buffers.push_back({{reduction.dtype, {product(group.extents(columns))}, group.place}, {1}});
      first.stores.push_back({count(buffers) - 1, column, partial});
      return late.load(count(buffers) - 1, column);
    };
    const TermId partial = hand_over(early.reduce(reduction.op, reduction.operands[0]));
    replacements[reduction.results[0]] = late.reduce(reduction.op, partial);
    if (reduction.kind != Reduction::Kind::moments) continue;
    // The spread within the columns, plus that between their means.
    const TermId within = hand_over(early.reduce(ReduceOp::sum, early.squared_deviation(reduction.operands[0])));
    const TermId between = late.apply(ScalarOp::div, late.squared_deviation(partial), late.real(depth));
    replacements[reduction.results[1]] = late.reduce(ReduceOp::sum, late.apply(ScalarOp::add, within, between));
  }
  copy_body(epilogue, second.positions(), second, second_table, [&](Term&, TermId id) {
    return replacements.contains(id) ? std::optional(replacements[id]) : std::nullopt;
  });
  return std::vector{tidy_axes(without_unused_terms(first), facts), tidy_axes(without_unused_terms(second), facts)};
}

}  // namespace braze
