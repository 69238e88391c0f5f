#include "arguments.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/errors.h"

namespace braze {
namespace {

/// Finds symbols from sizes that are linear in one unknown, such as s0 or 2 * s0 + 1.
class Solver {
 public:
  explicit Solver(int symbols) : values(symbols), known_(symbols) {}

  bool learn(const Size& size, std::int64_t value) {
    const Size rest = substitute(
        size, [&](const Atom& leaf) { return known_[leaf.id] ? std::optional<Size>(values[leaf.id]) : std::nullopt; });
    if (rest.monomials().size() != 1) return false;
    const Monomial& term = rest.monomials()[0];
    if (term.factors.size() != 1 || !term.factors[0]->is_leaf()) return false;
    values[term.factors[0]->id] = (value - rest.offset()) / term.coefficient;
    known_[term.factors[0]->id] = true;
    return true;
  }

  std::vector<std::int64_t> values;

 private:
  std::vector<bool> known_;
};

void check_type(const TensorType& type, const Layout& layout, int position) {
  if (layout.dtype != type.dtype || layout.place != type.place || count(layout.shape) != type.rank() ||
      layout.strides.size() != layout.shape.size()) {
    refuse("input {}: expected {}, not {}[{}] {}", position, to_string(type), name(layout.dtype),
           fmt::join(layout.shape, ", "), name(layout.place));
  }
  if (std::ranges::any_of(layout.strides, [](std::int64_t stride) { return stride < 0; })) {
    refuse("input {}: the strides [{}] are negative", position, fmt::join(layout.strides, ", "));
  }
}

/// The stride as an expression that other strides and sizes share, so that axes can merge.
Size explain_stride(const Size& actual, const Shape& candidates, bool is_static, Facts& facts) {
  const auto match =
      std::ranges::find_if(candidates, [&](const Size& candidate) { return facts.equal(actual, candidate); });
  if (match != candidates.end()) return *match;
  return is_static ? Size(facts.fix(actual)) : actual;
}

}  // namespace

std::vector<std::int64_t> bind_symbols(const Graph& graph, std::span<const Argument> inputs, Integers integers) {
  const Shape& integer_inputs = graph.signature.integer_inputs;
  if (inputs.size() != graph.inputs().size() || integers.size() != integer_inputs.size()) {
    refuse("expected {} tensors and {} integers, not {} and {}", graph.inputs().size(), integer_inputs.size(),
           inputs.size(), integers.size());
  }
  Solver solver(graph.symbol_count());
  const auto learn_each = [&](const Shape& sizes, Integers values) {
    bool learned = false;
    for (int i = 0; i < count(sizes); ++i) learned |= !sizes[i].is_constant() && solver.learn(sizes[i], values[i]);
    return learned;
  };
  for (int i = 0; i < count(inputs); ++i) check_type(graph[graph.inputs()[i]].type, inputs[i].layout, i);
  for (bool learned = graph.symbol_count() > 0; learned;) {
    learned = learn_each(integer_inputs, integers);
    for (int i = 0; i < count(inputs); ++i)
      learned |= learn_each(graph[graph.inputs()[i]].type.shape, inputs[i].layout.shape);
    for (int i = 0; i < count(inputs) && !learned; ++i)
      learned = learn_each(graph[graph.inputs()[i]].sizes, inputs[i].layout.strides);
  }

  std::vector<std::int64_t> values = std::move(solver.values);
  for (int id = 0; id < count(values); ++id) {
    if (values[id] < 0) refuse("the arguments make the symbol s{} negative: {}", id, values[id]);
  }
  const auto evaluated = [&](const Shape& sizes) {
    return map(sizes, [&](const Size& size) { return evaluate(size, values); });
  };
  if (const auto expected = evaluated(integer_inputs); !std::ranges::equal(expected, integers)) {
    refuse("expected the integers [{}], not [{}]", fmt::join(expected, ", "), fmt::join(integers, ", "));
  }
  for (int i = 0; i < count(inputs); ++i) {
    const Layout& layout = inputs[i].layout;
    if (const auto expected = evaluated(graph[graph.inputs()[i]].type.shape);
        !std::ranges::equal(expected, layout.shape)) {
      refuse("input {}: expected the shape [{}], not [{}]", i, fmt::join(expected, ", "),
             fmt::join(layout.shape, ", "));
    }
    // A CPU does meet such addresses, in weights that are mapped from a file.
    if (layout.place.is_gpu() && misalignment(inputs[i]) % bytes(layout.dtype) != 0)
      refuse("input {}: its address is not a multiple of {}", i, bytes(layout.dtype));
    values.insert(values.end(), layout.strides.begin(), layout.strides.end());
    values.push_back(misalignment(inputs[i]) / bytes(layout.dtype));
  }
  return values;
}

std::vector<Buffer> lay_out_inputs(const Graph& graph, const Options& options, Facts& facts) {
  std::vector<Buffer> buffers;
  int next_symbol = graph.symbol_count();
  for (const NodeId id : graph.inputs()) {
    const Node& node = graph[id];
    Buffer& buffer = buffers.emplace_back(Buffer{node.type, Shape(node.type.rank())});
    const Shape& shape = buffer.type.shape;
    const Shape& stated = node.sizes;
    const Shape actual = map(shape, [&](const Size&) { return Size::symbol(next_symbol++); });
    const Size offset = Size::symbol(next_symbol++);
    if (facts.equal(product(shape), 0)) continue;
    if ((node.type.place.is_gpu() || !options.simulate.empty()) && !facts.equal(offset, 0)) buffer.offset = offset;

    const bool is_static =
        std::ranges::all_of(shape, &Size::is_constant) && std::ranges::all_of(stated, &Size::is_constant);
    std::vector<int> order = first_integers(node.type.rank());
    std::erase_if(order, [&](int axis) { return shape[axis] == 1; });
    if (!is_static) std::ranges::stable_sort(order, [&](int a, int b) { return facts.less(actual[a], actual[b]); });
    Size dense = 1;
    for (const int axis : order) {
      Shape candidates{dense, 0};
      if (!stated.empty()) candidates.push_back(stated[axis]);
      buffer.strides[axis] = explain_stride(actual[axis], is_static ? Shape{} : candidates, is_static, facts);
      if (buffer.strides[axis] != 0) dense = buffer.strides[axis] * shape[axis];
    }
  }
  return buffers;
}

void check_overlap(std::span<const Argument> inputs, const std::vector<bool>& is_written) {
  struct Extent {
    std::uintptr_t begin, end;
    int input;
  };
  std::vector<Extent> extents;
  for (int i = 0; i < count(inputs); ++i) {
    const auto begin = reinterpret_cast<std::uintptr_t>(inputs[i].tensor.data);
    if (const std::int64_t size = span_bytes(inputs[i].layout); size > 0 && begin != 0)
      extents.push_back({begin, begin + size, i});
  }
  std::ranges::sort(extents, {}, &Extent::begin);
  for (auto a = extents.begin(); a != extents.end(); ++a) {
    for (auto b = a + 1; b != extents.end() && b->begin < a->end; ++b) {
      if (!is_written[a->input] && !is_written[b->input]) continue;
      throw Error(Error::Kind::overlap,
                  fmt::format("inputs {} and {} overlap in memory, and one of them is written to", a->input, b->input));
    }
  }
}

}  // namespace braze
