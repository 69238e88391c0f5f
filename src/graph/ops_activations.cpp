#include <array>
#include <numbers>

#include "graph/building.h"

namespace braze {
namespace {

constexpr double kRootHalf = std::numbers::sqrt2 / 2;
constexpr double kNormalPeak = std::numbers::inv_sqrtpi * kRootHalf;
constexpr double kGeluCubic = 0.044715;

Value fma(Operand a, Operand b, Operand c) { return apply(ScalarOp::fma, {a, b, c}); }
Value logistic(DType result, Value x) { return divide_for(result, 1, exp_for(result, -x) + 1); }
Value bell(DType result, Value x) { return exp_for(result, x * x * -0.5); }

Value normal_cdf(DType result, Value x) {
  if (!is_half(result)) return (apply(ScalarOp::erf, {x * kRootHalf}) + 1) * 0.5;
  // Abramowitz and Stegun 7.1.26. Its error of 1.5e-7 is what float32 loses in 1 + erf, and it
  // shares its exponential with the density that the gradient needs.
  constexpr std::array kCoefficients{-1.453152027, 1.421413741, -0.284496736, 0.254829592};
  const Value t = divide_for(result, 1, fma(abs(x), 0.3275911 * kRootHalf, 1));
  Operand series = 1.061405429 / 2;
  for (const double coefficient : kCoefficients) series = fma(series, t, coefficient / 2);
  const Value tail = series * t * bell(result, x);
  return where(x < 0, tail, 1 - tail);
}

/// (1 + tanh(u)) / 2 is the logistic function of 2u, which does not cancel for negative u.
Value tanh_cdf(DType result, Value x) {
  return logistic(result, x * fma(x * x, 4 * kNormalPeak * kGeluCubic, 4 * kNormalPeak));
}

}  // namespace

Value relu(Value x) { return apply(ScalarOp::max, {x, 0}); }
Value sigmoid(Value x) { return cast(logistic(x.dtype(), widen(x)), x.dtype()); }

Value silu(Value x) {
  const Value wide = widen(x);
  return cast(divide_for(x.dtype(), wide, exp_for(x.dtype(), -wide) + 1), x.dtype());
}

Value gelu(Value x, bool use_tanh) {
  const Value wide = widen(x);
  return cast(wide * (use_tanh ? tanh_cdf : normal_cdf)(x.dtype(), wide), x.dtype());
}

Value softplus(Value x, double beta, double threshold) {
  const Value wide = widen(x);
  const Value scaled = wide * beta;
  return cast(where(scaled > threshold, wide, apply(ScalarOp::log1p, {exp(scaled)}) / beta), x.dtype());
}

Value sigmoid_backward(Value gradient, Value y) { return cast(widen(gradient) * (1 - widen(y)) * widen(y), y.dtype()); }
Value tanh_backward(Value gradient, Value y) { return cast(widen(gradient) * fma(-widen(y), widen(y), 1), y.dtype()); }

Value silu_backward(Value gradient, Value x) {
  const Value wide = widen(x);
  const Value gate = logistic(x.dtype(), wide);
  return cast(widen(gradient) * gate * fma(wide, 1 - gate, 1), x.dtype());
}

Value gelu_backward(Value gradient, Value x, bool use_tanh) {
  const Value wide = widen(x);
  const Value cdf = (use_tanh ? tanh_cdf : normal_cdf)(x.dtype(), wide);
  const Value density = use_tanh ? cdf * (1 - cdf) * fma(wide * wide, 12 * kNormalPeak * kGeluCubic, 4 * kNormalPeak)
                                 : bell(x.dtype(), wide) * kNormalPeak;
  return cast(widen(gradient) * fma(wide, density, cdf), x.dtype());
}

}  // namespace braze
