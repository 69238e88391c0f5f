// Graph-to-graph passes. Each keeps the inputs, the calls and the signature.
#pragma once

#include <functional>

#include "base/facts.h"
#include "braze/graph.h"

namespace braze {

/// Copies `graph` through `visit`, which gets each node with its operands already copied, and
/// the node's old id. It adds what it likes to the new graph, and returns the id that stands for the node.
Graph rebuild(const Graph& graph, const std::function<NodeId(Graph&, Node, NodeId)>& visit);

/// Checks the graph against the sizes of a call, and removes what is empty or has size 1 in it,
/// so that no later stage meets an empty tensor in a computation or a reduction over one element.
Graph specialize(const Graph& graph, Facts& facts);

/// Computes equal values once, and drops those that nobody needs.
Graph simplify(const Graph& graph);

/// Replaces the sum of a row that is zero in all places but one with that element.
/// The gradient of a cross-entropy then needs no reduction.
Graph sum_one_hot_rows(const Graph& graph);

/// Puts outputs and the operands of calls into memory, in the layout that views of them expect.
/// `input_strides` are those of the call, for each input.
Graph place_in_memory(const Graph& graph, const std::vector<Shape>& input_strides, Facts& facts);

}  // namespace braze
