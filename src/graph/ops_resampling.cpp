#include "base/index.h"
#include "braze/windows.h"
#include "graph/taps.h"

namespace braze {
namespace {

constexpr double kCubicSharpness = -0.75;

Value clamp(Value x, Operand low, Operand high) { return apply(ScalarOp::min, {apply(ScalarOp::max, {x, low}), high}); }
Value floor(Value x) { return apply(ScalarOp::floor, {x}); }

/// One axis of `from` elements, read at `to` points.
class Sampler {
 public:
  Sampler(Value x, Size from, Size to, const Resampling& resampling, int which)
      : model_(x),
        dtype_(x.dtype() == DType::f64 && resampling.filter >= Filter::linear ? DType::f64 : DType::f32),
        from_(std::move(from)),
        to_(std::move(to)),
        filter_(resampling.filter),
        aligns_corners_(resampling.aligns_corners),
        scale_(resampling.scales.empty() ? 0 : resampling.scales.at(which)) {}

  /// How often each element is repeated, if that is all that happens.
  std::optional<Size> repeats() const {
    if (filter_ == Filter::linear && from_ == to_) return 1;
    const std::optional<Size> times = is_nearest() ? exact_div(to_, from_) : std::nullopt;
    if (!times || !times->is_constant()) return std::nullopt;
    // Only for a power of two is the position in float32 sure to be exact.
    const bool is_exact = std::has_single_bit(static_cast<std::uint64_t>(times->offset()));
    return is_exact && (scale_ == 0 || scale_ == static_cast<double>(times->offset())) ? times : std::nullopt;
  }

  Value resample(Value x, int axis) const {
    if (const std::optional<Size> times = repeats()) return stretch(x, axis, *times);
    const Value points = ramp(x, to_);
    if (is_nearest()) return take(x, axis, element(points, 0));
    const auto term = [&](int tap) {
      return widen(take(x, axis, element(points, tap))) * against(x, axis, weight(points, tap));
    };
    Value total = term(0);
    for (int tap = 1; tap < width(); ++tap) total = total + term(tap);
    return total;
  }

  /// Each element tries the points near it, and keeps those that read it.
  Value transposed(Value gradient, int axis) const {
    if (const std::optional<Size> times = repeats()) {
      Shape split = gradient.shape();
      split[axis] = from_;
      split.insert(split.begin() + axis + 1, *times);
      return combine_taps(ReduceOp::sum, widen(reshape(gradient, split)), {axis - gradient.rank()});
    }
    const Value elements = unsqueeze(ramp(gradient, from_), 1);
    const Size tried = min(ceil_div(width() * (to_ + 1), max(from_ - 1, 1)) + 2, to_);
    const Value points = first_point(elements, tried) + ramp(gradient, tried);
    Value is_read = equal(element(points, 0), elements);
    Value share = where(is_read, weight(points, 0), 0);
    for (int tap = 1; tap < width(); ++tap) {
      const Value reads = equal(element(points, tap), elements);
      is_read = is_read | reads;
      share = share + where(reads, weight(points, tap), 0);
    }
    const Value taps = widen(take(pad(gradient, axis, 0, 1, 0), axis, where(is_read, points, number(model_, to_))));
    return combine_taps(ReduceOp::sum, {taps, against(gradient, axis, share)}, {axis - gradient.rank()},
                        [](const Values& tap) { return tap[0] * tap[1]; });
  }

 private:
  bool is_nearest() const { return filter_ < Filter::linear; }
  int width() const { return is_nearest() ? 1 : (filter_ == Filter::linear ? 2 : 4); }
  /// Whether positions count from the middle of an element.
  bool is_centered() const { return filter_ != Filter::nearest && !aligns_corners_; }
  Value real(const Size& size) const { return number(model_, size, dtype_); }

  /// Weights along `axis` of `x`, ready to multiply it.
  static Value against(Value x, int axis, Value weights) {
    return along(cast(weights, widen(x).dtype()), x.rank() - 1 - axis);
  }

  Value step() const {
    if (aligns_corners_) return real(min(to_ - 1, 1) * (from_ - 1)) / real(max(to_ - 1, 1));
    return scale_ > 0 ? full(*model_.graph, {dtype_, {}, model_.place()}, 1 / scale_) : real(from_) / real(to_);
  }

  Value position(Value points) const {
    const Value at = cast(points, dtype_);
    if (!is_centered()) return step() * at;
    if (is_nearest()) return step() * (at + 0.5);
    const Value centered = apply(ScalarOp::fma, {step(), at + 0.5, -0.5});
    return filter_ == Filter::linear ? relu(centered) : centered;
  }

  Value below(Value points) const { return apply(ScalarOp::min, {floor(position(points)), real(from_ - 1)}); }

  Value element(Value points, int tap) const {
    return clamp(cast(below(points), DType::i64) + (tap - (width() - 1) / 2), 0, number(model_, from_ - 1));
  }

  Value weight(Value points, int tap) const {
    if (is_nearest()) return real(1);
    const Value past = clamp(position(points) - below(points), 0, 1);
    const Value near = tap < width() / 2 ? past : 1 - past;
    if (filter_ == Filter::linear) return tap == 0 ? 1 - past : past;
    constexpr double kA = kCubicSharpness;
    if (tap == 1 || tap == 2) return (near * (kA + 2) - (kA + 3)) * near * near + 1;
    const Value far = near + 1;
    return ((far * kA - 5 * kA) * far + 8 * kA) * far - 4 * kA;
  }

  /// The first of `tried` points among which are all that read an element.
  Value first_point(Value elements, const Size& tried) const {
    const double reach = width() == 1 ? 0 : width() / 2.0;
    const double shift = is_centered() && !is_nearest() ? 0.5 : 0;
    const Value estimate = (cast(elements, dtype_) - (reach - shift)) / step() - (is_centered() ? 0.5 : 0);
    return cast(apply(ScalarOp::fmin, {apply(ScalarOp::fmax, {floor(estimate), 0}), real(to_ - tried)}), DType::i64);
  }

  Value model_;
  DType dtype_;
  Size from_, to_;
  Filter filter_;
  bool aligns_corners_;
  double scale_;
};

void check_axes(Value x, const Shape& extents, const Resampling& resampling) {
  if (count(extents) > x.rank()) refuse("interpolate: {} has no {} axes", to_string(x.shape()), extents.size());
  if (!resampling.scales.empty() && resampling.scales.size() != extents.size())
    refuse("interpolate: expected {} scales, not {}", extents.size(), resampling.scales.size());
}

}  // namespace

Value interpolate(Value x, const Shape& extents, const Resampling& resampling) {
  check_axes(x, extents, resampling);
  Value y = computed_once(x);
  for (int i = count(extents) - 1; i >= 0; --i) {
    const int axis = x.rank() - count(extents) + i;
    y = Sampler(x, x.extent(axis), extents[i], resampling, i).resample(y, axis);
  }
  return cast(y, x.dtype());
}

Value interpolate_backward(Value gradient, const Shape& extents, const Resampling& resampling) {
  check_axes(gradient, extents, resampling);
  const int first = gradient.rank() - count(extents);
  const auto samplers = map(first_integers(count(extents)), [&](int i) {
    return Sampler(gradient, extents[i], gradient.extent(first + i), resampling, i);
  });
  Value result = gradient;
  if (std::ranges::all_of(samplers, [](const Sampler& sampler) { return sampler.repeats().has_value(); })) {
    const auto blocks = map(first_integers(count(extents)), [&](int i) {
      return Window{extents[i], samplers[i].repeats(), samplers[i].repeats().value()};
    });
    return average_pool(gradient, blocks, {.fixed = 1});
  }
  for (int i = 0; i < count(extents); ++i) result = samplers[i].transposed(result, first + i);
  return cast(result, gradient.dtype());
}

Value pad_from_edge(Value x, int axis, const Size& before, const Size& after, Edge edge) {
  const Value last = number(x, x.extent(axis) - 1);
  const Value at = ramp(x, before + x.extent(axis) + after) - number(x, before);
  return take(x, axis, edge == Edge::reflect ? last - abs(last - abs(at)) : clamp(at, 0, last));
}

Value pad_from_edge_backward(Value gradient, int axis, const Size& before, const Size& after, Edge edge) {
  // Undoing any cropping with zeros leaves three parts: what came before, the input's own, and what came after.
  const Value whole = pad(widen(gradient), axis, max(-before, 0), max(-after, 0), 0);
  const Size head = max(before, 0);
  const Size tail = max(after, 0);
  const Size extent = gradient.extent(axis) - before - after;
  Value total = slice(whole, axis, head, extent);
  const auto add_margin = [&](const Size& start, const Size& length, bool is_head) {
    if (length == 0) return;
    const Value margin = slice(whole, axis, start, length);
    const Value folded = edge == Edge::reflect ? flip(margin, {axis}) : sum(margin, {axis}, true);
    const Size near = edge == Edge::reflect ? 1 : 0;
    const Size far = extent - near - folded.extent(axis);
    total = total + pad(folded, axis, is_head ? near : far, is_head ? far : near, 0);
  };
  add_margin(0, head, true);
  add_margin(head + extent, tail, false);
  return cast(total, gradient.dtype());
}

}  // namespace braze
