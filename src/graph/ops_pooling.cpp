#include <limits>

#include "base/index.h"
#include "base/scalar.h"
#include "braze/windows.h"
#include "graph/taps.h"

namespace braze {
namespace {

/// For each point of one axis, the positions that it reads along another, once that one has been padded.
struct Taps {
  Value at;
  Value offset;  // how far into its window the input element lies
  Size before, padded;

  Value read(Value x, int axis, Number fill) const { return take(pad_axis(x, axis, fill), axis, at); }
  Value pad_axis(Value x, int axis, Number fill) const {
    return pad(x, axis, before, padded - before - x.extent(axis), fill);
  }
};

/// The windows of one axis of `extent` elements.
class Pooling {
 public:
  Pooling(Value model, Window window, Size extent) : model_(model), w_(std::move(window)), extent_(std::move(extent)) {
    if (const std::optional<Size> share = w_.size ? std::nullopt : exact_div(extent_, w_.count))
      w_.size = share, w_.stride = *share;
  }

  const Size& extent() const { return extent_; }
  /// The distance from a window's first element to just past its last.
  Size span() const { return w_.size ? (*w_.size - 1) * w_.dilation + 1 : longest_share(extent_, w_.count); }
  /// More than any offset, even that of an element which misses a window narrowly.
  Size radix() const { return w_.size ? depth() * w_.stride : span(); }
  bool overlaps() const { return !w_.size || depth() != 1; }

  /// Where each window starts in the input. With padding, that can be negative.
  Value starts() const {
    if (w_.size) return ramp(model_, w_.count, w_.stride) - number(model_, w_.padding);
    return share_start(ramp(model_, w_.count), extent_, w_.count);
  }

  /// The elements of each window.
  Taps elements() const {
    if (!w_.size) return {shares(extent_, w_.count), unsqueeze(ramp(model_, span()), 0), 0, extent_ + 1};
    const Value offset = unsqueeze(ramp(model_, *w_.size, w_.dilation), 0);
    return {unsqueeze(ramp(model_, w_.count, w_.stride), 1) + offset, offset, w_.padding,
            (w_.count - 1) * w_.stride + span()};
  }

  /// The windows that may hold each element, in their order.
  Taps holders() const {
    if (!w_.size) {
      const Value at = shares(w_.count, extent_);
      return {at, unsqueeze(ramp(model_, extent_), 1) - share_start(at, extent_, w_.count), 0, w_.count + 1};
    }
    // With a stride of 2 and a span of 3, padded position 5 is at offset 3 of window 1 and at offset 1 of window 2.
    const Size strides = floor_div(w_.padding + extent_ - 1, w_.stride) + 1;
    const auto of_each_element = [&](Value all) { return unsqueeze(slice(all, 0, w_.padding, extent_), 1); };
    const Value last = of_each_element(stretch(ramp(model_, strides), 0, w_.stride));
    const Value into_last = of_each_element(tile(ramp(model_, w_.stride), {strides}));
    return {last + ramp(model_, depth()), into_last + flip(ramp(model_, depth(), w_.stride), {0}), depth() - 1,
            strides + depth() - 1};
  }

  /// For each element, what its `holders` have of it. `x` has an axis of windows at `axis`, and then one of places.
  Value collect(Value x, int axis) const {
    const Taps taps = holders();
    Value spread = unsqueeze(x, axis + 2);
    spread = pad(spread, axis + 2, 0, w_.dilation - 1, 0);
    Shape shape = x.shape();
    shape[axis + 1] = shape[axis + 1] * w_.dilation;
    spread = pad(reshape(spread, shape), axis + 1, 0, radix() - shape[axis + 1], 0);
    std::vector<MaybeValue> indices(axis);
    indices.insert(indices.end(), {taps.at, taps.offset});
    return index(taps.pad_axis(spread, axis, 0), indices, false);
  }

  /// Whether all of an element's `holders` hold it.
  bool always_holds() const { return !w_.size || radix() == span(); }

  /// How many elements each window has.
  Value sizes(bool counts_padding) const {
    if (!w_.size) return share_end(ramp(model_, w_.count), extent_, w_.count) - starts();
    const Size margin = counts_padding ? w_.padding : 0;
    const Size last_end = (w_.count - 1) * w_.stride - w_.padding + *w_.size;
    if (margin == w_.padding && provably_nonnegative(extent_ + margin - last_end))
      return reshape(number(model_, *w_.size), {1});
    return apply(ScalarOp::min, {starts() + number(model_, *w_.size), number(model_, extent_ + margin)}) -
           apply(ScalarOp::max, {starts(), number(model_, -margin)});
  }

 private:
  /// How many windows can hold one element.
  Size depth() const { return ceil_div(span(), w_.stride); }

  static Size longest_share(const Size& total, const Size& parts) { return min(ceil_div(total, parts) + 1, total); }
  Value share_start(Value part, const Size& total, const Size& parts) const {
    return part * number(model_, total) / number(model_, parts);
  }
  Value share_end(Value part, const Size& total, const Size& parts) const {
    return (part * number(model_, total) + number(model_, total + parts - 1)) / number(model_, parts);
  }

  /// The positions in each share of `total`, and then `total` itself. An adaptive window is a share of the
  /// elements, and the windows that hold an element are a share of the windows.
  Value shares(const Size& total, const Size& parts) const {
    const Value part = unsqueeze(ramp(model_, parts), 1);
    const Value at = share_start(part, total, parts) + ramp(model_, longest_share(total, parts));
    return where(at < share_end(part, total, parts), at, number(model_, total));
  }

  Value model_;
  Window w_;
  Size extent_;
};

using Poolings = std::vector<Pooling>;

Poolings poolings(Value model, const Shape& shape, const Windows& windows) {
  if (windows.empty() || windows.size() > shape.size())
    refuse("pooling: cannot lay windows along {} axes of the shape {}", windows.size(), to_string(shape));
  return map(first_integers(count(windows)),
             [&](int i) { return Pooling(model, windows[i], shape[shape.size() - windows.size() + i]); });
}

Value read(Value x, const Poolings& axes, Taps (Pooling::*taps)() const, Number fill) {
  for (int i = 0; i < count(axes); ++i) x = (axes[i].*taps)().read(x, i - count(axes), fill);
  return x;
}

Value ready_to_read(Value x, const Poolings& axes) {
  return std::ranges::any_of(axes, &Pooling::overlaps) ? computed_once(x) : x;
}

Size area(const Poolings& axes) { return product(map(axes, std::mem_fn(&Pooling::span))); }

/// Large windows that overlap are best taken along one axis after another, which shares their partial results.
bool goes_by_axis(const Poolings& axes) {
  return axes.size() > 1 && std::ranges::any_of(axes, &Pooling::overlaps) && !is_unrolled(area(axes));
}

/// The sums of a small window are sooner added up again than stored.
Value between_axes(Value sums, const Poolings& axes) {
  constexpr int kMostRepeatedTaps = 25;
  return provably_nonnegative(kMostRepeatedTaps - area(axes)) ? sums : materialize(sums);
}

/// More than any offset along the axes from `first` on.
Size radix_from(const Poolings& axes, int first) {
  return product(map(std::span(axes).subspan(first), std::mem_fn(&Pooling::radix)));
}

/// One number from a table for each axis, as digits in the base that `radix` gives.
template <typename Digit, typename Radix>
Value flatten(const Poolings& axes, const Digit& digit, const Radix& radix) {
  Value flat = along(digit(axes[0]), 2 * (count(axes) - 1));
  for (int i = 1; i < count(axes); ++i)
    flat = flat * number(flat, radix(axes[i])) + along(digit(axes[i]), 2 * (count(axes) - 1 - i));
  return flat;
}

Value flat_offsets(const Poolings& axes, Taps (Pooling::*taps)() const) {
  return flatten(axes, [&](const Pooling& axis) { return (axis.*taps)().offset; }, std::mem_fn(&Pooling::radix));
}

DType narrowest_below(const Size& limit) {
  if (!limit.is_constant() || limit.offset() > (1 << 30)) return DType::i64;
  if (limit.offset() > (1 << 15)) return DType::i32;
  return limit.offset() > (1 << 8) ? DType::i16 : DType::u8;
}

DType counting_below(const Size& limit) { return narrowest_below(limit) == DType::i64 ? DType::i64 : DType::i32; }

struct Peaks {
  Value values, offsets;
};

/// Each window's maximum, and the offset of the first such tap or of its last NaN. Offsets are below `limit`.
Peaks find_peaks(Value taps, Value offset, Value is_inside, const Size& limit, const Axes& axes) {
  const Value maxima = combine_taps(ReduceOp::max, widen(taps), axes);
  Value peak = maxima;
  for (const int axis : std::views::reverse(axes)) peak = unsqueeze(peak, axis);
  offset = cast(offset, counting_below(limit));
  const Value top = number(taps, limit, offset.dtype());
  // The highest rank wins. NaNs rank by their offset, maxima by its negative, and padding not at all.
  const auto rank = [&](const Values& tap) {
    return where(is_nan(tap[0]), tap[1], where(equal(tap[0], peak), tap[2], -top));
  };
  const Value best = combine_taps(ReduceOp::max, {widen(taps), offset, where(is_inside, -offset, -top)}, axes, rank);
  return {cast(maxima, taps.dtype()), cast(abs(best), narrowest_below(limit))};
}

Value inside_windows(Value model, const Poolings& axes) {
  const Shape extents = map(axes, std::mem_fn(&Pooling::extent));
  return read(full(*model.graph, {DType::boolean, extents, model.place()}, 1), axes, &Pooling::elements, 0);
}

Value indices_from(Value offsets, const Poolings& axes) {
  Value rest = cast(offsets, DType::i64);
  Operand indices = 0;
  Size stride = 1;
  for (int i = count(axes) - 1; i >= 0; --i) {
    const Value radix = number(rest, axes[i].radix());
    const Value digit = i == 0 ? rest : apply(ScalarOp::rem, {rest, radix});
    indices = indices + (along(axes[i].starts(), count(axes) - 1 - i) + digit) * number(rest, stride);
    rest = rest / radix;
    stride = stride * axes[i].extent();
  }
  return indices.value.value();
}

Value divided(Value sums, DType result, const Poolings& axes, const Divisor& divisor) {
  Value size = number(sums, divisor.fixed.value_or(1));
  for (int i = 0; i < count(axes) && !divisor.fixed; ++i)
    size = size * along(axes[i].sizes(divisor.counts_padding), count(axes) - 1 - i);
  return divide_for(result, sums, cast(size, sums.dtype()));
}

Number lowest(DType dtype) {
  if (is_float(dtype)) return -std::numeric_limits<double>::infinity();
  return identity(ReduceOp::max, dtype).integer;
}

Peaks peaks_at_once(Value x, const Poolings& axes) {
  return find_peaks(read(x, axes, &Pooling::elements, lowest(x.dtype())), flat_offsets(axes, &Pooling::elements),
                    inside_windows(x, axes), radix_from(axes, 0), tap_axes(count(axes)));
}

/// From the last axis back, so that the first maximum is that of the first row which has one.
Peaks peaks_by_axis(Value x, const Poolings& axes) {
  Peaks peaks{x, x};
  for (int i = count(axes) - 1, later = 0; i >= 0; --i, ++later) {
    const Taps taps = axes[i].elements();
    const DType counting = counting_below(radix_from(axes, i));
    Value offset = along(cast(taps.offset * number(x, radix_from(axes, i + 1)), counting), later);
    if (later > 0) {
      peaks = {materialize(peaks.values), materialize(peaks.offsets)};
      offset = offset + cast(taps.read(peaks.offsets, -1 - later, 0), counting);
    }
    peaks = find_peaks(taps.read(peaks.values, -1 - later, lowest(x.dtype())), offset,
                       along(inside_windows(x, {axes[i]}), later), radix_from(axes, i), {-1 - later});
  }
  return peaks;
}

/// The windows that chose one row all chose the same place in it, so the rest of their offsets goes along too.
Value hand_back_by_axis(Value gradient, Value offsets, const Poolings& axes) {
  const DType counting = counting_below(radix_from(axes, 0));
  for (int i = 0, later = count(axes) - 1; later >= 0; ++i, --later) {
    if (i > 0) gradient = materialize(gradient), offsets = materialize(offsets);
    const Taps taps = axes[i].holders();
    const Value radix = number(gradient, radix_from(axes, i + 1), counting);
    const Values operands{taps.read(gradient, -1 - later, 0), taps.read(offsets, -1 - later, 0),
                          along(cast(taps.offset, counting) * radix, later)};
    const auto rest = [&](const Values& tap) { return cast(tap[1], counting) - tap[2]; };
    const auto if_chosen = [&](const Values& tap, Value x) {
      return where((rest(tap) >= 0) & (rest(tap) < radix), x, 0);
    };
    const auto share = [&](const Values& tap) { return if_chosen(tap, widen(tap[0])); };
    const auto place = [&](const Values& tap) { return if_chosen(tap, rest(tap)); };
    gradient = combine_taps(ReduceOp::sum, operands, {-1 - later}, share);
    offsets = cast(combine_taps(ReduceOp::max, operands, {-1 - later}, place), offsets.dtype());
  }
  return gradient;
}

}  // namespace

Maxima max_pool(Value x, const Windows& windows) {
  const Poolings axes = poolings(x, x.shape(), windows);
  const Peaks peaks = (goes_by_axis(axes) ? peaks_by_axis : peaks_at_once)(ready_to_read(x, axes), axes);
  return {peaks.values, indices_from(peaks.offsets, axes), peaks.offsets};
}

Value max_pool_backward(Value gradient, Value chosen, bool are_offsets, const Shape& shape, const Windows& windows) {
  const Poolings axes = poolings(gradient, shape, windows);
  if (are_offsets && goes_by_axis(axes))
    return cast(hand_back_by_axis(ready_to_read(gradient, axes), chosen, axes), gradient.dtype());
  const auto position = [&](const Pooling& axis) { return unsqueeze(ramp(gradient, axis.extent()), 1); };
  const Value own =
      are_offsets ? flat_offsets(axes, &Pooling::holders) : flatten(axes, position, std::mem_fn(&Pooling::extent));
  const Values operands{read(ready_to_read(gradient, axes), axes, &Pooling::holders, 0),
                        read(chosen, axes, &Pooling::holders, 0), cast(own, chosen.dtype())};
  const auto received = [](const Values& tap) { return where(equal(tap[1], tap[2]), widen(tap[0]), 0); };
  return cast(combine_taps(ReduceOp::sum, operands, tap_axes(count(axes)), received), gradient.dtype());
}

Value average_pool(Value x, const Windows& windows, const Divisor& divisor) {
  const Poolings axes = poolings(x, x.shape(), windows);
  Value sums = ready_to_read(x, axes);
  if (goes_by_axis(axes)) {
    for (int i = 0; i < count(axes); ++i) {
      if (i > 0) sums = between_axes(sums, axes);
      sums = combine_taps(ReduceOp::sum, widen(axes[i].elements().read(sums, i - count(axes), 0)), {i - count(axes)});
    }
  } else {
    sums = combine_taps(ReduceOp::sum, widen(read(sums, axes, &Pooling::elements, 0)), tap_axes(count(axes)));
  }
  return cast(divided(sums, x.dtype(), axes, divisor), x.dtype());
}

Value average_pool_backward(Value gradient, const Shape& shape, const Windows& windows, const Divisor& divisor) {
  const Poolings axes = poolings(gradient, shape, windows);
  const bool by_axis = goes_by_axis(axes);
  Value shares = divided(widen(ready_to_read(gradient, axes)), gradient.dtype(), axes, divisor);
  for (int i = count(axes) - 1, later = 0; i >= 0; --i, later += by_axis ? 1 : 2) {
    const Taps taps = axes[i].holders();
    if (by_axis && later > 0) shares = between_axes(shares, axes);
    shares = taps.read(shares, -1 - later, 0);
    if (!axes[i].always_holds()) shares = where(along(taps.offset < number(shares, axes[i].span()), later), shares, 0);
    if (by_axis) shares = combine_taps(ReduceOp::sum, shares, {-1 - later});
  }
  return cast(by_axis ? shares : combine_taps(ReduceOp::sum, shares, tap_axes(count(axes))), gradient.dtype());
}

Value unfold(Value x, const Windows& windows) {
  return read(x, poolings(x, x.shape(), windows), &Pooling::elements, 0);
}

Value fold(Value patches, const Shape& shape, const Windows& windows) {
  const Poolings axes = poolings(patches, shape, windows);
  Value parts = patches;
  for (int i = 0; i < count(axes); ++i) parts = axes[i].collect(parts, parts.rank() - 2 * (count(axes) - i));
  return cast(combine_taps(ReduceOp::sum, widen(parts), tap_axes(count(axes))), patches.dtype());
}

}  // namespace braze
