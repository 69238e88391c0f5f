#include "base/facts.h"

#include <bit>
#include <limits>
#include <numeric>

#include "base/integers.h"

namespace braze {
namespace {

constexpr std::int64_t kHighest = std::numeric_limits<std::int64_t>::max();

}  // namespace

bool all_hold(std::span<const Fact> facts, std::span<const std::int64_t> symbols) {
  return std::ranges::all_of(facts, [&](const Fact& fact) {
    const std::int64_t value = evaluate(fact.size, symbols);
    return fact.low <= value && value <= fact.high;
  });
}

bool Facts::less(const Size& a, const Size& b) {
  const Size gap = b - a;
  const bool answer = evaluate(gap, symbols_) > 0;
  record(gap, answer ? 1 : -kHighest, answer ? kHighest : 0);
  return answer;
}

bool Facts::equal(const Size& a, const Size& b) {
  const Size gap = b - a;
  const std::int64_t value = evaluate(gap, symbols_);
  if (value < 0) record(gap, -kHighest, -1);
  else record(gap, value > 0 ? 1 : 0, value > 0 ? kHighest : 0);
  return value == 0;
}

std::int64_t Facts::ceiling(const Size& size, int finer) {
  if (size.is_constant()) return size.offset();
  // The multiples of one symbol change class together, which keeps the number of plans small.
  const std::int64_t factor = common_factor(size);
  const Size core = floor_div(size, factor);
  const std::int64_t value = evaluate(core, symbols_);
  if (value <= 1) return fix(size);
  const auto half = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(value)) / 2);
  const std::int64_t step = std::max<std::int64_t>(half >> finer, 1);
  const std::int64_t top = divide_up(value, step) * step;
  record(core, top - step + 1, top);
  return top * factor;
}

std::int64_t Facts::fix(const Size& size) {
  const std::int64_t value = evaluate(size, symbols_);
  record(size, value, value);
  return value;
}

void Facts::note_even_divisions(const Size& size) {
  for_each_atom(size, [&](const Atom& atom) {
    const Atom* symbol =
        atom.kind == Atom::Kind::floor_div && atom.right.is_constant() ? sole_atom(atom.left) : nullptr;
    if (symbol == nullptr || !symbol->is_leaf() || !divisible(atom.left, atom.right.offset())) return;
    std::int64_t& divisor = divisors_.try_emplace(symbol->id, 1).first->second;
    divisor = std::lcm(divisor, atom.right.offset());
  });
}

Size Facts::settle(const Atom& atom) {
  if (atom.is_leaf()) {
    Size symbol = Size::symbol(atom.id);
    if (pinned_.contains(atom.id) || less(symbol, 2)) return fix(symbol);
    const auto divisor = divisors_.find(atom.id);
    return divisor == divisors_.end() ? symbol : floor_div(symbol, divisor->second) * divisor->second;
  }
  const Size left = settle(atom.left);
  const Size right = settle(atom.right);
  if (atom.kind == Atom::Kind::floor_div) return floor_div(left, right);
  return less(left, right) == (atom.kind == Atom::Kind::min) ? left : right;
}

Size Facts::settle(const Size& size) {
  Size sum = size.offset();
  for (const Monomial& monomial : size.monomials()) {
    Size term = monomial.coefficient;
    for (const AtomPtr& atom : monomial.factors) term = term * settle(*atom);
    sum = sum + term;
  }
  return sum;
}

void Facts::record(const Size& size, std::int64_t low, std::int64_t high) {
  if (size.is_constant()) return;
  const auto [entry, is_new] = positions_.try_emplace(size, count(recorded_));
  if (is_new) recorded_.push_back({size, low, high});
  Fact& fact = recorded_[entry->second];
  fact.low = std::max(fact.low, low);
  fact.high = std::min(fact.high, high);
}

}  // namespace braze
