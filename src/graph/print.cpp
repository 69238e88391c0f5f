#include <fmt/format.h>
#include <fmt/ranges.h>

#include <iomanip>
#include <sstream>

#include "graph/primitives.h"

namespace braze {
namespace {

std::string in_quotes(const std::string& text) {
  std::ostringstream stream;
  stream << std::quoted(text);
  return stream.str();
}

std::string references(const std::vector<NodeId>& ids) {
  std::string text;
  for (const NodeId id : ids) text += fmt::format(" %{}", id);
  return text;
}

std::string literal(Number number) {
  if (const auto* integer = std::get_if<std::int64_t>(&number)) return fmt::to_string(*integer);
  const std::string text = fmt::to_string(std::get<double>(number));
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string describe(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  std::string text = fmt::format("%{} = {}", id, name(node.op));
  if (!function_name(node).empty()) text += fmt::format(".{}", function_name(node));
  text += references(node.operands);
  if (node.op == Op::call || node.op == Op::result || node.op == Op::random)
    text += fmt::format(" number={}", node.function);
  if (node.op == Op::constant || node.value != Number()) text += " value=" + literal(node.value);
  if (!node.axes.empty()) text += fmt::format(" axes=[{}]", fmt::join(node.axes, ", "));
  if (!node.sizes.empty()) text += " sizes=" + to_string(node.sizes);
  if (!node.reason.empty()) text += " reason=" + in_quotes(node.reason);
  return text + " : " + to_string(node.type);
}

}  // namespace

std::string to_text(const Graph& graph) {
  const Signature& signature = graph.signature;
  std::string text = "braze 1\n";
  if (graph.symbol_count() > 0) text += fmt::format("symbols {}\n", graph.symbol_count());
  if (!signature.integer_inputs.empty()) text += "integer_inputs " + to_string(signature.integer_inputs) + "\n";
  Origin origin;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph.origin(id) != origin) {
      origin = graph.origin(id);
      text += fmt::format("from {} {}\n", in_quotes(origin.op), in_quotes(origin.source));
    }
    text += describe(graph, id) + "\n";
  }
  for (const auto& [input, value] : signature.mutations) text += fmt::format("mutate %{} %{}\n", input, value);
  if (!signature.integer_outputs.empty()) text += "integer_outputs " + to_string(signature.integer_outputs) + "\n";
  return text + "outputs" + references(signature.outputs) + "\n";
}

}  // namespace braze
