#pragma once

#include "base/facts.h"
#include "braze/graph.h"

namespace braze {

enum class Family : std::uint8_t {
  generator,  // computed from its position alone
  pointwise,
  view,  // reads its operands at other positions
  reduction,
  memory,  // lives in a buffer, or names one
};

Family family(Op op);
inline bool lives_in_memory(Op op) {
  return op == Op::input || op == Op::result || op == Op::materialize || op == Op::seed;
}
/// Whether the node stays even if nothing uses it.
inline bool is_always_kept(Op op) { return op == Op::input || op == Op::call || op == Op::result; }

/// Checks a node whose operands are in `graph`. Conditions on symbolic sizes pass until there are `facts`.
void check(const Graph& graph, const Node& node, const Origin& origin, Facts* facts);

/// The name of the node's `function`, such as "add" or "sum"; empty where it is a plain number.
std::string_view function_name(const Node& node);
/// The outputs, and the values that mutations write.
std::vector<NodeId> observed_values(const Graph& graph);

}  // namespace braze
