#include <cmath>
#include <limits>

#include "base/scalar.h"
#include "graph/building.h"

namespace braze {
namespace {

Value convert(Op op, Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return {x.graph, x.graph->add({.op = op, .type = {dtype, x.shape(), x.place()}, .operands = {x.id}})};
}

/// What arithmetic means on truth values, where it saturates.
ScalarOp on_booleans(ScalarOp op) {
  if (op == ScalarOp::add || op == ScalarOp::max) return ScalarOp::bit_or;
  return op == ScalarOp::mul || op == ScalarOp::min ? ScalarOp::bit_and : op;
}

/// Whether truncating division gave `rest`, where floor division would have gone one further.
Value truncated_upwards(Value rest, Value divisor) { return not_equal(rest, 0) & not_equal(rest < 0, divisor < 0); }

/// By squaring. A negative exponent gives what is left after truncation: nothing, unless the base is 1 or -1.
Value integer_power(Value x, Value exponent, int exponent_bits) {
  const auto has_bit = [&](int bit) { return not_equal(apply(ScalarOp::shr, {exponent, bit}) & 1, 0); };
  Value result = where(has_bit(0), x, 1);
  const Value inverse = where(equal(abs(x), 1), result, 0);
  for (int bit = 1; bit < exponent_bits; ++bit) {
    x = x * x;
    result = where(has_bit(bit), result * x, result);
  }
  return where(exponent < 0, inverse, result);
}

}  // namespace

Value apply(ScalarOp op, const std::vector<Operand>& operands) {
  const auto typed = std::find_if(operands.begin() + (op == ScalarOp::select && !operands.empty() ? 1 : 0),
                                  operands.end(), [](const Operand& operand) { return operand.value.has_value(); });
  const MaybeValue model = typed == operands.end() ? std::nullopt : typed->value;
  if (!model) refuse("{}: no operand is a tensor that gives the dtype", name(op));
  Shape shape;
  for (const Operand& operand : operands) {
    if (operand.value && operand.value->graph != model->graph)
      refuse("{}: the operands belong to different graphs", name(op));
    if (operand.value) shape = broadcast_shapes(shape, operand.value->shape());
  }
  Graph& graph = *model->graph;
  const TensorType type{model->dtype(), shape, model->place()};
  if (type.dtype == DType::boolean) op = on_booleans(op);
  const auto ids = map(operands, [&](const Operand& operand) {
    if (!operand.value) return full(graph, type, operand.number).id;
    // Only axes of size 1 stretch. Any other mismatch is left for the op itself to name.
    Shape own = operand.value->shape();
    own.insert(own.begin(), shape.size() - own.size(), 1);
    return broadcast_to(*operand.value, broadcast_shapes(own, shape)).id;
  });
  return {&graph, graph.add({.op = Op::apply,
                             .type = {result_dtype(op, type.dtype), shape, type.place},
                             .operands = ids,
                             .function = static_cast<int>(op)})};
}

Value cast(Value x, DType dtype) {
  return is_float8(x.dtype()) || is_float8(dtype) ? cast_float8(x, dtype) : convert(Op::cast, x, dtype);
}
Value bitcast(Value x, DType dtype) { return convert(Op::bitcast, x, dtype); }
Value widen(Value x) { return is_half(x.dtype()) ? cast(x, DType::f32) : x; }

Value exp_for(DType result, Value x) { return apply(is_half(result) ? ScalarOp::quick_exp : ScalarOp::exp, {x}); }
Value divide_for(DType result, Operand a, Value b) {
  return is_half(result) ? a * apply(ScalarOp::quick_reciprocal, {b}) : a / b;
}

Value is_nan(Value x) { return not_equal(x, x); }

Value is_inf(Value x) {
  return is_float(x.dtype()) ? equal(abs(x), std::numeric_limits<double>::infinity()) : is_nan(x);
}

Value sign(Value x) { return x.dtype() == DType::boolean ? x : cast(x > 0, x.dtype()) - cast(x < 0, x.dtype()); }

Value remainder(Value a, Value b) {
  const Value rest = apply(ScalarOp::rem, {a, b});
  return where(truncated_upwards(rest, b), rest + b, rest);
}

Value floor_divide(Value a, Value b) {
  const DType dtype = a.dtype();
  a = widen(a), b = widen(b);
  const Value rest = apply(ScalarOp::rem, {a, b});
  const Value correction = cast(truncated_upwards(rest, b), a.dtype());
  if (!is_float(dtype)) return a / b - correction;
  // Python's rule: a - rest divides evenly, so the quotient needs only rounding, and a zero keeps its sign.
  const Value quotient = (a - rest) / b - correction;
  const Value below = apply(ScalarOp::floor, {quotient});
  const Value whole = where(quotient - below > 0.5, below + 1, below);
  return cast(where(equal(b, 0), a / b, where(equal(quotient, 0), apply(ScalarOp::copysign, {0, a / b}), whole)),
              dtype);
}

Value power(Value x, Operand exponent) {
  if (exponent.value) {
    return is_float(x.dtype()) ? apply(ScalarOp::pow, {x, exponent})
                               : integer_power(x, *exponent.value, 8 * bytes(x.dtype()));
  }
  const Value wide = widen(x);
  const auto known = [&]() -> Value {
    const double n = to_scalar(exponent.number, DType::f64).real();
    if (n == 0) return full(*x.graph, x.type(), 1);
    if (n == 1) return x;
    if (n == 2) return x * x;
    if (n == 3) return wide * wide * wide;
    if (x.dtype() == DType::boolean) return x;
    if (!is_float(x.dtype())) {
      const auto bits = std::bit_width(static_cast<std::uint64_t>(to_scalar(exponent.number, DType::i64).integer));
      const Value all = cast(x, DType::i64);
      return integer_power(all, full(*x.graph, all.type(), exponent.number), static_cast<int>(bits));
    }
    if (std::abs(n) == 0.5) return apply(n > 0 ? ScalarOp::sqrt : ScalarOp::rsqrt, {x});
    if (n == -1 || n == -2) return 1 / (n == -1 ? wide : wide * wide);
    return apply(ScalarOp::pow, {wide, exponent});
  };
  return cast(known(), x.dtype());
}

Value lerp(Value start, Value end, Value weight) {
  const Value from = widen(start);
  const Value to = widen(end);
  weight = widen(weight);
  // Working from the nearer end makes both ends exact.
  const Value near_start = abs(weight) < 0.5;
  return cast(apply(ScalarOp::fma, {where(near_start, weight, weight - 1), to - from, where(near_start, from, to)}),
              start.dtype());
}

}  // namespace braze
