// What the scalar ops mean. Constant folding and the simulator both evaluate them here.
#pragma once

#include <bit>
#include <cstdint>
#include <string>

#include "braze/dtype.h"
#include "braze/scalar_op.h"

namespace braze {

/// One element, whose dtype is known from context: floats are held as doubles, the rest as int64.
struct Scalar {
  std::int64_t integer = 0;

  static Scalar of(double value) { return {std::bit_cast<std::int64_t>(value)}; }
  double real() const { return std::bit_cast<double>(integer); }
  bool operator==(const Scalar&) const = default;
};

/// Why a kernel stopped early.
enum class Fault : std::uint8_t { index = 1, zero_division };

enum class Domain : std::uint8_t { floats, numbers, bits, integers, all };

struct ScalarOpInfo {
  std::string_view name;
  int arity;
  Domain domain;
  int cost;                         // roughly, GPU instructions in float32
  double (*real)(double, double);   // the meaning on floats, for one or two operands
  std::string_view sleef_accuracy;  // set where libdevice and SLEEF supply the function by its name
};

const ScalarOpInfo& info(ScalarOp op);
bool accepts(ScalarOp op, DType dtype);
inline bool is_comparison(ScalarOp op) { return op >= ScalarOp::eq && op <= ScalarOp::le; }
inline DType result_dtype(ScalarOp op, DType operands) { return is_comparison(op) ? DType::boolean : operands; }

/// Total: an integer divided by zero is zero. `dtype` is that of the last operand.
Scalar evaluate(ScalarOp op, DType dtype, Scalar a, Scalar b = {}, Scalar c = {});
Scalar convert(Scalar value, DType from, DType to);
Scalar to_scalar(Number number, DType dtype);

/// The element as it lies in memory, in the low bytes.
std::uint64_t encode(Scalar value, DType dtype);
Scalar decode(std::uint64_t bits, DType dtype);

Scalar identity(ReduceOp op, DType dtype);
/// The op that combines two partial results, or for `argmax` and `argmin` their values.
ScalarOp combiner(ReduceOp op);
/// `max` or `min`, without its promise about NaN.
inline ScalarOp unchecked(ScalarOp op) { return op == ScalarOp::max ? ScalarOp::any_max : ScalarOp::any_min; }
std::string to_string(Scalar value, DType dtype);

}  // namespace braze
