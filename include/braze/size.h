#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace braze {

struct Monomial;

/// A symbolic integer: a polynomial over symbols, bounded variables, floor divisions, minima and maxima.
/// It is kept in one canonical form, so `==` compares structure. Symbols are never negative.
class Size {
 public:
  Size(std::int64_t value = 0) : offset_(value) {}  // NOLINT(google-explicit-constructor)
  Size(std::vector<Monomial> monomials, std::int64_t offset);

  static Size symbol(int id);

  bool is_constant() const { return !monomials_; }
  /// The constant part: all of it when `is_constant()`.
  std::int64_t offset() const { return offset_; }
  std::span<const Monomial> monomials() const;
  std::size_t hash() const;

  friend Size operator+(const Size& a, const Size& b);
  friend Size operator*(const Size& a, const Size& b);
  friend Size operator-(const Size& a) { return a * -1; }
  friend Size operator-(const Size& a, const Size& b) { return a + -b; }
  friend bool operator==(const Size& a, const Size& b);

 private:
  std::shared_ptr<const std::vector<Monomial>> monomials_;
  std::int64_t offset_;
};

using Shape = std::vector<Size>;

/// Divisors are positive.
Size floor_div(const Size& a, const Size& divisor);
Size ceil_div(const Size& a, const Size& divisor);
Size mod(const Size& a, const Size& divisor);
Size min(const Size& a, const Size& b);
Size max(const Size& a, const Size& b);
Size product(std::span<const Size> sizes);
Shape row_major_strides(const Shape& shape);

std::string to_string(const Size& size);
std::string to_string(const Shape& shape);

}  // namespace braze
