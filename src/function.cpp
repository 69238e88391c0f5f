// DLPack tensors become a program's arguments. A program knows no negative strides, so an axis that runs
// backwards in memory is passed forwards, to a copy of the graph that flips it.
#include "braze/function.h"

#include <boost/container/small_vector.hpp>
#include <mutex>

#include "base/containers.h"
#include "base/errors.h"
#include "braze/ops.h"
#include "rewrite/passes.h"

namespace braze {
namespace {

/// Pairs of an input and one of its axes.
using Reversals = std::vector<std::pair<int, int>>;

class Arguments {
 public:
  explicit Arguments(Function::Inputs tensors) {
    std::size_t axes = 0;
    for (const DLTensor& tensor : tensors) {
      if (tensor.ndim < 0 || tensor.ndim > kMostRank)
        refuse("input {}: rank {} is outside 0 to {}", &tensor - tensors.data(), tensor.ndim, kMostRank);
      axes += tensor.ndim;
    }
    strides_.resize(axes);
    std::int64_t* next = strides_.data();
    for (const DLTensor& tensor : tensors)
      add(tensor, {std::exchange(next, next + tensor.ndim), std::size_t(tensor.ndim)});
  }

  std::span<Argument> span() { return {arguments_.data(), arguments_.size()}; }

  Reversals reversals;

 private:
  void add(const DLTensor& tensor, std::span<std::int64_t> strides) {
    const int position = count(arguments_);
    const Layout layout{from_dlpack(tensor.dtype), from_dlpack(tensor.device), {tensor.shape, strides.size()}, strides};
    auto* data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
    std::int64_t elements = 1;
    for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
      const std::int64_t extent = layout.shape[axis];
      if (extent < 0) refuse("input {}: axis {} has the extent {}", position, axis, extent);
      const std::int64_t stride = tensor.strides != nullptr ? tensor.strides[axis] : elements;
      strides[axis] = std::abs(stride);
      if (__builtin_mul_overflow(elements, extent, &elements)) refuse("input {} has too many elements", position);
      if (stride >= 0 || extent <= 1) continue;
      data += (extent - 1) * stride * bytes(layout.dtype);
      reversals.emplace_back(position, axis);
    }
    if (tensor.data == nullptr && elements > 0) refuse("input {}: its data is null", position);
    arguments_.push_back({{{nullptr, nullptr}, data}, layout});
  }

  boost::container::small_vector<std::int64_t, 32> strides_;
  boost::container::small_vector<Argument, 8> arguments_;
};

Graph with_reversals(const Graph& graph, const Reversals& reversals) {
  std::map<NodeId, Axes> flips;
  for (const auto& [input, axis] : reversals) {
    if (input < count(graph.inputs()) && axis < graph[graph.inputs()[input]].type.rank())
      flips[graph.inputs()[input]].push_back(axis);
  }
  Graph result = rebuild(graph, [&](Graph& copy, Node node, NodeId id) {
    if (node.op == Op::as_strided && !flips[graph[id].operands[0]].empty())
      refuse("as_strided: its operand has a negative stride");
    return flip({&copy, copy.add(std::move(node))}, flips[id]).id;
  });
  for (int i = 0; i < count(graph.signature.mutations); ++i) {
    const NodeId written = graph.signature.mutations[i].input;
    if (flips[written].empty()) continue;
    Mutation& mutation = result.signature.mutations[i];
    const Node& value = result[mutation.value];
    const NodeId source = value.op == Op::materialize ? value.operands[0] : mutation.value;
    mutation = {result.inputs()[std::ranges::find(graph.inputs(), written) - graph.inputs().begin()],
                materialize(flip({&result, source}, flips[written])).id};
  }
  return result;
}

/// The caller's memory has no owner that a result could share, so an input that is returned is copied.
Graph with_own_outputs(Graph graph) {
  verify(graph);
  if (!graph.signature.integer_outputs.empty()) refuse("a Function returns only tensors: use a Program for integers");
  for (NodeId& output : graph.signature.outputs) {
    const Node& node = graph[output];
    if (graph[node.op == Op::as_strided ? node.operands[0] : output].op == Op::input)
      output = materialize({&graph, output}).id;
  }
  return graph;
}

}  // namespace

class Function::Programs {
 public:
  Programs(const Graph& graph, Options options)
      : options_(std::move(options)), forwards_(with_own_outputs(graph), options_) {}

  Program& find(const Reversals& reversals) {
    if (reversals.empty()) return forwards_;
    const std::scoped_lock lock(mutex_);
    if (const auto known = reversed_.find(reversals); known != reversed_.end()) return known->second;
    return reversed_.try_emplace(reversals, with_reversals(forwards_.graph(), reversals), options_).first->second;
  }

 private:
  Options options_;
  Program forwards_;
  std::mutex mutex_;
  std::map<Reversals, Program> reversed_;
};

Function::Function(const Graph& graph, Options options)
    : programs_(std::make_unique<Programs>(graph, std::move(options))) {}
Function::Function(Function&&) noexcept = default;
Function& Function::operator=(Function&&) noexcept = default;
Function::~Function() = default;

std::vector<Array> Function::operator()(std::initializer_list<DLTensor> inputs, void* stream) const {
  NativeHost host(stream);
  return run(host, inputs);
}

std::vector<Array> Function::run(NativeHost& host, Inputs inputs, Integers integers) const {
  Arguments arguments(inputs);
  Results results = programs_->find(arguments.reversals).run(host, arguments.span(), integers);
  std::vector<Array> arrays;
  arrays.reserve(results.tensors.size());
  for (Tensor& tensor : results.tensors) arrays.push_back(NativeHost::to_array(std::move(tensor)));
  return arrays;
}

Report Function::explain(Inputs inputs, Integers integers) const {
  Arguments arguments(inputs);
  return programs_->find(arguments.reversals).explain(arguments.span(), integers);
}

Report Function::measure(NativeHost& host, Inputs inputs, Integers integers) const {
  Arguments arguments(inputs);
  return programs_->find(arguments.reversals).measure(host, arguments.span(), integers);
}

}  // namespace braze
