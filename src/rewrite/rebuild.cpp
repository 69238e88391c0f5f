#include "rewrite/passes.h"

namespace braze {

Graph rebuild(const Graph& graph, const std::function<NodeId(Graph&, Node, NodeId)>& visit) {
  Graph result;
  result.declare_symbols(graph.symbol_count());
  std::vector<NodeId> copies(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    for (NodeId& operand : node.operands) operand = copies[operand];
    result.set_origin(graph.origin(id));
    copies[id] = visit(result, std::move(node), id);
  }
  result.signature = graph.signature;
  for (NodeId& output : result.signature.outputs) output = copies[output];
  for (auto& [input, value] : result.signature.mutations) input = copies[input], value = copies[value];
  return result;
}

}  // namespace braze
