#include "graph/building.h"

namespace braze {
namespace {

Value standardize(Value wide, MaybeValue mean, Value rstd) {
  return (mean ? wide - cast(*mean, wide.dtype()) : wide) * cast(rstd, wide.dtype());
}

Value sum_over(Value x, const Axes& axes) { return axes.empty() ? x : sum(x, axes, true); }

}  // namespace

Normalized normalize(Value x, const Axes& axes, MaybeValue weight, MaybeValue bias, double epsilon, bool centered) {
  const Value wide = widen(x);
  const Value center = mean(wide, axes, true);
  const Value spread = centered ? variance(wide, axes, 0, true) : mean(wide * wide, axes, true);
  const Value rstd = apply(ScalarOp::rsqrt, {spread + epsilon});
  return {normalize_with(x, centered ? MaybeValue(center) : std::nullopt, rstd, weight, bias), center, spread, rstd};
}

Value normalize_with(Value x, MaybeValue mean, Value rstd, MaybeValue weight, MaybeValue bias) {
  Value y = standardize(widen(x), mean, rstd);
  if (weight && bias) y = apply(ScalarOp::fma, {y, cast(*weight, y.dtype()), cast(*bias, y.dtype())});
  else if (weight) y = y * cast(*weight, y.dtype());
  else if (bias) y = y + cast(*bias, y.dtype());
  return cast(y, x.dtype());
}

NormGradients normalize_backward(Value gradient, Value x, const Axes& axes, MaybeValue mean, Value rstd,
                                 MaybeValue weight, const Shape& affine) {
  const Value standard = standardize(widen(x), mean, rstd);
  const Value incoming = cast(gradient, standard.dtype());
  const auto weighted = [&](Value value) { return weight ? value * cast(*weight, value.dtype()) : value; };

  // Sums over axes that neither the statistics nor the weight vary along serve all three gradients.
  const Shape padded = broadcast_shapes(Shape(x.rank(), 1), affine);
  Axes shared, statistics_only, affine_only;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool normalized = contains(axes, axis) || contains(axes, axis - x.rank());
    if (padded[axis] == 1) (normalized ? shared : affine_only).push_back(axis);
    else if (normalized) statistics_only.push_back(axis);
  }
  const Value plain = sum_over(incoming, shared);
  const Value projected = sum_over(incoming * standard, shared);

  Value direction = weighted(incoming);
  if (!axes.empty()) {
    const auto average = [&](Value part) {
      return sum_over(weighted(part), statistics_only) * (1 / element_count(standard, axes));
    };
    direction = apply(ScalarOp::fma, {standard, -average(projected), mean ? direction - average(plain) : direction});
  }
  return {cast(direction * cast(rstd, standard.dtype()), x.dtype()), reshape(sum_over(projected, affine_only), affine),
          reshape(sum_over(plain, affine_only), affine)};
}

std::pair<Value, Value> weight_norm_backward(Value gradient, Value v, Value gain, Value norm, const Axes& axes) {
  const Value incoming = widen(gradient);
  const Value inverse = 1 / cast(norm, incoming.dtype());
  const Value direction = widen(v) * inverse;
  const Value along = sum_over(incoming * direction, axes);
  return {cast(widen(gain) * inverse * (incoming - direction * along), v.dtype()), cast(along, gain.dtype())};
}

}  // namespace braze
