#include "schedule/phases.h"

#include <limits>

namespace braze {
namespace {

using Kind = Term::Kind;

bool counts_the_row(const Group& group, TermId id) {
  const Size elements = product(group.extents(group.axes_where(true)));
  const Term& term = group.terms[id];
  if (term.kind == Kind::cast && !is_float(group.terms[term.operands[0]].dtype))
    return counts_the_row(group, term.operands[0]);
  if (term.kind == Kind::index) return term.index == elements;
  return term.kind == Kind::constant && elements.is_constant() &&
         term.constant == to_scalar(elements.offset(), term.dtype);
}

/// The `m` of where(abs(m) == inf, 0, m).
std::optional<TermId> zero_if_infinite(const Group& group, TermId id) {
  const auto is_constant = [&](TermId term, double value) {
    return group.terms[term].kind == Kind::constant && group.terms[term].constant.real() == value;
  };
  const Term& select = group.terms[id];
  if (!select.applies(ScalarOp::select) || !is_constant(select.operands[1], 0)) return std::nullopt;
  const Term& test = group.terms[select.operands[0]];
  if (!test.applies(ScalarOp::eq) || !is_constant(test.operands[1], std::numeric_limits<double>::infinity()))
    return std::nullopt;
  const Term& size = group.terms[test.operands[0]];
  return size.applies(ScalarOp::abs) && size.operands[0] == select.operands[2] ? std::optional(select.operands[2])
                                                                               : std::nullopt;
}

/// Recognizes sum(exp(x - max(x))) and sum((x - sum(x) / n)^2), by their structure alone.
std::optional<Reduction> as_pair(const Group& group, TermId id) {
  const Term& outer = group.terms[id];
  if (!outer.reduces(ReduceOp::sum) || outer.across || !is_float(outer.dtype)) return std::nullopt;
  const Term& summed = group.terms[outer.operands[0]];
  const bool is_exp = summed.applies(ScalarOp::exp) || summed.applies(ScalarOp::quick_exp);
  const bool is_square = summed.applies(ScalarOp::mul) && summed.operands[0] == summed.operands[1];
  if (!is_exp && !is_square) return std::nullopt;
  const Term& difference = group.terms[summed.operands[0]];
  if (!difference.applies(ScalarOp::sub)) return std::nullopt;
  TermId inner = difference.operands[1];
  const std::optional<TermId> finite = is_exp ? zero_if_infinite(group, inner) : std::nullopt;
  if (finite) inner = *finite;
  if (is_square) {
    const Term& mean = group.terms[inner];
    if (!mean.applies(ScalarOp::div) || !counts_the_row(group, mean.operands[1])) return std::nullopt;
    inner = mean.operands[0];
  }
  const ReduceOp op = is_exp ? ReduceOp::max : ReduceOp::sum;
  const Term& first = group.terms[inner];
  if (!first.reduces(op) || first.across || first.operands[0] != difference.operands[0]) return std::nullopt;
  return Reduction{is_exp ? Reduction::Kind::exponentials : Reduction::Kind::moments,
                   op,
                   outer.dtype,
                   first.operands,
                   {inner, id},
                   first.ignores_nan && !finite,
                   finite.has_value()};
}

/// Picks what waits on chip between sweeps: of the ways to get a term back, the one with the fewest bytes.
class Holder {
 public:
  Holder(const Group& group, const std::vector<int>& level) : group_(group), level_(level) {
    const int whole = group.axes_where(false).empty() ? kReduced : kElement;
    for (TermId id = 0; id < count(group.terms); ++id) {
      std::vector<TermId> sources;
      if ((level[id] & whole) == whole) {
        for (const TermId input : inputs_of(group.terms[id])) {
          for (const TermId source : cheapest_[input]) add_once(sources, source);
        }
        if (group.terms[id].kind == Kind::load || size_of(sources) >= bytes(group.terms[id].dtype)) sources = {id};
      }
      cheapest_.push_back(std::move(sources));
    }
  }

  void choose(Phases& phases) const {
    std::vector<int> first_sweep(group_.terms.size(), -1);
    for (int sweep = 0; sweep < count(phases.sweeps); ++sweep) {
      const std::vector<bool> needed = reachable(group_, phases.sweeps[sweep].roots, [&](TermId id) {
        return first_sweep[id] >= 0 || (level_[id] & kReduced) == 0;
      });
      for (TermId id = 0; id < count(needed); ++id) {
        if (!needed[id] || first_sweep[id] < 0) continue;
        for (const TermId source : cheapest_[id]) add_once(phases.sweeps[first_sweep[source]].keeps, source);
      }
      for (TermId id = 0; id < count(needed); ++id) {
        if (needed[id] && first_sweep[id] < 0) first_sweep[id] = sweep;
      }
    }
    for (const Sweep& sweep : phases.sweeps) phases.held_bytes += size_of(sweep.keeps);
  }

 private:
  int size_of(const std::vector<TermId>& terms) const {
    int total = 0;
    for (const TermId id : terms) total += bytes(group_.terms[id].dtype);
    return total;
  }

  const Group& group_;
  const std::vector<int>& level_;
  std::vector<std::vector<TermId>> cheapest_;
};

}  // namespace

Phases make_phases(const Group& group, bool pair) {
  Phases phases;
  const std::vector<int> level = levels(group);
  std::vector<int> ready(group.terms.size());  // the first sweep that can use each term
  const auto sweep_for = [&](const std::vector<TermId>& inputs, int earliest = 0) -> Sweep& {
    for (const TermId input : inputs) earliest = std::max(earliest, ready[input]);
    if (earliest >= count(phases.sweeps)) phases.sweeps.resize(earliest + 1);
    std::ranges::copy(inputs, std::back_inserter(phases.sweeps[earliest].roots));
    return phases.sweeps[earliest];
  };
  for (TermId id = 0; id < count(group.terms); ++id) {
    const Term& term = group.terms[id];
    for (const TermId input : inputs_of(term)) ready[id] = std::max(ready[id], ready[input]);
    if (term.kind != Kind::reduce) continue;
    if (term.across) {
      sweep_for(term.operands).column_sums.push_back(id);
      ++phases.column_sums;
    } else if (const std::optional<Reduction> paired = pair ? as_pair(group, id) : std::nullopt) {
      std::vector<Reduction>& reductions = sweep_for(paired->operands).reductions;
      std::erase_if(reductions,
                    [&](const Reduction& other) { return other.results == std::vector{paired->results[0]}; });
      reductions.push_back(*paired);
      ready[id] = ready[paired->results[0]];
    } else {
      const auto op = static_cast<ReduceOp>(term.function);
      sweep_for(term.operands)
          .reductions.push_back({is_positional(op) ? Reduction::Kind::position : Reduction::Kind::plain,
                                 op,
                                 group.terms[term.operands[0]].dtype,
                                 term.operands,
                                 {id},
                                 term.ignores_nan});
      ++ready[id];
    }
  }
  std::vector<int> updates;
  for (int id = 0; id < count(group.stores); ++id) {
    const Store& store = group.stores[id];
    if ((level[store.value] & kAfterAcross) != 0) continue;
    if (!group.axes_where(true).empty() && (level_of(group, store) & kReduced) == 0) phases.row_stores.push_back(id);
    else if (std::ranges::count(group.terms, store.buffer, &Term::buffer) > 0) updates.push_back(id);
    else sweep_for(inputs_of(store)).stores.push_back(id);
  }
  // An update in place comes last, since any sweep may read the old values again.
  for (const int id : updates) sweep_for(inputs_of(group.stores[id]));
  for (const int id : updates) sweep_for(inputs_of(group.stores[id]), count(phases.sweeps) - 1).stores.push_back(id);
  if (phases.sweeps.size() > 1) Holder(group, level).choose(phases);
  return phases;
}

}  // namespace braze
