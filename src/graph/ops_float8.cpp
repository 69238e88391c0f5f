// Float8 is only stored. Its conversions are integer arithmetic, which every device has, and which overflows
// as eager does: to infinity, or for e4m3, which has none, to NaN.

#include <cmath>
#include <limits>

#include "graph/building.h"

namespace braze {
namespace {

constexpr int kNotANumber = 0x7f;
constexpr int kSign = 0x80;

Value shift_left(Value x, int bits) { return apply(ScalarOp::shl, {x, bits}); }
Value shift_right(Value x, int bits) { return apply(ScalarOp::shr, {x, bits}); }

Value from_float8(Value x) {
  const Value bits = cast(bitcast(x, DType::u8), DType::u16);
  const auto as_half = [](Value half) { return cast(bitcast(half, DType::f16), DType::f32); };
  if (x.dtype() == DType::f8e5m2) return as_half(shift_left(bits, 8));
  const Value magnitude = bits & kNotANumber;
  return where(equal(magnitude, kNotANumber), std::numeric_limits<double>::quiet_NaN(),
               as_half(shift_left(bits & kSign, 8) | shift_left(magnitude, 7)) * 256);
}

Value to_float8(Value x, DType dtype) {
  const bool has_infinity = dtype == DType::f8e5m2;
  const int dropped = has_infinity ? 21 : 20;  // bits of float32's fraction
  const int bias = has_infinity ? 15 : 7;
  const Value size = abs(x);
  const Value bits = bitcast(size, DType::u32);
  const Value to_even = (shift_right(bits, dropped) & 1) + ((1 << (dropped - 1)) - 1 - ((127 - bias) << 23));
  const Value normal = apply(ScalarOp::min, {shift_right(bits + to_even, dropped), has_infinity ? 0x7c : kNotANumber});
  // Adding this rounds a tiny value to a whole number of the smallest steps, in the low bits.
  const Value subnormal = bitcast(size + std::ldexp(1, dropped + 1 - bias), DType::u32) & kNotANumber;
  const Value magnitude = where(size < std::ldexp(1, 1 - bias), subnormal, where(is_nan(x), kNotANumber, normal));
  return bitcast(cast(magnitude | (shift_right(bitcast(x, DType::u32), 24) & kSign), DType::u8), dtype);
}

}  // namespace

Value cast_float8(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return is_float8(x.dtype()) ? cast(from_float8(x), dtype) : to_float8(cast(x, DType::f32), dtype);
}

}  // namespace braze
