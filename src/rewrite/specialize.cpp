#include "base/containers.h"
#include "base/device.h"
#include "braze/ops.h"
#include "graph/primitives.h"
#include "rewrite/passes.h"

namespace braze {
namespace {

/// A large tensor is worth kernels that know its short inner or reduced axes, and that its rows are whole granules.
void learn_inner_axes(const Shape& shape, const Axes& reduced, Facts& facts) {
  constexpr std::int64_t kLeastElements = 1 << 20;
  constexpr std::int64_t kLongestShortAxis = 32;
  for (int axis = contains(reduced, 0) ? 0 : 1; axis < count(shape); ++axis) {
    const Atom* symbol = sole_atom(shape[axis]);
    if (symbol == nullptr || !symbol->is_leaf() || facts.less(product(shape), kLeastElements)) continue;
    if (!facts.less(kLongestShortAxis, shape[axis])) facts.pin(symbol->id);
    else if (axis + 1 == count(shape)) facts.note_even_divisions(floor_div(shape[axis], kGranule));
  }
}

NodeId drop_degenerate(Graph& graph, Node node, Facts& facts) {
  const auto is_empty = [&](const Shape& shape) {
    return std::ranges::any_of(shape, [&](const Size& extent) { return facts.equal(extent, 0); });
  };
  const auto operand_is_empty = [&](NodeId id) { return is_empty(graph[id].type.shape); };
  // Buffers stay, even empty ones: the caller or a library expects them.
  if (lives_in_memory(node.op) || node.op == Op::call || node.op == Op::as_strided) return graph.add(std::move(node));
  if (is_empty(node.type.shape)) return full(graph, node.type, 0).id;

  if (node.op == Op::concat) {
    std::erase_if(node.operands, operand_is_empty);
    if (node.operands.size() == 1) return reshape({&graph, node.operands[0]}, node.type.shape).id;
  } else if (node.op == Op::scatter) {
    if (operand_is_empty(node.operands[1])) return node.operands[0];
  } else if (family(node.op) == Family::reduction) {
    const auto op = static_cast<ReduceOp>(node.function);
    const Value source{&graph, node.operands[0]};
    if (operand_is_empty(source.id)) return full(graph, node.type, op == ReduceOp::prod ? 1 : 0).id;
    if (std::ranges::all_of(node.axes, [&](int axis) { return facts.equal(source.extent(axis), 1); })) {
      if (is_positional(op)) return full(graph, node.type, 0).id;
      // A sum starts from +0, which turns a lone -0 into +0.
      const bool adds_zero = op == ReduceOp::sum && is_float(source.dtype());
      return reshape(adds_zero ? source + 0 : source, node.type.shape).id;
    }
  }
  return graph.add(std::move(node));
}

}  // namespace

Graph specialize(const Graph& graph, Facts& facts) {
  for (NodeId id = 0; id < graph.size(); ++id) check(graph, graph[id], graph.origin(id), &facts);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op == Op::input) learn_inner_axes(graph[id].type.shape, {}, facts);
    if (graph[id].op == Op::reduce) learn_inner_axes(graph[graph[id].operands[0]].type.shape, graph[id].axes, facts);
    if (graph[id].op != Op::reshape) continue;
    for (const Size& extent : graph[id].type.shape) facts.note_even_divisions(extent);
  }
  return rebuild(graph, [&](Graph& result, Node node, NodeId) {
    for (Size& size : node.type.shape) size = facts.settle(size);
    for (Size& size : node.sizes) size = facts.settle(size);
    return drop_degenerate(result, std::move(node), facts);
  });
}

}  // namespace braze
