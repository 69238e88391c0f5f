#include "braze/sampling.h"
#include "graph/building.h"

namespace braze {
namespace {

/// Up to this length each component of a sample draws the sample's noise again, so that one kernel does it all.
/// That work grows with the square of the length.
constexpr std::int64_t kLongestRedrawn = 16;

/// Standard normals of shape [..., 1, d]. The fuser stores a costly value if more elements are read than it has,
/// so noise that is to be drawn again is the first row of a [..., d, d] draw. The other rows are never computed.
Value noise_for(Value seed, Shape shape, DType dtype, int stream) {
  const Size length = shape.back();
  const Size is_short = min(max(kLongestRedrawn + 1 - length, 0), 1);
  shape.insert(shape.end() - 1, max(is_short * length, 1));
  return slice(normal(seed, shape, dtype, stream), -2, 0, 1);
}

}  // namespace

Value multivariate_normal(Value seed, Value loc, Value scale_tril, const Shape& size, int stream) {
  const auto differ = [](const Size& a, const Size& b) { return a != b && (a - b).is_constant(); };
  const Size length = loc.extent(-1);
  if (scale_tril.rank() < 2 || differ(scale_tril.extent(-1), length) || differ(scale_tril.extent(-2), length)) {
    refuse("multivariate_normal: loc of shape {} does not fit scale_tril of shape {}", to_string(loc.shape()),
           to_string(scale_tril.shape()));
  }
  Shape rows = scale_tril.shape();
  rows.pop_back();
  Shape shape = broadcast_shapes(loc.shape(), rows);
  shape.insert(shape.begin(), size.begin(), size.end());

  const Value factor = widen(scale_tril);
  const auto position = [&](int axis) { return iota(*loc.graph, factor.shape(), axis, loc.place()); };
  const Value lower = where(position(-1) <= position(-2), factor, 0);
  return cast(widen(loc) + sum(lower * noise_for(seed, shape, factor.dtype(), stream), {-1}), loc.dtype());
}

}  // namespace braze
