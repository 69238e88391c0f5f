#include "braze/ops.h"
#include "graph/primitives.h"
#include "rewrite/passes.h"

namespace braze {

Graph place_in_memory(const Graph& graph, const std::vector<Shape>& input_strides, Facts& facts) {
  std::vector<bool> has_other_strides(graph.size());
  for (int i = 0; i < count(graph.inputs()); ++i) {
    const Node& input = graph[graph.inputs()[i]];
    for (int axis = 0; axis < count(input.sizes); ++axis) {
      if (facts.less(1, input.type.shape[axis]) && !facts.equal(input.sizes[axis], input_strides[i][axis])) {
        has_other_strides[graph.inputs()[i]] = true;
      }
    }
  }
  const auto in_memory = [](Graph& result, NodeId id) {
    return lives_in_memory(result[id].op) || result[id].op == Op::as_strided ? id : materialize({&result, id}).id;
  };
  Graph placed = rebuild(graph, [&](Graph& result, Node node, NodeId id) {
    if (node.op == Op::as_strided && has_other_strides[graph[id].operands[0]]) {
      node.operands[0] = materialize({&result, node.operands[0]}, Shape(result[node.operands[0]].sizes)).id;
    } else if (node.op == Op::call || node.op == Op::transfer) {
      for (NodeId& operand : node.operands) operand = in_memory(result, operand);
    }
    return result.add(std::move(node));
  });
  for (NodeId& output : placed.signature.outputs) output = in_memory(placed, output);
  for (Mutation& mutation : placed.signature.mutations) {
    if (placed[mutation.value].op != Op::materialize) mutation.value = materialize({&placed, mutation.value}).id;
  }
  return placed;
}

}  // namespace braze
