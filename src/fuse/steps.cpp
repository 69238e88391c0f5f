#include "fuse/steps.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "fuse/axes.h"
#include "fuse/storage.h"
#include "graph/primitives.h"

namespace braze {
namespace {

class StepMaker {
 public:
  StepMaker(const Graph& graph, std::vector<Buffer> inputs, Facts& facts)
      : graph_(graph), facts_(facts), stored_(choose_stored(graph, facts)), homes_(graph.size()), users_(graph.size()) {
    result_.buffers = std::move(inputs);
    for (NodeId id = 0; id < graph.size(); ++id) {
      for (const NodeId operand : graph[id].operands) users_[operand].push_back(id);
    }
  }

  Steps make() {
    for (int i = 0; i < count(graph_.inputs()); ++i) {
      result_.buffers[i].node = graph_.inputs()[i];
      result_.buffers[i].is_input = true;
      homes_[graph_.inputs()[i]] = whole(i);
    }
    // Seeds come first, so that drawing them does not interrupt a replay.
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].op != Op::seed) continue;
      homes_[id] = whole(new_buffer(id, {}));
      result_.steps.emplace_back(LibraryCall{id, {}, {home(id).buffer}, 0});
    }
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (stored_[id] && !homes_[id]) make_step(id);
    }
    for (const auto& [input, value] : graph_.signature.mutations) {
      if (home(value).buffer != home(input).buffer) copy(value, home(input));
    }
    result_.outputs = map(graph_.signature.outputs, [&](NodeId id) { return home(id); });
    return std::move(result_);
  }

 private:
  void make_step(NodeId id) {
    const Node& node = graph_[id];
    if (node.op == Op::call) {
      LibraryCall call{id,
                       map(node.operands, [&](NodeId operand) { return home(operand); }),
                       {},
                       static_cast<int>(std::get<std::int64_t>(node.value))};
      for (const NodeId result : users_[id]) {
        call.results.push_back(new_buffer(result, {}));
        homes_[result] = whole(call.results.back());
      }
      result_.steps.emplace_back(std::move(call));
    } else if (node.op == Op::as_strided) {
      homes_[id] = {home(node.operands[0]).buffer,
                    node.type.shape,
                    {node.sizes.begin(), node.sizes.end() - 1},
                    node.sizes.back(),
                    false};
    } else if (node.op == Op::scatter) {
      scatter(id);
    } else if (is_written_in_pieces(node)) {
      View piece = settle(id, {});
      result_.buffers[piece.buffer].has_disjoint_writers = true;
      for (const NodeId operand : node.operands) {
        copy(operand, piece);
        piece.offset = piece.offset + graph_[operand].type.shape[node.axes[0]] * piece.strides[node.axes[0]];
      }
    } else if (node.op != Op::transfer) {
      compute(id);
    }
  }

  void compute(NodeId id) {
    const Node& node = graph_[id];
    if (is_empty(id)) {
      settle(id, {});
      return;
    }
    Puller puller = puller_over(node.op == Op::reduce ? node.operands[0] : id);
    const TermId value = puller.compute(id, puller.whole());
    Index index = puller.whole();
    if (node.op == Op::reduce) {
      for (const int axis : node.axes) index[axis] = 0;
    }
    const View target = settle(id, memory_order(puller.group, facts_));
    finish(puller, {target.buffer, puller.address(target, index), value});
  }

  void copy(NodeId id, const View& target) {
    if (is_empty(id)) return;
    Puller puller = puller_over(id);
    finish(puller, {target.buffer, puller.address(target, puller.whole()), puller.element(id, puller.whole())});
  }

  void scatter(NodeId id) {
    const Node& node = graph_[id];
    if (overwrites_its_input(id)) {
      homes_[id] = homes_[node.operands[0]];
      for (const NodeId user : users_[id]) {
        if (graph_[user].op == Op::materialize && has_strides(user, home(id).strides)) homes_[user] = homes_[id];
      }
    } else {
      copy(node.operands[0], settle(id, {}));
    }
    Puller puller = puller_over(node.operands[1]);
    puller.group.nodes.push_back(id);
    const Puller::Coordinates at = puller.coordinates(node, 2, puller.whole());
    const Size address = puller.address(home(id), at.index);
    const TermId value = puller.element(node.operands[1], puller.whole());
    finish(puller, {home(id).buffer, address, puller.after_checks(value, at, lookups_in(address)), true});
  }

  /// A cache update: nothing else needs the input's old value, and it is to hold the new one.
  bool overwrites_its_input(NodeId id) const {
    const NodeId base = graph_[id].operands[0];
    const auto escapes = [&](NodeId node) { return contains(graph_.signature.outputs, node); };
    const bool is_seen_outside = std::ranges::any_of(users_[id], [&](NodeId user) {
      return graph_[user].op == Op::materialize && (escapes(user) || std::ranges::any_of(users_[user], escapes));
    });
    return users_[base].size() == 1 && !is_seen_outside &&
           std::ranges::any_of(graph_.signature.mutations, [&](const Mutation& mutation) {
             return mutation.input == base && graph_[mutation.value].operands[0] == id;
           });
  }

  bool has_strides(NodeId id, const Shape& strides) {
    const Node& node = graph_[id];
    return std::ranges::all_of(first_integers(count(node.sizes)), [&](int axis) {
      return node.type.shape[axis] == 1 || facts_.equal(node.sizes[axis], strides[axis]);
    });
  }

  /// Gives the node a buffer: that of a user that would only copy it, if there is one.
  View settle(NodeId id, const std::vector<int>& order) {
    NodeId owner = id;
    if (graph_[id].op != Op::materialize) {
      const auto copier =
          std::ranges::find_if(users_[id], [&](NodeId user) { return graph_[user].op == Op::materialize; });
      if (copier != users_[id].end()) owner = *copier;
    }
    View view = whole(new_buffer(owner, order));
    homes_[id] = homes_[owner] = view;
    return view;
  }

  BufferId new_buffer(NodeId id, std::vector<int> order) {
    const Node& node = graph_[id];
    Shape strides = lives_in_memory(node.op) ? node.sizes : Shape{};
    if (count(strides) != node.type.rank()) {
      if (order.empty()) order = first_integers(node.type.rank());
      const Shape dense = row_major_strides(map(order, [&](int axis) { return node.type.shape[axis]; }));
      strides.resize(order.size());
      for (int i = 0; i < count(order); ++i) strides[order[i]] = dense[i];
    }
    result_.buffers.push_back({node.type, strides, 0, id});
    return count(result_.buffers) - 1;
  }

  void finish(Puller& puller, const Store& store) {
    puller.group.stores.push_back(store);
    result_.steps.emplace_back(tidy_axes(std::move(puller.group), facts_));
  }

  Puller puller_over(NodeId id) {
    return {graph_, homes_, result_.buffers, facts_, graph_[id].type.place, graph_[id].type.shape};
  }
  bool is_empty(NodeId id) { return facts_.equal(product(graph_[id].type.shape), 0); }
  View whole(BufferId buffer) const {
    return {buffer, result_.buffers[buffer].type.shape, result_.buffers[buffer].strides};
  }
  const View& home(NodeId id) const { return homes_[id].value(); }

  const Graph& graph_;
  Facts& facts_;
  std::vector<bool> stored_;
  std::vector<std::optional<View>> homes_;
  std::vector<std::vector<NodeId>> users_;
  Steps result_;
};

std::vector<BufferId> touched(const Step& step, bool writing) {
  std::vector<BufferId> buffers;
  if (const auto* call = std::get_if<LibraryCall>(&step)) {
    if (writing) buffers = call->results;
    for (int i = 0; i < (writing ? call->written : count(call->operands)); ++i)
      add_once(buffers, call->operands[i].buffer);
    return buffers;
  }
  for (const Access& access : accesses(std::get<Group>(step))) {
    if (access.is_store == writing) add_once(buffers, access.buffer);
  }
  return buffers;
}

}  // namespace

std::vector<BufferId> reads(const Step& step) { return touched(step, false); }
std::vector<BufferId> writes(const Step& step) { return touched(step, true); }

Steps make_steps(const Graph& graph, std::vector<Buffer> inputs, Facts& facts) {
  return StepMaker(graph, std::move(inputs), facts).make();
}

std::string to_text(const Steps& steps, const Graph& graph) {
  std::string text;
  const auto names = [](const std::vector<BufferId>& ids) {
    return fmt::format("{}", fmt::join(map(ids, [](int id) { return fmt::format("b{}", id); }), ", "));
  };
  for (const Step& step : steps.steps) {
    const auto* call = std::get_if<LibraryCall>(&step);
    text += call == nullptr
                ? to_text(std::get<Group>(step))
                : fmt::format("{} = {}({})\n", names(call->results), graph.origin(call->node).op, names(reads(step)));
  }
  return text;
}

}  // namespace braze
