// The forward/backward cut, as a minimum cut by bytes.
#include "braze/partition.h"

#include <boost/graph/adjacency_list.hpp>
#include <boost/graph/boykov_kolmogorov_max_flow.hpp>
#include <set>

#include "braze/ops.h"
#include "fuse/storage.h"
#include "graph/primitives.h"

namespace braze {
namespace {

constexpr double kUncuttable = 1e30;

class FlowNetwork {
 public:
  explicit FlowNetwork(int vertices) : network_(vertices) {}

  void connect(int from, int to, double capacity) {
    const Edge forward = add_edge(from, to, network_).first;
    const Edge backward = add_edge(to, from, network_).first;
    network_[forward] = {capacity, 0, backward};
    network_[backward] = {0, 0, forward};
  }

  /// The source's side of the minimum cut that is nearest to it.
  std::vector<bool> source_side(int source, int sink) {
    std::vector<boost::default_color_type> colors(num_vertices(network_));
    boykov_kolmogorov_max_flow(network_, get(&Pipe::capacity, network_), get(&Pipe::residual, network_),
                               get(&Pipe::reverse, network_), colors.data(), get(boost::vertex_index, network_), source,
                               sink);
    return map(colors, [](boost::default_color_type color) { return color == boost::black_color; });
  }

 private:
  using Edge = boost::adjacency_list_traits<boost::vecS, boost::vecS, boost::directedS>::edge_descriptor;
  struct Pipe {
    double capacity, residual;
    Edge reverse;
  };

  boost::adjacency_list<boost::vecS, boost::vecS, boost::directedS, boost::no_property, Pipe> network_;
};

Graph with_symbols_of(const Graph& model) {
  Graph graph;
  graph.declare_symbols(model.symbol_count());
  return graph;
}

/// What checkpointing demands of a forward node.
enum class Duty : std::uint8_t {
  none,
  recompute,  // it is never saved
  border,     // it leaves its region, so the backward pass does not look behind it
};

/// Whether the node only rearranges or stores its operand, whose duty it then shares.
bool passes_on(const Node& node) {
  return node.op == Op::materialize || node.op == Op::as_strided || node.op == Op::transfer ||
         (family(node.op) == Family::view && node.operands.size() == 1);
}

std::vector<Duty> duties_of(const Graph& joint, const Boundary& boundary) {
  constexpr int kOutside = -1;
  std::vector<Duty> duties(joint.size());
  std::vector<int> regions(joint.size(), kOutside);
  for (const Checkpointed& op : boundary.checkpointed) {
    for (NodeId id = op.first; id < op.end; ++id) {
      regions.at(id) = op.region;
      const bool is_given = lives_in_memory(joint[id].op) && joint[id].operands.empty();  // such as a seed
      if (!op.may_be_saved && !is_given) duties[id] = Duty::recompute;
    }
  }
  std::vector<NodeId> bases = first_integers(joint.size());
  for (NodeId id = 0; id < boundary.first_backward_node; ++id) {
    const Node& node = joint[id];
    if (passes_on(node)) {
      bases[id] = bases[node.operands[0]];
      continue;
    }
    for (const NodeId operand : node.operands) {
      const NodeId base = bases[operand];
      if (regions[base] != kOutside && regions[base] != regions[id] && !joint[base].operands.empty())
        duties[base] = Duty::border;
    }
  }
  for (NodeId id = 0; id < boundary.first_backward_node; ++id) {
    if (bases[id] != id) duties[id] = duties[bases[id]] == Duty::recompute ? Duty::recompute : Duty::none;
  }
  return duties;
}

class Partitioner {
 public:
  Partitioner(const Graph& joint, const Boundary& boundary)
      : joint_(joint),
        boundary_(boundary),
        facts_(boundary.typical_symbols),
        duties_(duties_of(joint, boundary)),
        copies_(joint.size(), -1),
        materialized_(joint.size(), -1) {
    const std::vector<NodeId>& outputs = joint.signature.outputs;
    gradients_.assign(outputs.begin() + boundary.forward_outputs, outputs.end());
    forward_ = map(first_integers(joint.size()), [&](NodeId id) { return id < boundary.first_backward_node; });
    for (const NodeId id : std::span(joint.inputs()).subspan(boundary.forward_inputs)) forward_[id] = false;
  }

  Partition split() {
    Graph forward = with_symbols_of(joint_);
    for (NodeId id = 0; id < joint_.size(); ++id) {
      if (!forward_[id]) continue;
      copy(id, forward);
      if (joint_[id].op == Op::materialize) materialized_[joint_[id].operands[0]] = id;
    }
    forward.signature = joint_.signature;
    forward.signature.outputs.resize(boundary_.forward_outputs);
    for (NodeId& output : forward.signature.outputs) output = copies_[output];
    for (auto& [input, value] : forward.signature.mutations) input = copies_[input], value = copies_[value];

    const std::vector<bool> saved = choose_saved(choose_stored(forward, facts_));
    const std::vector<bool> needed = needed_backward(saved);
    const std::vector<NodeId> in_forward = std::exchange(copies_, std::vector<NodeId>(joint_.size(), -1));
    Graph backward = with_symbols_of(joint_);
    for (NodeId id = 0; id < joint_.size(); ++id) {
      if (!saved[id] || !needed[id]) continue;
      const NodeId kept = keep(forward, id, in_forward);
      const int position = intern(kept_, kept);
      if (position == count(backward.inputs())) {
        forward.signature.outputs.push_back(kept);
        backward.set_origin(joint_.origin(id));
        input(backward, forward[kept].type, forward[kept].sizes);
      }
      copies_[id] = backward.inputs()[position];
    }
    for (NodeId id = 0; id < joint_.size(); ++id) {
      if (needed[id] && !forward_[id]) copy_with_missing_operands(id, backward);
    }
    for (const NodeId id : gradients_) copy_with_missing_operands(id, backward);
    backward.signature.outputs = map(gradients_, [&](NodeId id) { return copies_[id]; });
    backward.signature.integer_inputs = map(first_integers(joint_.symbol_count()), Size::symbol);
    std::ranges::copy(backward.signature.integer_inputs, std::back_inserter(forward.signature.integer_outputs));
    return {std::move(forward), std::move(backward)};
  }

 private:
  void copy(NodeId id, Graph& target) {
    Node node = joint_[id];
    for (NodeId& operand : node.operands) operand = copies_[operand];
    target.set_origin(joint_.origin(id));
    copies_[id] = target.add(std::move(node));
  }

  /// Forward values are computed again only when they are first needed, so that they do not all live at once.
  void copy_with_missing_operands(NodeId root, Graph& target) {
    std::set<NodeId> missing;
    for (std::vector<NodeId> pending{root}; !pending.empty();) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (copies_[id] < 0 && missing.insert(id).second)
        std::ranges::copy(joint_[id].operands, std::back_inserter(pending));
    }
    for (const NodeId id : missing) {
      if (copies_[id] < 0) copy(id, target);
      // A call has all of its results, which follow it, even if some of them were saved.
      for (NodeId result = id + 1; joint_[id].op == Op::call && is_result_of(result, id); ++result) {
        const NodeId saved = copies_[result];
        copy(result, target);
        if (saved >= 0) copies_[result] = saved;
      }
    }
  }

  bool is_result_of(NodeId id, NodeId call) const {
    return id < joint_.size() && joint_[id].op == Op::result && joint_[id].operands[0] == call;
  }

  bool is_mutated(NodeId id) const { return std::ranges::count(joint_.signature.mutations, id, &Mutation::input) > 0; }

  /// The forward node whose memory carries the value over.
  NodeId keep(Graph& forward, NodeId id, const std::vector<NodeId>& in_forward) const {
    const bool is_in_memory = lives_in_memory(joint_[id].op);
    if (is_in_memory && !is_mutated(id)) return in_forward[id];
    if (!is_in_memory && materialized_[id] >= 0) return in_forward[materialized_[id]];
    return materialize({&forward, in_forward[id]}, is_in_memory ? joint_[id].sizes : Shape{}).id;
  }

  /// What the backward pass computes or takes, if it does not look behind the `saved` nodes.
  std::vector<bool> needed_backward(const std::vector<bool>& saved) const {
    std::vector<bool> needed(joint_.size());
    for (const NodeId id : gradients_) needed[id] = true;
    for (NodeId id = joint_.size() - 1; id >= 0; --id) {
      needed[id] = needed[id] || (!forward_[id] && is_always_kept(joint_[id].op));
      if (!needed[id] || saved[id]) continue;
      for (const NodeId operand : joint_[id].operands) needed[operand] = true;
    }
    return needed;
  }

  /// Saving costs the backward pass a read, and the forward pass a write unless that happens anyway.
  double cost_of_saving(NodeId id, bool is_stored) {
    const Node& node = joint_[id];
    // A strided view is saved as its base, and a CPU scalar stays on the CPU.
    if (node.op == Op::as_strided || node.op == Op::transfer || duties_[id] == Duty::recompute) return kUncuttable;
    double size = bytes(node.type.dtype);
    for (const Size& extent : node.type.shape) size *= static_cast<double>(facts_.fix(extent));
    return 1 + size * ((is_stored || materialized_[id] >= 0) && !is_mutated(id) ? 1 : 2);
  }

  /// Each node is an edge from its "in" to its "out" vertex, and cutting that edge saves the node.
  /// What the forward pass would not compute twice, the backward pass does not either.
  std::vector<bool> choose_saved(const std::vector<bool>& stored) {
    const int source = 2 * joint_.size();
    const int sink = source + 1;
    FlowNetwork network(sink + 1);
    const std::vector<bool> wanted = needed_backward(forward_);
    for (NodeId id = 0; id < joint_.size(); ++id) {
      const Node& node = joint_[id];
      if (!forward_[id] || (node.op == Op::call && duties_[id] != Duty::recompute)) continue;
      const bool is_stored = stored[copies_[id]];
      network.connect(2 * id, 2 * id + 1, cost_of_saving(id, is_stored));
      if (wanted[id]) network.connect(2 * id + 1, sink, kUncuttable);
      const bool is_free_to_repeat = !is_stored || node.op == Op::as_strided || node.op == Op::transfer;
      if (duties_[id] == Duty::border || (duties_[id] == Duty::none && !is_free_to_repeat)) {
        network.connect(source, 2 * id, kUncuttable);
        continue;
      }
      for (const NodeId operand : node.operands) network.connect(2 * operand + 1, 2 * id, kUncuttable);
    }
    const std::vector<bool> side = network.source_side(source, sink);
    return map(first_integers(joint_.size()), [&](NodeId id) { return side[2L * id] && !side[2L * id + 1]; });
  }

  const Graph& joint_;
  const Boundary& boundary_;
  Facts facts_;
  std::vector<Duty> duties_;
  std::vector<bool> forward_;
  std::vector<NodeId> gradients_, copies_, materialized_, kept_;
};

}  // namespace

Partition partition(const Graph& joint, const Boundary& boundary) {
  verify(joint);
  return Partitioner(joint, boundary).split();
}

}  // namespace braze
