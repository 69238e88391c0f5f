#pragma once

#include <algorithm>
#include <deque>
#include <string>
#include <vector>

#include "braze/dtype.h"
#include "braze/scalar_op.h"
#include "braze/size.h"

namespace braze {

/// The primitives. docs/graphs.md gives the operands and attributes of each.
enum class Op : std::uint8_t {
  // clang-format off
  input, constant, size, iota,
  apply, cast, bitcast, random,
  reshape, permute, broadcast, slice, concat,
  gather, scatter, reduce, scan,
  materialize, as_strided, transfer, seed, call, result,
  // clang-format on
};
inline constexpr int kOpCount = static_cast<int>(Op::result) + 1;
inline constexpr int kMostRank = 64;

std::string_view name(Op op);

using NodeId = int;
using Axes = std::vector<int>;

struct TensorType {
  DType dtype = DType::f32;
  Shape shape{};
  Place place{};

  int rank() const { return static_cast<int>(shape.size()); }
  bool operator==(const TensorType&) const = default;
};

std::string to_string(const TensorType& type);

/// The user's op that a node came from, and its line of source.
struct Origin {
  std::string op{}, source{};

  bool operator==(const Origin&) const = default;
};

struct Node {
  Op op = Op::constant;
  TensorType type{};
  std::vector<NodeId> operands{};
  int function = 0;  // a ScalarOp, a ReduceOp, a random stream, the host's number for a call, or which of its results
  Axes axes{};
  Shape sizes{};
  Number value{};        // a constant, or how many of its leading operands a call writes to
  std::string reason{};  // why a call is left to a library
  int origin = 0;
  int label = -1;  // the caller's number for this value, by which `Program::watch` shows it
};

/// After the run, `input` holds `value`.
struct Mutation {
  NodeId input, value;
};

/// What goes into and comes out of a graph, beside its `input` nodes.
struct Signature {
  Shape integer_inputs;
  std::vector<NodeId> outputs;
  Shape integer_outputs;
  std::vector<Mutation> mutations;
};

/// A tensor program: nodes in an order in which each follows its operands. ops.h builds them.
class Graph {
 public:
  /// Checks the node against its row of the table of primitives, and appends it.
  NodeId add(Node node);
  Size new_symbol() { return Size::symbol(symbol_count_++); }
  /// Makes sure that there are at least so many.
  void declare_symbols(int how_many) { symbol_count_ = std::max(symbol_count_, how_many); }
  /// Marks the nodes that are added from now on.
  void set_origin(Origin origin);

  /// Also labels the reshapes and casts that lead up to the node, as far back as `first`.
  void set_label(NodeId id, int label, NodeId first);

  const Node& operator[](NodeId id) const { return nodes_[id]; }
  int size() const { return static_cast<int>(nodes_.size()); }
  int symbol_count() const { return symbol_count_; }
  const std::vector<NodeId>& inputs() const { return inputs_; }
  const Origin& origin(NodeId id) const { return origins_[nodes_[id].origin]; }

  Signature signature;

 private:
  std::deque<Node> nodes_;  // references stay valid while the graph grows
  std::vector<NodeId> inputs_;
  std::vector<Origin> origins_{{}};
  int symbol_count_ = 0;
};

/// Throws an Error that names the first thing wrong with the graph.
void verify(const Graph& graph);
std::string to_text(const Graph& graph);
/// The inverse of `to_text`. Errors give the line and column.
Graph parse_graph(std::string_view text);

}  // namespace braze
