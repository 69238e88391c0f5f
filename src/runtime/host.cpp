#include "braze/host.h"

#include "base/containers.h"
#include "base/errors.h"

namespace braze {

void Host::call_into(int function, std::span<const Tensor* const> /*operands*/, const Tensor& /*result*/) {
  refuse("library call {}: this host cannot write its result into a tensor", function);
}

void Host::draw_seed(const Tensor& /*target*/, Place place) {
  refuse("seed: this host has no generator on {}; make the seed an input", name(place));
}

std::int64_t span_bytes(const Layout& layout) {
  std::int64_t last = 0;
  for (int axis = 0; axis < count(layout.shape); ++axis) {
    if (layout.shape[axis] == 0) return 0;
    last += (layout.shape[axis] - 1) * layout.strides[axis];
  }
  return (last + 1) * bytes(layout.dtype);
}

}  // namespace braze
