// Index maps: the same polynomials as sizes, with bounded variables among their atoms.
//
// There is no remainder atom: `i % 6` is `i - 6 * (i / 6)`. So a reshape and its inverse cancel by
// plain addition, and alignment shows as a common factor of the coefficients.
#pragma once

#include <functional>
#include <optional>

#include "braze/size.h"

namespace braze {

struct Atom {
  /// A `lookup` is a variable whose value comes from data, as in a gather.
  enum class Kind : std::uint8_t { symbol, variable, lookup, floor_div, min, max };

  Kind kind;
  int id;
  Size left, right;  // `left` is the extent of a variable or a lookup
  std::size_t hash;
  bool varies;  // whether it holds a variable or a lookup

  bool is_leaf() const { return kind <= Kind::lookup; }
};

using AtomPtr = std::shared_ptr<const Atom>;

struct Monomial {
  std::int64_t coefficient;
  std::vector<AtomPtr> factors;
};

inline std::size_t hash_value(const Size& size) { return size.hash(); }

Size make_atom(Atom::Kind kind, int id, const Size& left = 0, const Size& right = 0);
Size as_size(const AtomPtr& atom);
/// Ranges over [0, extent). With an extent of 1 it is the constant 0.
Size variable(int id, const Size& extent);
Size lookup(int id, const Size& extent);
/// The atom that `size` consists of, if it is no more than that.
const Atom* sole_atom(const Size& size);

bool varies(const Size& index);
bool depends_on(const Size& index, int variable_id);
/// Visits every atom, operands first. The extents of variables are not entered.
void for_each_atom(const Size& index, const std::function<void(const Atom&)>& visit);

/// Replaces the leaves for which `replace` has an answer, and simplifies.
using Substitution = std::function<std::optional<Size>(const Atom&)>;
Size substitute(const Size& index, const Substitution& replace);
Size substitute_variable(const Size& index, int variable_id, const Size& value);
/// Replaces variable `i` with `values[i]`.
Size substitute_variables(const Size& index, std::span<const Size> values);
std::int64_t evaluate(const Size& size, std::span<const std::int64_t> symbols);

/// The factor of a variable on which `index` depends linearly, or not at all.
std::optional<Size> stride_of(const Size& index, int variable_id);
/// How far `index` moves when one variable goes from 0 to 1 and all others stay at 0.
Size first_step(const Size& index, int variable_id);
std::optional<Size> exact_div(const Size& a, const Size& divisor);
/// The largest integer known to divide `index`; 0 for 0.
std::int64_t common_factor(const Size& index);

/// Inclusive limits in terms of symbols alone.
struct Bounds {
  Size low, high;
};
std::optional<Bounds> bounds(const Size& index);
bool provably_nonnegative(const Size& index);
inline bool provably_negative(const Size& index) { return provably_nonnegative(-index - 1); }
inline bool provably_within(const Size& index, const Size& extent) {
  return provably_nonnegative(index) && provably_negative(index - extent);
}

Size dot(std::span<const Size> index, std::span<const Size> strides);
/// The row-major digits of `flat`. The first digit is not wrapped.
std::vector<Size> unflatten(const Size& flat, std::span<const Size> extents);

}  // namespace braze
