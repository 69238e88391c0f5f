// What the files of composites share.
#pragma once

#include "base/containers.h"
#include "base/errors.h"
#include "braze/ops.h"

namespace braze {

inline std::vector<NodeId> ids_of(const Values& values) {
  return map(values, [](Value value) { return value.id; });
}

/// Adds `node` to the graph of `x`, with the dtype and place of `x`.
inline Value derive(Value x, const Shape& shape, Node node) {
  node.type = {x.dtype(), shape, x.place()};
  if (node.operands.empty()) node.operands = {x.id};
  return {x.graph, x.graph->add(std::move(node))};
}

/// Counts a negative axis from the end. A scalar accepts 0 and -1, as in PyTorch.
int wrap_axis(int axis, int rank);
Shape broadcast_shapes(const Shape& a, const Shape& b);
/// How many elements the axes span, as a 0-dim tensor with the dtype of `x`.
Value element_count(Value x, const Axes& axes);
/// A cast from or to float8.
Value cast_float8(Value x, DType dtype);
/// `exp` and division for a composite whose result has the dtype `result`.
Value exp_for(DType result, Value x);
Value divide_for(DType result, Operand a, Value b);

}  // namespace braze
