// Division, minima and maxima of polynomials, and the bounds that let them simplify.
#include <numeric>

#include "base/containers.h"
#include "base/index.h"

namespace braze {
namespace {

using Kind = Atom::Kind;

Size from(const Monomial& monomial) { return {{monomial}, 0}; }

std::vector<Monomial> with_offset(const Size& size) {
  std::vector<Monomial> all(size.monomials().begin(), size.monomials().end());
  if (size.offset() != 0) all.push_back({size.offset(), {}});
  return all;
}

std::optional<Monomial> divide(Monomial a, const Monomial& divisor) {
  if (a.coefficient % divisor.coefficient != 0) return std::nullopt;
  a.coefficient /= divisor.coefficient;
  for (const AtomPtr& factor : divisor.factors) {
    const auto found = std::ranges::find_if(a.factors, [&](const AtomPtr& atom) {
      return atom == factor || (atom->hash == factor->hash && as_size(atom) == as_size(factor));
    });
    if (found == a.factors.end()) return std::nullopt;
    a.factors.erase(found);
  }
  return a;
}

/// a = quotient * divisor + rest, for a quotient that takes what divides evenly.
std::pair<Size, Size> long_division(const Size& a, const Size& divisor) {
  constexpr int kMostSteps = 32;  // the order of monomials does not promise that the division ends
  const std::vector<Monomial> parts = with_offset(divisor);
  const Monomial& leading = *std::ranges::max_element(parts, {}, [](const Monomial& m) { return m.factors.size(); });
  Size quotient = 0;
  Size rest = a;
  for (int step = 0; step < kMostSteps; ++step) {
    std::vector<Monomial> taken;
    for (const Monomial& monomial : with_offset(rest)) {
      if (std::optional<Monomial> part = divide(monomial, leading)) taken.push_back(std::move(*part));
    }
    if (taken.empty()) break;
    const Size more(std::move(taken), 0);
    quotient = quotient + more;
    rest = rest - more * divisor;
  }
  return {quotient, rest};
}

std::int64_t floor_div(std::int64_t a, std::int64_t b) {
  if (b <= 0) return 0;  // only the sizes of an empty tensor get here
  return a / b - (a % b < 0 ? 1 : 0);
}

/// Writes `k * (n / d)` as `(k / d) * (n - r)` with `r` in [0, d), where that cancels other terms.
/// This recovers the range of a remainder: `i - 6 * (i / 6)` becomes `r`.
Size expose_remainders(Size index) {
  int remainder_id = -1;
  for (const Monomial& monomial : with_offset(index)) {
    for (const AtomPtr& atom : monomial.factors) {
      if (atom->kind != Kind::floor_div) continue;
      const std::optional<Size> multiple = exact_div(from(monomial), as_size(atom) * atom->right);
      if (!multiple) continue;
      const Size rest = index - from(monomial) + *multiple * atom->left;
      if (rest.monomials().size() + 2 > index.monomials().size()) continue;
      index = rest - *multiple * variable(remainder_id--, atom->right);
      break;
    }
  }
  return index;
}

bool is_nonnegative(const Atom& atom) {
  if (atom.is_leaf()) return true;
  if (atom.kind == Kind::floor_div) return provably_nonnegative(atom.left);
  if (atom.kind == Kind::min) return provably_nonnegative(atom.left) && provably_nonnegative(atom.right);
  return provably_nonnegative(atom.left) || provably_nonnegative(atom.right);
}

bool has_only_nonnegative_terms(const Size& size) {
  return size.offset() >= 0 && std::ranges::all_of(size.monomials(), [](const Monomial& monomial) {
           return monomial.coefficient > 0 &&
                  std::ranges::all_of(monomial.factors, [](const AtomPtr& atom) { return is_nonnegative(*atom); });
         });
}

std::optional<Bounds> bounds(const AtomPtr& atom) {
  if (!atom->varies) return Bounds{as_size(atom), as_size(atom)};
  if (atom->is_leaf()) return Bounds{0, atom->left - 1};
  const std::optional<Bounds> left = bounds(atom->left);
  const std::optional<Bounds> right = bounds(atom->right);
  if (!left || !right) return std::nullopt;
  if (atom->kind == Kind::min) return Bounds{min(left->low, right->low), min(left->high, right->high)};
  if (atom->kind == Kind::max) return Bounds{max(left->low, right->low), max(left->high, right->high)};
  return Bounds{floor_div(left->low, atom->right), floor_div(left->high, atom->right)};
}

/// (8 * p + lane) / 32 is p / 4 when lane < 8: parts too small to carry drop out.
std::optional<Size> drop_low_digits(const Size& a, const Size& divisor) {
  std::int64_t best = 1;
  Size high;
  for (const Monomial& monomial : a.monomials()) {
    const std::int64_t unit = std::gcd(monomial.coefficient, common_factor(divisor));
    if (unit <= best) continue;
    const auto [quotient, rest] = long_division(a - a.offset(), unit);
    const std::int64_t carried = floor_div(a.offset(), unit);
    if (!provably_within(rest + (a.offset() - carried * unit), unit)) continue;
    best = unit;
    high = quotient + carried;
  }
  if (best == 1) return std::nullopt;
  return floor_div(high, long_division(divisor, best).first);
}

}  // namespace

std::optional<Size> exact_div(const Size& a, const Size& divisor) {
  if (divisor == 0) return std::nullopt;
  if (a.is_constant() && divisor.is_constant()) {
    return a.offset() % divisor.offset() == 0 ? std::optional<Size>(a.offset() / divisor.offset()) : std::nullopt;
  }
  const auto [quotient, rest] = long_division(a, divisor);
  return rest == 0 ? std::optional(quotient) : std::nullopt;
}

Size floor_div(const Size& a, const Size& divisor) {
  if (divisor == 1) return a;
  if (divisor.is_constant() && (a.is_constant() || divisor.offset() <= 0))
    return floor_div(a.offset(), divisor.offset());
  auto [quotient, rest] = long_division(a, divisor);
  if (divisor.is_constant()) {
    const std::int64_t carried = floor_div(rest.offset(), divisor.offset());
    quotient = quotient + carried;
    rest = rest - divisor * carried;
  }
  if (rest == 0 || provably_within(rest, divisor)) return quotient;
  if (rest == -1 || provably_within(rest + divisor, divisor)) return quotient - 1;
  if (const std::optional<Size> simpler = drop_low_digits(rest, divisor)) return quotient + *simpler;
  const Size moving = rest - rest.offset();
  if (const Atom* inner = sole_atom(moving); inner != nullptr && inner->kind == Kind::floor_div) {
    return quotient + floor_div(inner->left + inner->right * rest.offset(), inner->right * divisor);
  }
  return quotient + make_atom(Kind::floor_div, 0, rest, divisor);
}

Size ceil_div(const Size& a, const Size& divisor) { return floor_div(a - 1, divisor) + 1; }
Size mod(const Size& a, const Size& divisor) { return a - floor_div(a, divisor) * divisor; }

Size min(const Size& a, const Size& b) {
  if (provably_nonnegative(b - a)) return a;
  if (provably_nonnegative(a - b)) return b;
  return a.hash() < b.hash() ? make_atom(Kind::min, 0, a, b) : make_atom(Kind::min, 0, b, a);
}

Size max(const Size& a, const Size& b) {
  if (provably_nonnegative(b - a)) return b;
  if (provably_nonnegative(a - b)) return a;
  return a.hash() < b.hash() ? make_atom(Kind::max, 0, a, b) : make_atom(Kind::max, 0, b, a);
}

std::optional<Bounds> bounds(const Size& index) {
  if (index.is_constant()) return Bounds{index, index};
  const Size exposed = expose_remainders(index);
  // Terms that share their varying factors are bounded together: (s0 - 1) * i is never negative.
  std::vector<Size> moving;
  std::vector<Size> scales;
  for (const Monomial& monomial : exposed.monomials()) {
    Monomial fixed{monomial.coefficient, {}};
    Monomial varying{1, {}};
    for (const AtomPtr& atom : monomial.factors) (atom->varies ? varying : fixed).factors.push_back(atom);
    const int position = intern(moving, from(varying));
    scales.resize(moving.size());
    scales[position] = scales[position] + from(fixed);
  }
  Bounds sum{exposed.offset(), exposed.offset()};
  for (int i = 0; i < count(moving); ++i) {
    Bounds part{1, 1};
    if (!moving[i].is_constant()) {
      const std::vector<AtomPtr>& factors = moving[i].monomials()[0].factors;
      const std::optional<Bounds> only = factors.size() == 1 ? bounds(factors[0]) : std::nullopt;
      if (!only) return std::nullopt;
      part = *only;
      if (!has_only_nonnegative_terms(scales[i])) {
        const Size reach = has_only_nonnegative_terms(-scales[i]) ? 0 : max(scales[i], 0) * (part.high - part.low);
        part = {part.high, part.low};
        sum = {sum.low - reach, sum.high + reach};
      }
    }
    sum = {sum.low + scales[i] * part.low, sum.high + scales[i] * part.high};
  }
  return sum;
}

bool provably_nonnegative(const Size& index) {
  if (index.is_constant() || has_only_nonnegative_terms(index)) return index.offset() >= 0;
  const std::optional<Bounds> range = bounds(index);
  if (!range) return false;
  // The first bound can leave a remainder of symbols, as in n - 8 * (n / 8).
  if (varies(index) && !range->low.is_constant()) return provably_nonnegative(range->low);
  return has_only_nonnegative_terms(range->low);
}

}  // namespace braze
