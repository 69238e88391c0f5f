// Walking, substituting and evaluating index maps.
#include "base/index.h"

#include <numeric>

#include "base/containers.h"
#include "base/errors.h"

namespace braze {
namespace {

using Kind = Atom::Kind;

bool depends_on(const Atom& atom, int id) {
  if (atom.is_leaf()) return atom.kind == Kind::variable && atom.id == id;
  return atom.varies && (depends_on(atom.left, id) || depends_on(atom.right, id));
}

Size combine(Kind kind, const Size& left, const Size& right) {
  if (kind == Kind::floor_div) return floor_div(left, right);
  return kind == Kind::min ? min(left, right) : max(left, right);
}

std::optional<Size> substitute(const Atom& atom, const Substitution& replace) {
  if (atom.is_leaf()) return replace(atom);
  const Size left = substitute(atom.left, replace);
  const Size right = substitute(atom.right, replace);
  if (left == atom.left && right == atom.right) return std::nullopt;
  return combine(atom.kind, left, right);
}

}  // namespace

Size variable(int id, const Size& extent) { return extent == 1 ? 0 : make_atom(Kind::variable, id, extent); }
Size lookup(int id, const Size& extent) { return make_atom(Kind::lookup, id, extent); }

const Atom* sole_atom(const Size& size) {
  if (size.offset() != 0 || size.monomials().size() != 1) return nullptr;
  const Monomial& only = size.monomials()[0];
  return only.coefficient == 1 && only.factors.size() == 1 ? only.factors[0].get() : nullptr;
}

bool varies(const Size& index) {
  return std::ranges::any_of(index.monomials(), [](const Monomial& monomial) {
    return std::ranges::any_of(monomial.factors, [](const AtomPtr& atom) { return atom->varies; });
  });
}

bool depends_on(const Size& index, int variable_id) {
  return std::ranges::any_of(index.monomials(), [&](const Monomial& monomial) {
    return std::ranges::any_of(monomial.factors, [&](const AtomPtr& atom) { return depends_on(*atom, variable_id); });
  });
}

void for_each_atom(const Size& index, const std::function<void(const Atom&)>& visit) {
  for (const Monomial& monomial : index.monomials()) {
    for (const AtomPtr& atom : monomial.factors) {
      if (!atom->is_leaf()) {
        for_each_atom(atom->left, visit);
        for_each_atom(atom->right, visit);
      }
      visit(*atom);
    }
  }
}

Size substitute(const Size& index, const Substitution& replace) {
  std::vector<Monomial> sum;
  bool changed = false;
  for (const Monomial& monomial : index.monomials()) {
    Monomial untouched{monomial.coefficient, {}};
    Size replaced = 1;
    for (const AtomPtr& atom : monomial.factors) {
      if (const std::optional<Size> value = substitute(*atom, replace)) {
        replaced = replaced * *value;
        changed = true;
      } else {
        untouched.factors.push_back(atom);
      }
    }
    const Size term = replaced * Size({std::move(untouched)}, 0);
    sum.insert(sum.end(), term.monomials().begin(), term.monomials().end());
    sum.push_back({term.offset(), {}});
  }
  return changed ? Size(std::move(sum), index.offset()) : index;
}

Size substitute_variable(const Size& index, int variable_id, const Size& value) {
  return substitute(
      index, [&](const Atom& leaf) { return depends_on(leaf, variable_id) ? std::optional(value) : std::nullopt; });
}

Size substitute_variables(const Size& index, std::span<const Size> values) {
  return substitute(index, [&](const Atom& leaf) {
    return leaf.kind == Kind::variable ? std::optional(values[leaf.id]) : std::nullopt;
  });
}

std::int64_t evaluate(const Size& size, std::span<const std::int64_t> symbols) {
  auto sum = static_cast<std::uint64_t>(size.offset());
  for (const Monomial& monomial : size.monomials()) {
    auto term = static_cast<std::uint64_t>(monomial.coefficient);
    for (const AtomPtr& atom : monomial.factors) {
      invariant(!atom->varies, "only sizes are evaluated on the host");
      term *= atom->is_leaf()
                  ? symbols[atom->id]
                  : combine(atom->kind, evaluate(atom->left, symbols), evaluate(atom->right, symbols)).offset();
    }
    sum += term;
  }
  return static_cast<std::int64_t>(sum);
}

std::optional<Size> stride_of(const Size& index, int variable_id) {
  std::vector<Monomial> stride;
  for (const Monomial& monomial : index.monomials()) {
    const auto found =
        std::ranges::find_if(monomial.factors, [&](const AtomPtr& atom) { return depends_on(*atom, variable_id); });
    if (found == monomial.factors.end()) continue;
    if (!(*found)->is_leaf()) return std::nullopt;
    Monomial& rest = stride.emplace_back(monomial);
    rest.factors.erase(rest.factors.begin() + (found - monomial.factors.begin()));
  }
  const Size result(std::move(stride), 0);
  return varies(result) ? std::nullopt : std::optional(result);
}

Size first_step(const Size& index, int variable_id) {
  if (const std::optional<Size> stride = stride_of(index, variable_id)) return *stride;
  const auto at = [&](int position) {
    return substitute(index, [&](const Atom& leaf) {
      return leaf.varies ? std::optional<Size>(depends_on(leaf, variable_id) ? position : 0) : std::nullopt;
    });
  };
  return at(1) - at(0);
}

std::int64_t common_factor(const Size& index) {
  std::int64_t factor = std::abs(index.offset());
  for (const Monomial& monomial : index.monomials()) factor = std::gcd(factor, monomial.coefficient);
  return factor;
}

Size dot(std::span<const Size> index, std::span<const Size> strides) {
  Size sum = 0;
  for (int i = 0; i < count(index); ++i) sum = sum + index[i] * strides[i];
  return sum;
}

std::vector<Size> unflatten(const Size& flat, std::span<const Size> extents) {
  std::vector<Size> digits(extents.size());
  Size rest = flat;
  for (int i = count(extents) - 1; i > 0; --i) {
    const Size outer = floor_div(rest, extents[i]);
    digits[i] = rest - outer * extents[i];
    rest = outer;
  }
  if (!digits.empty()) digits[0] = rest;
  return digits;
}

}  // namespace braze
