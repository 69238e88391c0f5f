#include "base/scalar.h"

#include <array>
#include <cmath>
#include <limits>

#include "base/errors.h"

namespace braze {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

#define BRAZE_REAL(expression) []([[maybe_unused]] double a, [[maybe_unused]] double b) -> double { return expression; }
#define BRAZE_LIBM(function, cost, accuracy) \
  {#function, 1, Domain::floats, cost, BRAZE_REAL(std::function(a)), accuracy}

constexpr std::array<ScalarOpInfo, kScalarOpCount> kOps{{
    {"neg", 1, Domain::numbers, 1, BRAZE_REAL(-a), ""},
    {"abs", 1, Domain::numbers, 1, BRAZE_REAL(std::abs(a)), ""},
    {"bit_not", 1, Domain::bits, 1, nullptr, ""},
    BRAZE_LIBM(floor, 2, ""),
    BRAZE_LIBM(ceil, 2, ""),
    BRAZE_LIBM(trunc, 2, ""),
    {"round", 1, Domain::floats, 2, BRAZE_REAL(std::nearbyint(a)), ""},
    BRAZE_LIBM(sqrt, 8, ""),
    {"rsqrt", 1, Domain::floats, 5, BRAZE_REAL(1 / std::sqrt(a)), ""},
    BRAZE_LIBM(exp, 8, "u10"),
    BRAZE_LIBM(exp2, 5, "u10"),
    BRAZE_LIBM(expm1, 20, "u10"),
    BRAZE_LIBM(log, 22, "u10"),
    BRAZE_LIBM(log2, 22, "u35"),
    BRAZE_LIBM(log10, 22, "u10"),
    BRAZE_LIBM(log1p, 25, "u10"),
    BRAZE_LIBM(sin, 30, "u35"),
    BRAZE_LIBM(cos, 30, "u35"),
    BRAZE_LIBM(tan, 35, "u35"),
    BRAZE_LIBM(asin, 25, "u35"),
    BRAZE_LIBM(acos, 25, "u35"),
    BRAZE_LIBM(atan, 20, "u35"),
    BRAZE_LIBM(sinh, 25, "u10"),
    BRAZE_LIBM(cosh, 15, "u10"),
    BRAZE_LIBM(tanh, 16, "u10"),
    BRAZE_LIBM(asinh, 45, "u10"),
    BRAZE_LIBM(acosh, 45, "u10"),
    BRAZE_LIBM(atanh, 35, "u10"),
    BRAZE_LIBM(erf, 22, "u10"),
    BRAZE_LIBM(erfc, 45, "u15"),
    BRAZE_LIBM(lgamma, 90, "u10"),
    {"quick_exp", 1, Domain::floats, 4, BRAZE_REAL(std::exp(a)), ""},
    {"quick_reciprocal", 1, Domain::floats, 3, BRAZE_REAL(1 / a), ""},
    {"add", 2, Domain::numbers, 1, BRAZE_REAL(a + b), ""},
    {"sub", 2, Domain::numbers, 1, BRAZE_REAL(a - b), ""},
    {"mul", 2, Domain::numbers, 1, BRAZE_REAL((a * b)), ""},
    {"div", 2, Domain::numbers, 9, BRAZE_REAL(a / b), ""},
    {"rem", 2, Domain::numbers, 30, BRAZE_REAL(std::fmod(a, b)), ""},
    {"pow", 2, Domain::floats, 60, BRAZE_REAL(std::pow(a, b)), "u10"},
    {"atan2", 2, Domain::floats, 45, BRAZE_REAL(std::atan2(a, b)), "u10"},
    {"hypot", 2, Domain::floats, 20, BRAZE_REAL(std::hypot(a, b)), "u05"},
    {"copysign", 2, Domain::floats, 1, BRAZE_REAL(std::copysign(a, b)), ""},
    {"max", 2, Domain::numbers, 1, BRAZE_REAL(a > b || std::isnan(a) ? a : b), ""},
    {"min", 2, Domain::numbers, 1, BRAZE_REAL(a < b || std::isnan(a) ? a : b), ""},
    {"fmax", 2, Domain::floats, 1, BRAZE_REAL(std::fmax(a, b)), ""},
    {"fmin", 2, Domain::floats, 1, BRAZE_REAL(std::fmin(a, b)), ""},
    {"any_max", 2, Domain::floats, 1, BRAZE_REAL(a > b ? a : b), ""},
    {"any_min", 2, Domain::floats, 1, BRAZE_REAL(a < b ? a : b), ""},
    {"bit_and", 2, Domain::bits, 1, nullptr, ""},
    {"bit_or", 2, Domain::bits, 1, nullptr, ""},
    {"bit_xor", 2, Domain::bits, 1, nullptr, ""},
    {"shl", 2, Domain::integers, 1, nullptr, ""},
    {"shr", 2, Domain::integers, 1, nullptr, ""},
    {"eq", 2, Domain::all, 1, BRAZE_REAL(a == b), ""},
    {"ne", 2, Domain::all, 1, BRAZE_REAL(a != b), ""},
    {"lt", 2, Domain::all, 1, BRAZE_REAL(a < b), ""},
    {"le", 2, Domain::all, 1, BRAZE_REAL(a <= b), ""},
    {"fma", 3, Domain::floats, 1, nullptr, ""},
    {"select", 3, Domain::all, 1, nullptr, ""},
}};

#undef BRAZE_LIBM
#undef BRAZE_REAL

std::uint16_t to_bfloat16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return std::isnan(value) ? 0x7fc0 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

Scalar rounded(double value, DType dtype) {
  if (dtype == DType::f64) return Scalar::of(value);
  if (dtype == DType::f32) return Scalar::of(static_cast<float>(value));
  return decode(encode(Scalar::of(value), dtype), dtype);
}

Scalar wrapped(std::uint64_t value, DType dtype) {
  if (dtype == DType::boolean) return {static_cast<std::int64_t>(value & 1)};
  const int unused = 64 - 8 * bytes(dtype);
  value <<= unused;
  return {is_signed(dtype) ? static_cast<std::int64_t>(value) >> unused : static_cast<std::int64_t>(value >> unused)};
}

std::uint64_t evaluate_integer(ScalarOp op, DType dtype, std::int64_t a, std::int64_t b) {
  const auto x = static_cast<std::uint64_t>(a);
  const auto y = static_cast<std::uint64_t>(b);
  const bool sign = is_signed(dtype);
  const bool less = sign ? a < b : x < y;
  const std::uint64_t width = 8ULL * bytes(dtype);
  switch (op) {
    case ScalarOp::neg: return -x;
    case ScalarOp::abs: return sign && a < 0 ? -x : x;
    case ScalarOp::bit_not: return ~x;
    case ScalarOp::add: return x + y;
    case ScalarOp::sub: return x - y;
    case ScalarOp::mul: return x * y;
    case ScalarOp::div:
      if (b == 0 || !sign) return b == 0 ? 0 : x / y;
      return b == -1 ? -x : a / b;
    case ScalarOp::rem:
      if (b == 0 || !sign) return b == 0 ? 0 : x % y;
      return b == -1 ? 0 : a % b;
    case ScalarOp::max: return less ? y : x;
    case ScalarOp::min: return less ? x : y;
    case ScalarOp::bit_and: return x & y;
    case ScalarOp::bit_or: return x | y;
    case ScalarOp::bit_xor: return x ^ y;
    case ScalarOp::shl: return y < width ? x << y : 0;
    case ScalarOp::shr:
      if (sign) return a >> std::min(y, width - 1);
      return y < width ? x >> y : 0;
    case ScalarOp::eq: return a == b;
    case ScalarOp::ne: return a != b;
    case ScalarOp::lt: return less;
    case ScalarOp::le: return less || a == b;
    default: bug("{} is not defined on {}", name(op), name(dtype));
  }
}

}  // namespace

const ScalarOpInfo& info(ScalarOp op) { return kOps.at(static_cast<int>(op)); }
std::string_view name(ScalarOp op) { return info(op).name; }

std::string_view name(ReduceOp op) {
  constexpr std::array<std::string_view, kReduceOpCount> kNames{"sum", "prod", "max", "min", "argmax", "argmin"};
  return kNames.at(static_cast<int>(op));
}

bool accepts(ScalarOp op, DType dtype) {
  switch (info(op).domain) {
    case Domain::floats: return is_float(dtype);
    case Domain::numbers: return is_float(dtype) || is_integer(dtype);
    case Domain::bits: return is_integer(dtype) || dtype == DType::boolean;
    case Domain::integers: return is_integer(dtype);
    case Domain::all: break;
  }
  return dtype != DType::opaque && (op == ScalarOp::select || !is_float8(dtype));
}

Scalar evaluate(ScalarOp op, DType dtype, Scalar a, Scalar b, Scalar c) {
  if (op == ScalarOp::select) return a.integer != 0 ? b : c;
  if (!is_float(dtype)) return wrapped(evaluate_integer(op, dtype, a.integer, b.integer), result_dtype(op, dtype));
  if (op == ScalarOp::fma) {
    const auto narrow = [](Scalar value) { return static_cast<float>(value.real()); };
    if (dtype == DType::f64) return Scalar::of(std::fma(a.real(), b.real(), c.real()));
    return rounded(std::fma(narrow(a), narrow(b), narrow(c)), dtype);
  }
  const double result = info(op).real(a.real(), b.real());
  return is_comparison(op) ? Scalar{result != 0} : rounded(result, dtype);
}

Scalar convert(Scalar value, DType from, DType to) {
  if (to == DType::boolean) return {is_float(from) ? value.real() != 0 : value.integer != 0};
  if (is_float(from)) {
    const double real = value.real();
    if (is_float(to)) return rounded(real, to);
    if (to == DType::u64 && real >= 0x1p63 && real < 0x1p64) return wrapped(static_cast<std::uint64_t>(real), to);
    // Out of range the answer is unspecified, in eager too; this is what x86 gives.
    const double limit = bytes(to) < 8 && to != DType::u32 ? 0x1p31 : 0x1p63;
    return wrapped(static_cast<std::int64_t>(std::abs(real) < limit ? real : -limit), to);
  }
  if (!is_float(to)) return wrapped(value.integer, to);
  const auto nearest = [to](auto integer) {
    return to == DType::f64 ? static_cast<double>(integer) : static_cast<float>(integer);
  };
  return rounded(from == DType::u64 ? nearest(static_cast<std::uint64_t>(value.integer)) : nearest(value.integer), to);
}

Scalar to_scalar(Number number, DType dtype) {
  if (const auto* real = std::get_if<double>(&number)) return convert(Scalar::of(*real), DType::f64, dtype);
  return convert({std::get<std::int64_t>(number)}, DType::i64, dtype);
}

std::uint64_t encode(Scalar value, DType dtype) {
  const auto narrow = [&] { return static_cast<float>(value.real()); };
  switch (dtype) {
    case DType::f16: return std::bit_cast<std::uint16_t>(static_cast<_Float16>(narrow()));
    case DType::bf16: return to_bfloat16(narrow());
    case DType::f32: return std::bit_cast<std::uint32_t>(narrow());
    default: return static_cast<std::uint64_t>(value.integer) & (~0ULL >> (64 - 8 * bytes(dtype)));
  }
}

Scalar decode(std::uint64_t bits, DType dtype) {
  switch (dtype) {
    case DType::boolean: return {(bits & 0xff) != 0};
    case DType::f16: return Scalar::of(static_cast<float>(std::bit_cast<_Float16>(static_cast<std::uint16_t>(bits))));
    case DType::bf16: return Scalar::of(std::bit_cast<float>(static_cast<std::uint32_t>(bits << 16)));
    case DType::f32: return Scalar::of(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
    default: return wrapped(bits, dtype);
  }
}

ScalarOp combiner(ReduceOp op) {
  constexpr std::array kCombiners{ScalarOp::add, ScalarOp::mul, ScalarOp::max,
                                  ScalarOp::min, ScalarOp::max, ScalarOp::min};
  return kCombiners.at(static_cast<int>(op));
}

Scalar identity(ReduceOp op, DType dtype) {
  if (op == ReduceOp::sum || op == ReduceOp::prod) return to_scalar(op == ReduceOp::sum ? 0 : 1, dtype);
  const bool lowest = combiner(op) == ScalarOp::max;
  if (is_float(dtype)) return Scalar::of(lowest ? -kInfinity : kInfinity);
  const std::uint64_t minimum = is_signed(dtype) ? 1ULL << (8 * bytes(dtype) - 1) : 0;
  return wrapped(lowest ? minimum : ~minimum, dtype);
}

std::string to_string(Scalar value, DType dtype) {
  if (dtype == DType::f64) return fmt::format("{}", value.real());
  return is_float(dtype) ? fmt::format("{}", static_cast<float>(value.real())) : fmt::format("{}", value.integer);
}

}  // namespace braze
