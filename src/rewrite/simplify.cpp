#include "base/scalar.h"
#include "graph/primitives.h"
#include "rewrite/passes.h"

namespace braze {
namespace {

/// By bits, so that 0.0 and -0.0 stay apart and a NaN equals itself.
std::int64_t constant_bits(const Node& node) {
  return node.op == Op::constant ? to_scalar(node.value, node.type.dtype).integer : 0;
}

bool same_value(const Node& a, const Node& b) {
  return a.op == b.op && a.operands == b.operands && a.function == b.function && a.type == b.type && a.axes == b.axes &&
         a.sizes == b.sizes && constant_bits(a) == constant_bits(b);
}

/// Whether the node is more than its value: a buffer of its own, or an effect. One seed serves a whole run.
bool has_identity(Op op) { return (lives_in_memory(op) && op != Op::seed) || op == Op::call; }

/// Skips a widening cast that the next cast undoes or continues.
void shorten_casts(const Graph& graph, Node& node) {
  if (node.op != Op::cast) return;
  const Node& inner = graph[node.operands[0]];
  if (inner.op != Op::cast) return;
  const DType first = graph[inner.operands[0]].type.dtype;
  if (is_float(first) && is_float(inner.type.dtype) && bytes(inner.type.dtype) > bytes(first))
    node.operands = inner.operands;
}

Graph merge_equal_values(const Graph& graph) {
  std::unordered_multimap<std::size_t, NodeId> seen;
  return rebuild(graph, [&](Graph& result, Node node, NodeId) {
    if (has_identity(node.op)) return result.add(std::move(node));
    shorten_casts(result, node);
    if ((node.op == Op::cast || node.op == Op::reshape) && result[node.operands[0]].type == node.type)
      return node.operands[0];
    const std::size_t hash =
        hash_all(node.op, node.operands, node.function, node.type.shape, node.axes, node.sizes, constant_bits(node));
    for (auto [entry, end] = seen.equal_range(hash); entry != end; ++entry) {
      if (same_value(result[entry->second], node)) return entry->second;
    }
    return seen.emplace(hash, result.add(std::move(node)))->second;
  });
}

Graph drop_dead_values(const Graph& graph) {
  std::vector<bool> needed(graph.size());
  for (const NodeId id : observed_values(graph)) needed[id] = true;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    needed[id] = needed[id] || is_always_kept(graph[id].op);
    if (!needed[id]) continue;
    for (const NodeId operand : graph[id].operands) needed[operand] = true;
  }
  return rebuild(graph,
                 [&](Graph& result, Node node, NodeId id) { return needed[id] ? result.add(std::move(node)) : -1; });
}

}  // namespace

Graph simplify(const Graph& graph) { return drop_dead_values(merge_equal_values(graph)); }

}  // namespace braze
