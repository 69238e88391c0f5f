#include "fuse/nan_checks.h"

#include <cmath>

namespace braze {
namespace {

using Kind = Term::Kind;

/// How far something is known to hold: nowhere, at the element in question, or throughout its row.
enum class Reach : std::uint8_t { none, element, row };

bool is_checked_extreme(const Term& term) {
  const bool is_extreme = term.applies(ScalarOp::max) || term.applies(ScalarOp::min) || term.reduces(ReduceOp::max) ||
                          term.reduces(ReduceOp::min);
  return is_extreme && is_float(term.dtype) && !term.ignores_nan;
}

/// Whether the term is NaN exactly when its operand is.
bool mirrors_nan(const Group& group, const Term& term) {
  const bool casts_floats =
      term.kind == Kind::cast && is_float(term.dtype) && is_float(group.terms[term.operands[0]].dtype);
  return casts_floats || term.applies(ScalarOp::neg) || term.applies(ScalarOp::abs);
}

/// Whether a NaN in any operand always makes the term NaN. `pow` and `hypot`, for two, do not.
bool keeps_nan(const Group& group, const Term& term) {
  using enum ScalarOp;
  constexpr std::array kOps{add, sub, mul, div, fma, exp, quick_exp, quick_reciprocal, log, sqrt, rsqrt, tanh};
  return mirrors_nan(group, term) || is_checked_extreme(term) || term.reduces(ReduceOp::sum) ||
         term.reduces(ReduceOp::prod) || std::ranges::any_of(kOps, [&](ScalarOp op) { return term.applies(op); });
}

/// Supposes that `operand` is NaN, and that `suspect` then gives any value at all.
bool is_unobservable(const Group& group, const std::vector<int>& level, TermId suspect, TermId operand) {
  std::vector<Reach> is_nan(group.terms.size());
  std::vector<Reach> is_tainted(group.terms.size());
  const auto reach_of = [&](TermId id) { return (level[id] & kReduced) != 0 ? Reach::element : Reach::row; };
  for (is_nan[operand] = reach_of(operand); mirrors_nan(group, group.terms[operand]);
       is_nan[operand] = reach_of(operand)) {
    operand = group.terms[operand].operands[0];
  }
  for (TermId id = 0; id < count(group.terms); ++id) {
    const Term& term = group.terms[id];
    const auto spread = [&](Reach reach) {
      return term.kind == Kind::reduce && reach != Reach::none ? Reach::row : reach;
    };
    for (const TermId input : inputs_of(term)) is_tainted[id] = std::max(is_tainted[id], spread(is_tainted[input]));
    const bool leaves_the_row = term.across || term.kind == Kind::scan;
    if (is_tainted[id] != Reach::none && (leaves_the_row || term.kind == Kind::check)) return false;
    if (id == suspect) is_tainted[id] = reach_of(id);
    if (id == suspect || leaves_the_row || !keeps_nan(group, term)) continue;
    for (const TermId input : term.operands) is_nan[id] = std::max(is_nan[id], spread(is_nan[input]));
  }
  return std::ranges::all_of(group.stores,
                             [&](const Store& store) { return is_nan[store.value] >= is_tainted[store.value]; });
}

}  // namespace

std::vector<std::string> drop_nan_checks(Group& group) {
  std::vector<std::string> dropped;
  const std::vector<int> level = levels(group);
  // One at a time, so that two checks cannot each rely on the other.
  for (TermId id = 0; id < count(group.terms); ++id) {
    Term& term = group.terms[id];
    if (!is_checked_extreme(term) || (level[id] & kAfterAcross) != 0) continue;
    term.ignores_nan = std::ranges::all_of(term.operands, [&](TermId operand) {
      const Term& source = group.terms[operand];
      return source.kind == Kind::constant ? !std::isnan(source.constant.real())
                                           : is_unobservable(group, level, id, operand);
    });
    if (!term.ignores_nan) continue;
    dropped.push_back(term.kind == Kind::reduce
                          ? std::string(name(static_cast<ReduceOp>(term.function))) + " reduction"
                          : "pointwise " + std::string(name(static_cast<ScalarOp>(term.function))));
  }
  return dropped;
}

}  // namespace braze
