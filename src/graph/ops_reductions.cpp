#include <limits>

#include "graph/building.h"

namespace braze {
namespace {

Axes sorted_axes(Value x, const Axes& axes) {
  Axes wrapped = map(axes, [&](int axis) { return wrap_axis(axis, x.rank()); });
  std::ranges::sort(wrapped);
  return x.rank() == 0 ? Axes{} : wrapped;
}

Value to_accumulator(Value x) {
  return bytes(x.dtype()) >= 4 ? x : cast(x, is_float(x.dtype()) ? DType::f32 : DType::i32);
}

Value finish(Value reduced, DType dtype, const Axes& axes, bool keep) {
  const Axes dropped = keep ? Axes{} : sorted_axes(reduced, axes);
  Shape shape;
  for (int axis = 0; axis < reduced.rank(); ++axis) {
    if (!contains(dropped, axis)) shape.push_back(reduced.extent(axis));
  }
  return reshape(cast(reduced, dtype), shape);
}

/// The parts of every softmax: x - max, its exponential, and their sum.
struct Shifted {
  Value peak, centered, weights, total;
};

Shifted shift_by_max(Value x, const Axes& axes, bool unless_infinite = false) {
  const Value wide = widen(x);
  // An empty axis has no max, so it alone gets one element of padding.
  Value padded = wide;
  for (const int axis : axes) {
    const Size missing = max(1 - x.extent(axis), 0);
    if (missing != 0) padded = pad(padded, axis, 0, missing, -std::numeric_limits<double>::infinity());
  }
  Value peak = reduce(ReduceOp::max, padded, axes, true);
  if (unless_infinite) peak = where(is_inf(peak), 0, peak);
  const Value centered = wide - peak;
  const Value weights = exp_for(x.dtype(), centered);
  return {peak, centered, weights, sum(weights, axes, true)};
}

}  // namespace

Value element_count(Value x, const Axes& axes) {
  const Size elements = product(map(axes, [&](int axis) { return x.extent(axis); }));
  return cast(from_size(*x.graph, elements, x.place()), x.dtype());
}

Value reduce(ReduceOp op, Value x, const Axes& axes, bool keep) {
  const Value wide = to_accumulator(x);
  Node node{.op = Op::reduce,
            .type = wide.type(),
            .operands = {wide.id},
            .function = static_cast<int>(op),
            .axes = sorted_axes(x, axes)};
  for (const int axis : node.axes) node.type.shape[axis] = 1;
  if (is_positional(op)) node.type.dtype = DType::i64;
  return finish({x.graph, x.graph->add(node)}, is_positional(op) ? DType::i64 : x.dtype(), axes, keep);
}

Value mean(Value x, const Axes& axes, bool keep) {
  if (!is_float(x.dtype())) refuse("mean: not defined on {}", name(x.dtype()));
  const Value wide = widen(x);
  return finish(sum(wide, axes, true) / element_count(wide, axes), x.dtype(), axes, keep);
}

Value variance(Value x, const Axes& axes, double correction, bool keep) {
  const Value wide = widen(x);
  const Value centered = wide - mean(wide, axes, true);
  return finish(sum(centered * centered, axes, true) / relu(element_count(wide, axes) - correction), x.dtype(), axes,
                keep);
}

Value logsumexp(Value x, const Axes& axes, bool keep) {
  const Shifted shifted = shift_by_max(x, axes, true);
  return finish(log(shifted.total) + shifted.peak, x.dtype(), axes, keep);
}

Value scan(ReduceOp op, Value x, int axis) {
  const Axes axes = sorted_axes(x, {axis});
  if (axes.empty()) return x;
  // Eager's CPU scan carries its running value in float64, but for 16-bit floats. Their products need the range too:
  // a few factors that overflowed would turn an earlier zero into NaN.
  const bool needs_float64 =
      is_float(x.dtype()) && !x.place().is_gpu() && (!is_half(x.dtype()) || op == ReduceOp::prod);
  const Value wide = needs_float64 ? cast(x, DType::f64) : to_accumulator(x);
  return cast(derive(wide, x.shape(), {.op = Op::scan, .function = static_cast<int>(op), .axes = axes}), x.dtype());
}

Value softmax(Value x, int axis) {
  const Shifted shifted = shift_by_max(x, {axis});
  return cast(divide_for(x.dtype(), shifted.weights, shifted.total), x.dtype());
}

Value log_softmax(Value x, int axis) {
  const Shifted shifted = shift_by_max(x, {axis});
  return cast(shifted.centered - log(shifted.total), x.dtype());
}

Value softmax_backward(Value gradient, Value y, int axis) {
  const Value scaled = widen(gradient) * widen(y);
  return cast(scaled - widen(y) * sum(scaled, {axis}, true), y.dtype());
}

Value log_softmax_backward(Value gradient, Value y, int axis) {
  const Value wide = widen(gradient);
  return cast(wide - exp_for(y.dtype(), widen(y)) * sum(wide, {axis}, true), y.dtype());
}

}  // namespace braze
