#include "compile.h"

namespace braze {
namespace {

class Assembler {
 public:
  explicit Assembler(const Compilation& compilation)
      : c_(compilation),
        buffers_(compilation.steps.buffers),
        exists_(buffers_.size()),
        last_use_(buffers_.size(), -1) {}

  Compiled assemble() {
    for (BufferId id = 0; id < count(buffers_); ++id)
      plan_.slots.push_back(view({id, buffers_[id].type.shape, buffers_[id].strides}));
    std::fill_n(exists_.begin(), c_.inputs.size(), true);
    for (const Task& task : c_.tasks) std::visit([this](const auto& alternative) { add(alternative); }, task);
    for (const View& output : c_.steps.outputs) {
      use(output.buffer);
      last_use_[output.buffer] = kForever;
      plan_.outputs.push_back(view(output));
    }
    plan_.integer_outputs = add_sizes(c_.graph.signature.integer_outputs);
    for (const auto& [buffer, reason] : c_.steps.cuts) {
      const Origin& origin = c_.graph.origin(buffers_[buffer].node);
      result_.report.cuts.push_back({origin.op, origin.source, std::string(reason), {0, {}, {buffer}}});
    }
    result_.report.buffers = map(buffers_, [](const Buffer& buffer) { return to_string(buffer.type); });
    result_.report.inputs = count(c_.inputs);
    result_.report.outputs = map(c_.steps.outputs, [](const View& output) { return output.buffer; });
    result_.labels = map(buffers_, [&](const Buffer& buffer) { return label_of(buffer); });
    release_after_last_use();
    return std::move(result_);
  }

 private:
  static constexpr int kForever = std::numeric_limits<int>::max();

  Plan::Range add_sizes(const Shape& sizes) {
    plan_.sizes.insert(plan_.sizes.end(), sizes.begin(), sizes.end());
    return {count(plan_.sizes) - count(sizes), count(sizes)};
  }

  Plan::View view(const View& source) {
    const TensorType& type = buffers_[source.buffer].type;
    const Plan::Range shape = add_sizes(source.shape);
    add_sizes(source.strides);
    add_sizes({source.offset});
    return {source.buffer, type.dtype, type.place, shape.first, shape.length, source.is_whole};
  }

  int label_of(const Buffer& buffer) const {
    if (buffer.node < 0) return -1;
    const std::vector<Mutation>& mutations = c_.graph.signature.mutations;
    const auto mutation =
        buffer.is_input ? std::ranges::find(mutations, buffer.node, &Mutation::input) : mutations.end();
    const Node& node = c_.graph[mutation == mutations.end() ? buffer.node : mutation->value];
    return node.op == Op::materialize && node.label < 0 ? c_.graph[node.operands[0]].label : node.label;
  }

  int next_position() const { return count(result_.report.kernels) + count(result_.report.library_calls); }

  /// The next step needs the buffer.
  void use(BufferId buffer) {
    if (!exists_[buffer]) plan_.steps.emplace_back(Plan::Allocate{buffer});
    exists_[buffer] = true;
    pending_.push_back(buffer);
  }

  template <typename Action>
  void add_step(Action action) {
    for (const BufferId buffer : std::exchange(pending_, {})) last_use_[buffer] = count(plan_.steps);
    plan_.steps.emplace_back(std::move(action));
  }

  void add(const LibraryCall& call) {
    const Node& node = c_.graph[call.node];
    last_is_followed_.reset();
    if (node.op == Op::seed) {
      use(call.results[0]);
      add_step(Plan::Draw{call.results[0]});
      return;
    }
    for (const View& operand : call.operands) use(operand.buffer);
    for (const BufferId result : call.results) exists_[result] = true, use(result);
    add_step(Plan::Call{node.function, map(call.operands, [&](const View& operand) { return view(operand); }),
                        add_sizes(node.sizes), call.results});
    result_.report.library_calls.push_back({c_.graph.origin(call.node).op,
                                            c_.graph.origin(call.node).source,
                                            node.reason,
                                            {next_position(), reads(call), writes(call)}});
  }

  void add(const KernelTask& task) {
    const Launch& launch = task.launch;
    static_assert(kCounters == Plan::kCounterSlot);
    std::vector<int>& slots = result_.kernel_slots.emplace_back(launch.buffers);
    std::erase(slots, kCounters);
    std::ranges::sort(slots);
    slots.erase(std::unique(slots.begin(), slots.end()), slots.end());
    for (const BufferId buffer : slots) use(buffer);
    // Only a kernel of braze's own may start before its predecessor ends: a foreign one might not wait.
    if (last_is_followed_ && last_place_ == task.place) plan_.sizes[*last_is_followed_] = 1;
    const int is_followed = add_sizes({0}).first;
    const auto scalars = map(launch.scalars, [&](const ScalarArgument& scalar) {
      if (scalar.buffer >= 0) use(scalar.buffer);
      return Plan::Scalar{
          scalar.kind == ScalarArgument::Kind::is_followed ? is_followed : add_sizes({scalar.size}).first,
          scalar.buffer};
    });
    last_is_followed_ = is_followed;
    last_place_ = task.place;
    const bool is_for_gpu = task.place.is_gpu() || !c_.options.simulate.empty();
    add_step(Plan::Run{c_.launchables[result_.report.kernels.size()], launch.kernel.name, task.place, is_for_gpu,
                       add_sizes({launch.blocks}).first, add_sizes(launch.counters), launch.blocks_per_task,
                       launch.buffers, scalars});

    Report::Kernel& entry =
        result_.report.kernels.emplace_back(Report::Kernel{launch.kernel.name,
                                                           name(task.place),
                                                           launch.description,
                                                           {},
                                                           {},
                                                           0,
                                                           task.dropped_nan_checks,
                                                           {next_position(), reads(launch), writes(launch)}});
    std::vector<NodeId> nodes = task.nodes;
    std::ranges::sort(nodes);
    for (const NodeId id : nodes) {
      const Origin& origin = c_.graph.origin(id);
      if (c_.graph[id].op == Op::constant) continue;  // equal constants share one node, whoever asked first
      if (!origin.op.empty()) add_once(entry.ops, origin.op);
      if (!origin.source.empty()) add_once(entry.sources, origin.source);
    }
  }

  void release_after_last_use() {
    std::multimap<int, BufferId> releases;
    for (BufferId id = 0; id < count(buffers_); ++id) {
      if (exists_[id]) releases.emplace(last_use_[id], id);
    }
    auto steps = std::exchange(plan_.steps, {});
    for (int i = -1; i < count(steps); ++i) {
      if (i >= 0) plan_.steps.push_back(std::move(steps[i]));
      for (auto [entry, end] = releases.equal_range(i); entry != end; ++entry)
        plan_.steps.emplace_back(Plan::Free{entry->second});
    }
  }

  const Compilation& c_;
  const std::vector<Buffer>& buffers_;
  Compiled result_;
  Plan& plan_ = result_.plan;
  std::vector<bool> exists_;
  std::vector<int> last_use_;
  std::vector<BufferId> pending_;
  std::optional<int> last_is_followed_;  // the size that tells the latest kernel so
  Place last_place_;
};

}  // namespace

Compiled assemble_plan(const Compilation& compilation) { return Assembler(compilation).assemble(); }

}  // namespace braze
