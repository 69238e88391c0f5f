#include "braze/graph.h"

#include "base/errors.h"
#include "graph/primitives.h"

namespace braze {

std::string to_string(const TensorType& type) {
  return fmt::format("{}{} {}", name(type.dtype), to_string(type.shape), name(type.place));
}

NodeId Graph::add(Node node) {
  node.origin = count(origins_) - 1;
  check(*this, node, origins_.back(), nullptr);
  if (node.op == Op::input) inputs_.push_back(size());
  nodes_.push_back(std::move(node));
  return size() - 1;
}

void Graph::set_origin(Origin origin) {
  if (origin != origins_.back()) origins_.push_back(std::move(origin));
}

void Graph::set_label(NodeId id, int label, NodeId first) {
  for (; id >= first && nodes_.at(id).label < 0; id = nodes_[id].operands[0]) {
    nodes_[id].label = label;
    if (nodes_[id].op != Op::reshape && nodes_[id].op != Op::cast) break;
  }
}

std::vector<NodeId> observed_values(const Graph& graph) {
  std::vector<NodeId> values = graph.signature.outputs;
  for (const Mutation& mutation : graph.signature.mutations) values.push_back(mutation.value);
  return values;
}

void verify(const Graph& graph) {
  const auto each_symbol = [&](const Shape& sizes, const std::function<void(int)>& visit) {
    for (const Size& size : sizes) {
      for_each_atom(size, [&](const Atom& atom) {
        if (atom.kind != Atom::Kind::symbol) return;
        if (atom.id >= graph.symbol_count()) refuse("the symbol s{} is not declared", atom.id);
        visit(atom.id);
      });
    }
  };
  std::vector<bool> is_given(graph.symbol_count());
  const auto give = [&](int symbol) { is_given[symbol] = true; };
  each_symbol(graph.signature.integer_inputs, give);
  for (const NodeId id : graph.inputs()) each_symbol(graph[id].type.shape, give), each_symbol(graph[id].sizes, give);
  const auto check_symbols = [&](const Shape& sizes) {
    each_symbol(sizes, [&](int symbol) {
      if (!is_given[symbol]) refuse("no input gives the symbol s{} its value", symbol);
    });
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    check_symbols(graph[id].type.shape);
    check_symbols(graph[id].sizes);
  }
  const Signature& signature = graph.signature;
  check_symbols(signature.integer_outputs);
  for (const NodeId id : observed_values(graph)) {
    if (id < 0 || id >= graph.size() || graph[id].op == Op::call)
      refuse("the output %{} is not a tensor of the graph", id);
  }
  for (const auto& [input, value] : signature.mutations) {
    if (!contains(graph.inputs(), input)) refuse("mutate: %{} is not an input", input);
    if (std::ranges::count(signature.mutations, input, &Mutation::input) > 1)
      refuse("mutate: %{} is written twice", input);
    if (graph[input].type != graph[value].type || graph[input].type.dtype == DType::opaque) {
      refuse("mutate: cannot write {} into {}", to_string(graph[value].type), to_string(graph[input].type));
    }
  }
}

}  // namespace braze
