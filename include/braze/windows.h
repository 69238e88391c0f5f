// Composites over windows of the last axes: pooling, unfolding, padding from the edges, and interpolation.
// Every gradient is a gather, in which each input element looks up the windows that hold it.
#pragma once

#include "braze/ops.h"

namespace braze {

/// How `count` windows lie along one axis. Without a `size` they are adaptive: they share the axis out evenly.
struct Window {
  Size count;
  std::optional<Size> size{};
  Size stride = 1, padding = 0, dilation = 1;
};
using Windows = std::vector<Window>;

/// `indices` count through the pooled axes of the input, as PyTorch's do. `offsets` name the same elements by
/// their place in the window, in the narrowest integers that can.
struct Maxima {
  Value values, indices, offsets;
};
/// The first of equal maxima wins, and the last NaN.
Maxima max_pool(Value x, const Windows& windows);
/// `shape` is the input's. `chosen` are the `offsets` of `max_pool`, or else its `indices`.
Value max_pool_backward(Value gradient, Value chosen, bool are_offsets, const Shape& shape, const Windows& windows);

/// What a window's sum is divided by: `fixed`, or else the number of its elements.
struct Divisor {
  bool counts_padding = true;
  std::optional<Size> fixed{};
};
Value average_pool(Value x, const Windows& windows, const Divisor& divisor);
Value average_pool_backward(Value gradient, const Shape& shape, const Windows& windows, const Divisor& divisor);

/// Each windowed axis becomes two: the window, and the place in it. Padding reads as 0.
Value unfold(Value x, const Windows& windows);
/// The transpose of `unfold`, whose input has `shape`: it adds up the windows where they overlap.
Value fold(Value patches, const Shape& shape, const Windows& windows);

enum class Edge : std::uint8_t { reflect, replicate };
/// Negative amounts crop.
Value pad_from_edge(Value x, int axis, const Size& before, const Size& after, Edge edge);
Value pad_from_edge_backward(Value gradient, int axis, const Size& before, const Size& after, Edge edge);

enum class Filter : std::uint8_t { nearest, nearest_exact, linear, cubic };
struct Resampling {
  Filter filter = Filter::nearest;
  bool aligns_corners = false;
  std::vector<double> scales{};  // for each resampled axis; without them, the ratios of the extents
};
/// Resamples the last axes to `extents`, at the positions that PyTorch's `interpolate` uses.
Value interpolate(Value x, const Shape& extents, const Resampling& resampling);
/// `extents` are those of the input.
Value interpolate_backward(Value gradient, const Shape& extents, const Resampling& resampling);

}  // namespace braze
