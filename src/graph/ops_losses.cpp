#include "graph/building.h"

namespace braze {
namespace {

struct Targets {
  Value counts;   // whether the target is not the ignored one
  Value classes;  // 0 where it is
  Value weights;
};

Targets weigh(Value target, MaybeValue weight, std::int64_t ignored, DType dtype) {
  target = cast(target, DType::i64);
  const Value counts = not_equal(target, ignored);
  const Value classes = where(counts, target, 0);
  return {counts, classes,
          weight ? where(counts, cast(index(*weight, {classes}, false), dtype), 0) : cast(counts, dtype)};
}

}  // namespace

Loss nll_loss(Value log_probabilities, Value target, MaybeValue weight, Averaging averaging, std::int64_t ignored) {
  const Value wide = widen(log_probabilities);
  const DType dtype = log_probabilities.dtype();
  const int axis = wide.rank() > 1 ? 1 : 0;
  const Targets targets = weigh(axis == 0 ? reshape(target, {}) : target, weight, ignored, wide.dtype());
  const Value picked = reshape(take_along_axis(wide, unsqueeze(targets.classes, axis), axis), targets.classes.shape());
  const Value losses = where(targets.counts, -picked * targets.weights, 0);
  if (averaging == Averaging::none && axis == 1)
    return {cast(losses, dtype), full(*wide.graph, {dtype, {}, wide.place()}, 0)};
  const Axes all = first_integers(losses.rank());
  const Value total_weight = sum(targets.weights, all);
  return {cast(averaging == Averaging::mean ? sum(losses, all) / total_weight : sum(losses, all), dtype),
          cast(total_weight, dtype)};
}

Value nll_loss_backward(Value gradient, const Shape& shape, Value target, MaybeValue weight, Averaging averaging,
                        std::int64_t ignored, Value total_weight) {
  const int axis = shape.size() > 1 ? 1 : 0;
  Value wide = widen(gradient);
  if (averaging == Averaging::mean) wide = wide / cast(total_weight, wide.dtype());
  const Targets targets = weigh(axis == 0 ? reshape(target, {}) : target, weight, ignored, wide.dtype());
  const Value each = cast(where(targets.counts, -wide * targets.weights, 0), gradient.dtype());
  const Value is_target = equal(iota(*wide.graph, shape, axis, wide.place()), unsqueeze(targets.classes, axis));
  return where(is_target, unsqueeze(each, axis), 0);
}

}  // namespace braze
