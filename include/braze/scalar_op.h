#pragma once

#include <cstdint>
#include <string_view>

namespace braze {

/// Functions of single elements. All operands share a dtype, except the condition of `select`.
///
/// `max` and `min` propagate NaN, and `fmax` and `fmin` ignore it, and `any_max` and `any_min` may do either.
/// Integer `div` and `rem` truncate.
/// The `quick_` functions are good to about 20 bits, for results that are rounded to 16, and for terms that
/// only correct a larger one.
enum class ScalarOp : std::uint8_t {
  // clang-format off
  neg, abs, bit_not, floor, ceil, trunc, round, sqrt, rsqrt,
  exp, exp2, expm1, log, log2, log10, log1p, sin, cos, tan, asin, acos, atan,
  sinh, cosh, tanh, asinh, acosh, atanh, erf, erfc, lgamma, quick_exp, quick_reciprocal,
  add, sub, mul, div, rem, pow, atan2, hypot, copysign, max, min, fmax, fmin, any_max, any_min,
  bit_and, bit_or, bit_xor, shl, shr, eq, ne, lt, le, fma, select,
  // clang-format on
};
inline constexpr int kScalarOpCount = static_cast<int>(ScalarOp::select) + 1;

/// `argmax` and `argmin` give the first position, in row-major order of the reduced axes.
enum class ReduceOp : std::uint8_t { sum, prod, max, min, argmax, argmin };
inline constexpr int kReduceOpCount = static_cast<int>(ReduceOp::argmin) + 1;

std::string_view name(ScalarOp op);
std::string_view name(ReduceOp op);
inline bool is_positional(ReduceOp op) { return op == ReduceOp::argmax || op == ReduceOp::argmin; }

}  // namespace braze
