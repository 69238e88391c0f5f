// The canonical form of polynomials: sums, products, comparison and printing.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/containers.h"
#include "base/errors.h"
#include "base/index.h"

namespace braze {
namespace {

using Order = std::strong_ordering;

Order compare(const Size& a, const Size& b);

Order compare(const AtomPtr& a, const AtomPtr& b) {
  if (a == b) return Order::equal;
  if (const Order order = std::tie(a->kind, a->id, a->hash) <=> std::tie(b->kind, b->id, b->hash); order != 0)
    return order;
  const Order order = compare(a->left, b->left);
  return order != 0 ? order : compare(a->right, b->right);
}

Order compare_factors(const Monomial& a, const Monomial& b) {
  return std::lexicographical_compare_three_way(a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
                                                [](const AtomPtr& x, const AtomPtr& y) { return compare(x, y); });
}

Order compare(const Size& a, const Size& b) {
  if (a.offset() != b.offset()) return a.offset() <=> b.offset();
  const auto left = a.monomials();
  const auto right = b.monomials();
  return std::lexicographical_compare_three_way(
      left.begin(), left.end(), right.begin(), right.end(), [](const Monomial& x, const Monomial& y) {
        return x.coefficient != y.coefficient ? x.coefficient <=> y.coefficient : compare_factors(x, y);
      });
}

std::int64_t times(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) refuse("the size {} * {} does not fit in 64 bits", a, b);
  return result;
}

std::int64_t plus(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (__builtin_add_overflow(a, b, &result)) refuse("the size {} + {} does not fit in 64 bits", a, b);
  return result;
}

std::string to_string(const Atom& atom) {
  constexpr std::array<std::string_view, 6> kNames{"s", "i", "t", "div", "min", "max"};
  const std::string_view name = kNames.at(static_cast<int>(atom.kind));
  if (atom.is_leaf()) return fmt::format("{}{}", name, atom.id);
  return fmt::format("{}({}, {})", name, to_string(atom.left), to_string(atom.right));
}

}  // namespace

Size::Size(std::vector<Monomial> monomials, std::int64_t offset) : offset_(offset) {
  std::ranges::sort(monomials, [](const Monomial& a, const Monomial& b) { return compare_factors(a, b) < 0; });
  std::vector<Monomial> merged;
  merged.reserve(monomials.size());
  for (Monomial& monomial : monomials) {
    if (monomial.factors.empty()) {
      offset_ = plus(offset_, monomial.coefficient);
    } else if (!merged.empty() && compare_factors(merged.back(), monomial) == 0) {
      merged.back().coefficient = plus(merged.back().coefficient, monomial.coefficient);
    } else {
      merged.push_back(std::move(monomial));
    }
  }
  std::erase_if(merged, [](const Monomial& monomial) { return monomial.coefficient == 0; });
  if (!merged.empty()) monomials_ = std::make_shared<const std::vector<Monomial>>(std::move(merged));
}

Size Size::symbol(int id) { return make_atom(Atom::Kind::symbol, id); }

std::span<const Monomial> Size::monomials() const {
  return monomials_ ? std::span<const Monomial>(*monomials_) : std::span<const Monomial>();
}

std::size_t Size::hash() const {
  std::size_t seed = hash_all(offset_);
  for (const Monomial& monomial : monomials()) {
    boost::hash_combine(seed, monomial.coefficient);
    for (const AtomPtr& atom : monomial.factors) boost::hash_combine(seed, atom->hash);
  }
  return seed;
}

Size operator+(const Size& a, const Size& b) {
  const std::int64_t offset = plus(a.offset_, b.offset_);
  if (a.is_constant() || b.is_constant()) {
    Size sum = a.is_constant() ? b : a;
    sum.offset_ = offset;
    return sum;
  }
  std::vector<Monomial> both = *a.monomials_;
  both.insert(both.end(), b.monomials_->begin(), b.monomials_->end());
  return {std::move(both), offset};
}

Size operator*(const Size& a, const Size& b) {
  if (a == 1 || b == 1) return a == 1 ? b : a;
  std::vector<Monomial> products;
  for (const Monomial& x : a.monomials()) {
    if (b.offset_ != 0) products.push_back({times(x.coefficient, b.offset_), x.factors});
    for (const Monomial& y : b.monomials()) {
      Monomial& both = products.emplace_back(Monomial{times(x.coefficient, y.coefficient), {}});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(both.factors),
                         [](const AtomPtr& p, const AtomPtr& q) { return compare(p, q) < 0; });
    }
  }
  if (a.offset_ != 0) {
    for (const Monomial& y : b.monomials()) products.push_back({times(a.offset_, y.coefficient), y.factors});
  }
  return {std::move(products), times(a.offset_, b.offset_)};
}

bool operator==(const Size& a, const Size& b) {
  return a.offset_ == b.offset_ && (a.monomials_ == b.monomials_ || compare(a, b) == 0);
}

Size make_atom(Atom::Kind kind, int id, const Size& left, const Size& right) {
  const bool moves = kind == Atom::Kind::variable || kind == Atom::Kind::lookup || varies(left) || varies(right);
  return as_size(std::make_shared<const Atom>(Atom{kind, id, left, right, hash_all(kind, id, left, right), moves}));
}

Size as_size(const AtomPtr& atom) { return {{Monomial{1, {atom}}}, 0}; }

Size product(std::span<const Size> sizes) {
  Size result = 1;
  for (const Size& size : sizes) result = result * size;
  return result;
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (int i = count(shape) - 1; i > 0; --i) strides[i - 1] = strides[i] * shape[i];
  return strides;
}

std::string to_string(const Size& size) {
  std::string text;
  const auto append = [&](std::int64_t coefficient, const std::vector<std::string>& factors) {
    std::string number = fmt::to_string(coefficient);
    if (coefficient < 0) number.erase(0, 1);
    if (!text.empty()) text += coefficient < 0 ? " - " : " + ";
    else if (coefficient < 0) text += "-";
    if (number != "1" || factors.empty()) text += factors.empty() ? number : number + "*";
    text += fmt::format("{}", fmt::join(factors, "*"));
  };
  for (const Monomial& monomial : size.monomials()) {
    append(monomial.coefficient, map(monomial.factors, [](const AtomPtr& atom) { return to_string(*atom); }));
  }
  if (size.offset() != 0 || text.empty()) append(size.offset(), {});
  return text;
}

std::string to_string(const Shape& shape) {
  return fmt::format("[{}]", fmt::join(map(shape, [](const Size& size) { return to_string(size); }), ", "));
}

}  // namespace braze
