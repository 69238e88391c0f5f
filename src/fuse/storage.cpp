#include "fuse/storage.h"

#include <map>
#include <numeric>
#include <ranges>

#include "base/index.h"
#include "base/scalar.h"
#include "graph/primitives.h"

namespace braze {
namespace {

/// These bound the depth of recursion, and what one expression adds to a kernel.
constexpr std::size_t kMostInlinedNodes = 192;
constexpr int kMostInlinedLoads = 40;
constexpr std::size_t kMostScalarNodes = 24;
constexpr int kMostStepsToNarrowing = 4;
/// Instructions that can be repeated for each element of a kernel while memory still sets its speed.
constexpr int kCheapToRepeat = 48;
/// The same for a broadcast value, whose consumer may read little else.
constexpr int kCheapToBroadcast = 6;
/// The users of a masked value mostly read what the mask comes from anyway, so storing it must save clearly more.
constexpr double kMaskedMargin = 1.25;
/// Up to this many loads for each element, shifted views of one tensor cost no more than reading it once.
constexpr int kMostShiftedLoads = 6;
constexpr int kRandomInstructions = 12;
/// Instructions, summed over all elements, that take about as long as launching another kernel.
constexpr double kWorthALaunch = 2e7;

/// What computing a value from stored values involves. A node reached along two different views counts twice.
struct Cone {
  struct Part {
    int instructions;
    double loaded_bytes;
  };

  std::map<std::size_t, Part> parts;
  std::map<NodeId, double> sources;  // the bytes of each stored value that it reads
  double reduction_results = 0;      // the elements of the largest reduction that it reads
  bool is_uniform = false;

  Part total() const {
    Part sum{};
    for (const auto& [key, part] : parts)
      sum = {sum.instructions + part.instructions, sum.loaded_bytes + part.loaded_bytes};
    return sum;
  }
  double source_bytes() const {
    const auto sizes = std::views::values(sources);
    return std::accumulate(sizes.begin(), sizes.end(), 0.0);
  }
  int loads() const {
    return static_cast<int>(
        std::ranges::count_if(parts, [](const auto& entry) { return entry.second.loaded_bytes > 0; }));
  }
  bool is_too_large() const { return parts.size() > kMostInlinedNodes || loads() > kMostInlinedLoads; }
};

struct Demand {
  double elements = 0;  // that its users read
  int users = 0;
  NodeId region = -1;  // the last of the pointwise nodes that all its uses pass through
  bool is_materialized = false;
  bool is_reduced = false;
  int steps_to_narrowing = 0;  // of its only use, through reshapes, to a cast that makes it smaller; else 0
};

class Chooser {
 public:
  Chooser(const Graph& graph, Facts& facts)
      : graph_(graph), facts_(facts), demands_(graph.size()), cones_(graph.size()), stored_(graph.size()) {}

  std::vector<bool> choose() {
    for (NodeId id = graph_.size() - 1; id >= 0; --id) pass_demand_to_operands(id);
    std::vector<int> uses_left(graph_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      for (const NodeId operand : graph_[id].operands) ++uses_left[operand];
    }
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      if (family(node.op) >= Family::reduction || is_written_in_pieces(node)) {
        store(id);
      } else {
        cones_[id] = cone_of(id);
        if (demands_[id].steps_to_narrowing == 0 &&
            (cones_[id].is_too_large() || narrows_a_scan(node) || is_cheaper_stored(id)))
          store(id);
      }
      for (const NodeId operand : node.operands) {
        if (--uses_left[operand] == 0) cones_[operand] = {};
      }
    }
    return stored_;
  }

 private:
  /// By the size class of each factor, so that the two sides of a reshape agree.
  double elements(NodeId id) {
    double total = 1;
    for (const Size& extent : graph_[id].type.shape) {
      Shape factors{extent};
      if (extent.offset() == 0 && extent.monomials().size() == 1) {
        factors = map(extent.monomials()[0].factors, [](const AtomPtr& atom) { return as_size(atom); });
        factors.emplace_back(extent.monomials()[0].coefficient);
      }
      for (const Size& factor : factors) total *= static_cast<double>(facts_.ceiling(factor));
    }
    return total;
  }

  void pass_demand_to_operands(NodeId id) {
    const Node& node = graph_[id];
    Demand& own = demands_[id];
    if (own.region < 0) own.region = id;
    std::vector<NodeId> operands = node.operands;
    std::ranges::sort(operands);
    operands.erase(std::unique(operands.begin(), operands.end()), operands.end());
    for (const NodeId operand : operands) {
      Demand& demand = demands_[operand];
      const bool is_view = family(node.op) == Family::view;
      const bool same_region = family(node.op) == Family::pointwise && demand.region == own.region;
      demand.region = family(node.op) == Family::pointwise && (demand.users == 0 || same_region) ? own.region : operand;
      demand.is_materialized |= node.op == Op::materialize;
      demand.is_reduced |= node.op == Op::reduce;
      demand.steps_to_narrowing = demand.users > 0 ? 0 : steps_to_narrowing(id);
      if (same_region) continue;
      const double share = node.op == Op::concat ? elements(operand) / std::max(elements(id), 1.0) : 1;
      demand.elements += is_view ? own.elements * share : elements(operand);
      demand.users += is_view ? own.users : 1;
    }
  }

  /// What `Demand` says of the operand, if this node is its only user.
  int steps_to_narrowing(NodeId id) const {
    const Node& node = graph_[id];
    if (node.op == Op::cast) return bytes(node.type.dtype) < bytes(graph_[node.operands[0]].type.dtype) ? 1 : 0;
    const int later = demands_[id].steps_to_narrowing;
    return node.op == Op::reshape && later > 0 && later < kMostStepsToNarrowing ? later + 1 : 0;
  }

  Cone cone_of(NodeId id) {
    const Node& node = graph_[id];
    const bool moves = family(node.op) == Family::view && node.op != Op::broadcast && node.op != Op::reshape;
    Cone cone;
    for (const NodeId operand : node.operands) {
      const double share = moves ? std::min(1.0, elements(id) / std::max(elements(operand), 1.0)) : 1;
      for (const auto& [key, part] : cones_[operand].parts) {
        cone.parts[moves ? hash_all(key, id) : key] = {part.instructions, part.loaded_bytes * share};
      }
      cone.sources.insert(cones_[operand].sources.begin(), cones_[operand].sources.end());
      cone.reduction_results = std::max(cone.reduction_results, cones_[operand].reduction_results);
    }
    // A thread works out what is the same everywhere once, however many elements it handles.
    cone.is_uniform = elements(id) == 1 ||
                      (node.op != Op::iota && node.op != Op::random && node.op != Op::concat &&
                       std::ranges::all_of(node.operands, [&](NodeId operand) { return cones_[operand].is_uniform; }));
    int instructions = node.op == Op::random ? kRandomInstructions : 0;
    if (node.op == Op::apply && !cone.is_uniform) instructions = info(static_cast<ScalarOp>(node.function)).cost;
    if (node.op != Op::constant) cone.parts[id] = {instructions, 0};
    return cone;
  }

  /// A scan's result may have to go through memory, and then should do so in its narrow form.
  bool narrows_a_scan(const Node& node) const {
    return node.op == Op::cast && graph_[node.operands[0]].op == Op::scan &&
           demands_[node.operands[0]].steps_to_narrowing > 0;
  }

  bool follows_reduction(NodeId id) { return cones_[id].reduction_results == elements(id); }

  bool is_cheaper_stored(NodeId id) {
    const Demand& demand = demands_[id];
    const double repeats = demand.elements / std::max(elements(id), 1.0);
    if (family(graph_[id].op) != Family::pointwise || demand.region != id) return false;
    // The losses of the rows are best worked out by the rows' own kernel, and not by the one that sums them.
    if (demand.is_reduced && follows_reduction(id) && cones_[id].loads() > 2) return true;
    if (repeats <= 1) return false;
    if (elements(id) == 1 && !follows_reduction(id)) return cones_[id].parts.size() > kMostScalarNodes;
    auto [instructions, loaded_bytes] = cones_[id].total();
    if (repeats > demand.users) {
      // The reduction's own kernel can compute it once for each row.
      if (follows_reduction(id)) return true;
      const bool is_negligible = demand.users <= 2 && demand.elements * instructions < kWorthALaunch;
      return !is_negligible && (instructions > kCheapToBroadcast || cones_[id].loads() > 2);
    }
    if (cones_[id].loads() * demand.users <= kMostShiftedLoads)
      loaded_bytes = std::min(loaded_bytes, cones_[id].source_bytes());
    // Storing costs a write and a read, or only the read if the value is written anyway.
    const double stored_bytes = elements(id) * bytes(graph_[id].type.dtype) * (demand.is_materialized ? 1 : 2);
    const bool is_masked = graph_[id].op == Op::apply && graph_[id].function == static_cast<int>(ScalarOp::select);
    return loaded_bytes >= stored_bytes * (is_masked ? kMaskedMargin : 1) || instructions > kCheapToRepeat;
  }

  void store(NodeId id) {
    stored_[id] = true;
    const bool is_per_row = graph_[id].op == Op::reduce || follows_reduction(id);
    const double size = elements(id) > 1 ? elements(id) * bytes(graph_[id].type.dtype) : 0;
    cones_[id] = {
        {{static_cast<std::size_t>(id), {0, size}}}, {{id, size}}, is_per_row ? elements(id) : 0, elements(id) == 1};
  }

  const Graph& graph_;
  Facts& facts_;
  std::vector<Demand> demands_;
  std::vector<Cone> cones_;
  std::vector<bool> stored_;
};

}  // namespace

bool is_written_in_pieces(const Node& node) {
  constexpr int kMostSelectedPieces = 16;
  return node.op == Op::concat && count(node.operands) > kMostSelectedPieces;
}

std::vector<bool> choose_stored(const Graph& graph, Facts& facts) { return Chooser(graph, facts).choose(); }

}  // namespace braze
