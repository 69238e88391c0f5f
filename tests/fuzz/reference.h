#pragma once

#include "base/scalar.h"
#include "braze/braze.h"

namespace braze::fuzz {

using Extents = std::vector<std::int64_t>;

/// Elements in row-major order.
struct Dense {
  Extents shape;
  std::vector<Scalar> elements;
};

Extents extents_of(const Shape& shape, Integers symbols);
std::int64_t element_count(const Extents& shape);
/// Visits the positions of a shape in row-major order.
void for_each_position(const Extents& shape, const std::function<void(const Extents&)>& visit);

/// The value of every node, an element at a time. It shares nothing with the compiler but the scalar ops.
std::vector<Dense> evaluate_plainly(const Graph& graph, std::vector<Dense> inputs, Integers symbols);

}  // namespace braze::fuzz
