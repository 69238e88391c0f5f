#include "base/containers.h"
#include "base/device.h"
#include "base/index.h"
#include "base/integers.h"
#include "braze/padding.h"
#include "rewrite/passes.h"

namespace braze {
namespace {

/// Shorter rows would grow by too much, and make small products anyway.
constexpr std::int64_t kLeastPaddedRow = 64;

/// Turns a stride or an offset among dense rows into one among padded rows.
struct Padding {
  std::int64_t row, pitch;

  std::optional<Shape> apply(const Node& node) const {
    Shape sizes = node.sizes;
    for (int i = 0; i < count(sizes); ++i) {
      const bool is_axis = i < node.type.rank();
      if (is_axis && (node.type.shape[i] == 1 || (sizes[i] == 1 && node.type.shape[i] == row))) continue;
      const std::optional<Size> rows = exact_div(sizes[i], row);
      if (!rows) return std::nullopt;
      sizes[i] = *rows * pitch;
    }
    return sizes;
  }
};

/// Only tensor cores mind, and float32 does not use them by default.
std::optional<Padding> padding_for(const Node& node) {
  const auto inner = std::ranges::find(node.sizes, Size(1));
  if (inner == node.sizes.end() || node.type.rank() < 2 || !is_half(node.type.dtype)) return std::nullopt;
  const Size row = node.type.shape[inner - node.sizes.begin()];
  const int unit = kGranule / bytes(node.type.dtype);
  if (!row.is_constant() || row.offset() < kLeastPaddedRow || row.offset() % unit == 0) return std::nullopt;
  return Padding{row.offset(), divide_up(row.offset(), unit) * unit};
}

}  // namespace

Graph pad_products(const Graph& graph, const std::vector<int>& products) {
  const auto is_product = [&](NodeId id) { return graph[id].op == Op::call && contains(products, graph[id].function); };
  const auto base_of = [&](NodeId id) { return graph[id].op == Op::as_strided ? graph[id].operands[0] : id; };
  std::vector<std::optional<Padding>> paddings(graph.size());
  std::vector<bool> is_wanted(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    is_wanted[id] = node.op == Op::result && is_product(node.operands[0]);
    if (is_wanted[id] || node.op == Op::materialize) paddings[id] = padding_for(node);
    if (std::optional<Padding>& padding = paddings[base_of(id)]; padding && !padding->apply(node)) padding.reset();
    if (node.op != Op::call) continue;
    for (const NodeId operand : node.operands) {
      if (is_product(id)) is_wanted[base_of(operand)] = true;
      else paddings[base_of(operand)].reset();
    }
  }
  for (const NodeId id : graph.signature.outputs) paddings[base_of(id)].reset();
  return rebuild(graph, [&](Graph& result, Node node, NodeId id) {
    if (const std::optional<Padding>& padding = paddings[base_of(id)]; padding && is_wanted[base_of(id)])
      node.sizes = padding->apply(node).value();
    return result.add(std::move(node));
  });
}

}  // namespace braze
