#pragma once

#include "braze/ops.h"

// Random tensors. Each element is a function of a seed, a stream and its own row-major position, so it
// can be computed again anywhere. Draws that share a seed are independent if their streams differ.
// A seed is a 0-dim tensor of 64-bit integers.

namespace braze {

/// A seed that the host draws anew for each run.
Value fresh_seed(Graph& graph, Place place);

/// In [0, 1).
Value uniform(Value seed, const Shape& shape, DType dtype, int stream);
Value normal(Value seed, const Shape& shape, DType dtype, int stream);
/// True with this probability.
Value bernoulli(Value seed, const Shape& shape, double probability, int stream);
/// int64 in [low, high).
Value uniform_integers(Value seed, const Shape& shape, Value low, Value high, int stream);

}  // namespace braze
