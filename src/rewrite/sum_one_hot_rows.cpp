#include "base/scalar.h"
#include "braze/ops.h"
#include "rewrite/passes.h"

namespace braze {
namespace {

bool applies(const Node& node, ScalarOp op) { return node.op == Op::apply && node.function == static_cast<int>(op); }

bool is_constant_along(const Node& node, int axis) {
  return node.op == Op::constant || (node.op == Op::broadcast && contains(node.axes, axis));
}

/// sum(where(iota == target, value, 0)) is `value` if the target is in range, and else 0.
MaybeValue sum_of_one_hot(Graph& graph, const Node& sum) {
  if (sum.op != Op::reduce || sum.function != static_cast<int>(ReduceOp::sum) || sum.axes.size() != 1)
    return std::nullopt;
  const int axis = sum.axes[0];
  const Node& summed = graph[sum.operands[0]];
  const Node& select = summed.op == Op::cast ? graph[summed.operands[0]] : summed;
  if (!applies(select, ScalarOp::select) || !applies(graph[select.operands[0]], ScalarOp::eq)) return std::nullopt;
  const std::vector<NodeId>& compared = graph[select.operands[0]].operands;
  const Node& position = graph[compared[0]];
  const Node& rest = graph[select.operands[2]];
  const Value target{&graph, compared[1]};
  const Value value{&graph, select.operands[1]};
  if (position.op != Op::iota || position.axes[0] != axis || !is_constant_along(graph[target.id], axis) ||
      !is_constant_along(graph[value.id], axis) || rest.op != Op::constant ||
      to_scalar(rest.value, rest.type.dtype).integer != 0) {
    return std::nullopt;
  }
  const Value first = slice(target, axis, 0, 1);
  const Value in_range = (first >= 0) & (first < from_size(graph, target.extent(axis), target.place()));
  return where(in_range, cast(slice(value, axis, 0, 1), sum.type.dtype) + 0, 0);
}

}  // namespace

Graph sum_one_hot_rows(const Graph& graph) {
  return rebuild(graph, [](Graph& result, Node node, NodeId) {
    const MaybeValue shortcut = sum_of_one_hot(result, node);
    return shortcut ? shortcut->id : result.add(std::move(node));
  });
}

}  // namespace braze
