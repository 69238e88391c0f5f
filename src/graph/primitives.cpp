// The table of primitives: each op's name, family, number of operands and rules.
#include "graph/primitives.h"

#include <array>

#include "base/errors.h"
#include "base/scalar.h"

namespace braze {
namespace {

struct Checker {
  const Graph& graph;
  const Node& node;
  const Origin& origin;
  Facts* facts;
  const TensorType& type = node.type;

  const TensorType& operand(int i) const { return graph[node.operands[i]].type; }

  template <typename... Args>
  void require(bool holds, fmt::format_string<Args...> format, Args&&... args) const {
    if (!holds) fail(Error::Kind::value, fmt::format(format, std::forward<Args>(args)...));
  }

  [[noreturn]] void fail(Error::Kind kind, const std::string& problem) const {
    const std::string_view own = function_name(node).empty() ? name(node.op) : function_name(node);
    throw Error(kind, fmt::format("{}: {}", origin.op.empty() ? own : origin.op, problem));
  }

  bool may_equal(const Size& a, const Size& b) const {
    return facts != nullptr ? facts->equal(a, b) : a == b || !(a - b).is_constant();
  }

  bool may_be_less(const Size& a, const Size& b) const {
    return facts != nullptr ? facts->less(a, b) : !provably_nonnegative(a - b);
  }

  std::string show(const Shape& shape) const {
    return to_string(facts == nullptr ? shape : map(shape, [&](const Size& size) { return Size(facts->fix(size)); }));
  }

  void same_shape(const Shape& got, const Shape& expected) const {
    if (std::ranges::equal(got, expected, [&](const Size& a, const Size& b) { return may_equal(a, b); })) return;
    require(false, "the shape {} does not match {}", show(got), show(expected));
  }

  void same_dtype(DType got, DType expected) const {
    require(got == expected, "expected {}, not {}", name(expected), name(got));
  }

  void attributes(int axes, int sizes) const {
    require(count(node.axes) == axes, "expected {} axes, not {}", axes, node.axes.size());
    require(count(node.sizes) == sizes, "expected {} sizes, not {}", sizes, node.sizes.size());
  }

  void optional_strides() const { attributes(0, node.sizes.empty() ? 0 : type.rank()); }

  /// The result is the first operand, but for the extents of the node's axes.
  void keeps_other_axes(const TensorType& source) const {
    require(source.rank() == type.rank(), "expected rank {}, not {}", type.rank(), source.rank());
    Shape expected = type.shape;
    for (const int axis : node.axes) expected[axis] = source.shape[axis];
    same_shape(source.shape, expected);
  }

  void index_operands(int first, const Shape& shape) const {
    require(count(node.operands) == first + operand(0).rank(), "expected an index for each of {} axes",
            operand(0).rank());
    for (int i = first; i < count(node.operands); ++i) {
      same_dtype(operand(i).dtype, DType::i64);
      same_shape(operand(i).shape, shape);
    }
    if (facts != nullptr && facts->equal(product(operand(0).shape), 0) && !facts->equal(product(shape), 0)) {
      fail(Error::Kind::index, fmt::format("index out of range for the empty shape {}", show(operand(0).shape)));
    }
  }
};

void check_size(const Checker& c) {
  c.attributes(0, 1);
  c.same_dtype(c.type.dtype, DType::i64);
}

void check_iota(const Checker& c) {
  c.attributes(1, 0);
  c.same_dtype(c.type.dtype, DType::i64);
}

void check_apply(const Checker& c) {
  const auto op = static_cast<ScalarOp>(c.node.function);
  const int arity = info(op).arity;
  c.require(count(c.node.operands) == arity, "expected {} operands, not {}", arity, c.node.operands.size());
  const DType dtype = c.operand(arity - 1).dtype;
  c.require(accepts(op, dtype), "not defined on {}", name(dtype));
  for (int i = 0; i < arity; ++i) {
    c.same_dtype(c.operand(i).dtype, op == ScalarOp::select && i == 0 ? DType::boolean : dtype);
    c.same_shape(c.operand(i).shape, c.type.shape);
  }
  c.same_dtype(c.type.dtype, result_dtype(op, dtype));
}

void check_same_shape(const Checker& c) { c.same_shape(c.operand(0).shape, c.type.shape); }

void check_constant(const Checker& c) {
  c.attributes(0, 0);
  c.require(!is_float8(c.type.dtype) || c.node.value == Number(), "the only constant of {} is 0", name(c.type.dtype));
}

void check_cast(const Checker& c) {
  c.require(!is_float8(c.type.dtype) && !is_float8(c.operand(0).dtype), "float8 converts by way of its bits");
  check_same_shape(c);
}

void check_random(const Checker& c) {
  c.same_dtype(c.operand(0).dtype, DType::u64);
  c.same_dtype(c.type.dtype, DType::u32);
  check_same_shape(c);
}

void check_seed(const Checker& c) {
  c.attributes(0, 0);
  c.same_dtype(c.type.dtype, DType::i64);
  c.same_shape(c.type.shape, {});
}

void check_bitcast(const Checker& c) {
  const DType from = c.operand(0).dtype;
  c.require(bytes(from) == bytes(c.type.dtype) && from != DType::boolean && c.type.dtype != DType::boolean,
            "cannot read {} as {}", name(from), name(c.type.dtype));
  check_same_shape(c);
}

void check_reshape(const Checker& c) {
  if (c.may_equal(product(c.operand(0).shape), product(c.type.shape))) return;
  c.require(false, "cannot make the shape {} from {}", c.show(c.type.shape), c.show(c.operand(0).shape));
}

void check_permute(const Checker& c) {
  c.attributes(c.operand(0).rank(), 0);
  c.require(c.operand(0).rank() == c.type.rank(), "the rank changes");
  c.same_shape(c.type.shape, map(c.node.axes, [&](int axis) { return c.operand(0).shape[axis]; }));
}

void check_broadcast(const Checker& c) {
  c.keeps_other_axes(c.operand(0));
  for (const int axis : c.node.axes) c.require(c.operand(0).shape[axis] == 1, "axis {} does not have size 1", axis);
}

void check_slice(const Checker& c) {
  c.attributes(1, 2);
  c.keeps_other_axes(c.operand(0));
  const Size length = c.type.shape[c.node.axes[0]];
  const Size extent = c.operand(0).shape[c.node.axes[0]];
  if (c.may_equal(length, 0)) return;
  for (const Size& end : {c.node.sizes[0], c.node.sizes[0] + (length - 1) * c.node.sizes[1]}) {
    if (c.may_be_less(-1, end) && c.may_be_less(end, extent)) continue;
    c.require(false, "position {} is outside the extent {}", c.show({end}), c.show({extent}));
  }
}

void check_concat(const Checker& c) {
  c.attributes(1, 0);
  Shape total = c.type.shape;
  Size& length = total[c.node.axes[0]] = 0;
  for (int i = 0; i < count(c.node.operands); ++i) {
    c.same_dtype(c.operand(i).dtype, c.type.dtype);
    c.keeps_other_axes(c.operand(i));
    length = length + c.operand(i).shape[c.node.axes[0]];
  }
  c.same_shape(c.type.shape, total);
}

void check_scatter(const Checker& c) {
  c.same_shape(c.operand(0).shape, c.type.shape);
  c.same_dtype(c.operand(1).dtype, c.type.dtype);
  c.index_operands(2, c.operand(1).shape);
}

void check_accumulator(const Checker& c) {
  const DType dtype = c.operand(0).dtype;
  c.require(bytes(dtype) >= 4, "{} is too narrow to accumulate in", name(dtype));
  c.same_dtype(c.type.dtype, is_positional(static_cast<ReduceOp>(c.node.function)) ? DType::i64 : dtype);
}

void check_reduce(const Checker& c) {
  check_accumulator(c);
  c.keeps_other_axes(c.operand(0));
  const bool has_identity = static_cast<ReduceOp>(c.node.function) <= ReduceOp::prod;
  for (const int axis : c.node.axes) {
    c.require(c.type.shape[axis] == 1, "the reduced axis {} does not have size 1", axis);
    if (has_identity || c.may_be_less(0, c.operand(0).shape[axis])) continue;
    c.fail(Error::Kind::index,
           fmt::format("axis {} of {} is empty, and has no extreme", axis, c.show(c.operand(0).shape)));
  }
}

void check_scan(const Checker& c) {
  c.attributes(1, 0);
  c.require(!is_positional(static_cast<ReduceOp>(c.node.function)), "a position cannot be scanned");
  check_accumulator(c);
  check_same_shape(c);
}

void check_materialize(const Checker& c) {
  c.optional_strides();
  check_same_shape(c);
}

void check_as_strided(const Checker& c) {
  c.attributes(0, c.type.rank() + 1);
  const Node& base = c.graph[c.node.operands[0]];
  c.require(lives_in_memory(base.op) && count(base.sizes) == base.type.rank(), "its operand has no stated strides");
  const auto last = [](const Shape& shape, const Shape& strides) {
    return dot(map(shape, [](const Size& n) { return n - 1; }), strides);
  };
  if (c.may_equal(product(c.type.shape), 0)) return;
  const bool inside =
      c.may_be_less(0, product(base.type.shape)) &&
      c.may_be_less(c.node.sizes.back() + last(c.type.shape, c.node.sizes), last(base.type.shape, base.sizes) + 1);
  c.require(inside && std::ranges::all_of(c.node.sizes, [&](const Size& size) { return c.may_be_less(-1, size); }),
            "the view reaches outside its operand");
}

void check_transfer(const Checker& c) {
  c.require(c.operand(0).rank() == 0 && c.type.rank() == 0 && !c.operand(0).place.is_gpu(),
            "expected a 0-dim CPU tensor");
}

void check_call(const Checker& c) {
  const auto* written = std::get_if<std::int64_t>(&c.node.value);
  c.require(written != nullptr && *written >= 0 && *written <= count(c.node.operands),
            "its value does not count operands");
}

void check_result(const Checker& c) {
  c.attributes(0, c.type.rank());
  c.require(c.graph[c.node.operands[0]].op == Op::call, "its operand is not a call");
}

constexpr int kAny = 1 << 20;

struct Primitive {
  std::string_view name;
  Family family;
  int fewest_operands, most_operands;
  bool keeps_dtype;
  void (*check)(const Checker&);
};

constexpr std::array<Primitive, kOpCount> kPrimitives{{
    {"input", Family::memory, 0, 0, false, [](const Checker& c) { c.optional_strides(); }},
    {"constant", Family::generator, 0, 0, false, check_constant},
    {"size", Family::generator, 0, 0, false, check_size},
    {"iota", Family::generator, 0, 0, false, check_iota},
    {"apply", Family::pointwise, 1, 3, false, check_apply},
    {"cast", Family::pointwise, 1, 1, false, check_cast},
    {"bitcast", Family::pointwise, 1, 1, false, check_bitcast},
    {"random", Family::pointwise, 1, 1, false, check_random},
    {"reshape", Family::view, 1, 1, true, check_reshape},
    {"permute", Family::view, 1, 1, true, check_permute},
    {"broadcast", Family::view, 1, 1, true, check_broadcast},
    {"slice", Family::view, 1, 1, true, check_slice},
    {"concat", Family::view, 1, kAny, true, check_concat},
    {"gather", Family::view, 1, kAny, true, [](const Checker& c) { c.index_operands(1, c.type.shape); }},
    {"scatter", Family::memory, 2, kAny, true, check_scatter},
    {"reduce", Family::reduction, 1, 1, false, check_reduce},
    {"scan", Family::reduction, 1, 1, false, check_scan},
    {"materialize", Family::memory, 1, 1, true, check_materialize},
    {"as_strided", Family::memory, 1, 1, true, check_as_strided},
    {"transfer", Family::memory, 1, 1, true, check_transfer},
    {"seed", Family::memory, 0, 0, false, check_seed},
    {"call", Family::memory, 0, kAny, false, check_call},
    {"result", Family::memory, 1, 1, false, check_result},
}};

const Primitive& primitive(Op op) { return kPrimitives.at(static_cast<int>(op)); }

void check_operands(const Checker& c) {
  const Op op = c.node.op;
  const bool crosses_places = op == Op::call || op == Op::result || op == Op::transfer;
  const bool takes_opaque = op == Op::call || op == Op::result || op == Op::input;
  c.require(takes_opaque || c.type.dtype != DType::opaque, "only libraries compute on this dtype");
  for (const NodeId id : c.node.operands) {
    c.require(id >= 0 && id < c.graph.size(), "there is no node %{}", id);
    const TensorType& type = c.graph[id].type;
    c.require(takes_opaque || type.dtype != DType::opaque, "only libraries compute on the dtype of %{}", id);
    c.require(op == Op::result || c.graph[id].op != Op::call, "%{} is a call: use its results", id);
    c.require(crosses_places || type.place == c.type.place, "tensors on {} and {} meet", name(type.place),
              name(c.type.place));
  }
}

}  // namespace

std::string_view name(Op op) { return primitive(op).name; }
Family family(Op op) { return primitive(op).family; }

std::string_view function_name(const Node& node) {
  if (node.op == Op::apply) return name(static_cast<ScalarOp>(node.function));
  return family(node.op) == Family::reduction ? name(static_cast<ReduceOp>(node.function)) : "";
}

void check(const Graph& graph, const Node& node, const Origin& origin, Facts* facts) {
  const Primitive& row = primitive(node.op);
  const Checker c{graph, node, origin, facts};
  const int operands = count(node.operands);
  c.require(operands >= row.fewest_operands && operands <= row.most_operands, "cannot take {} operands", operands);
  c.require(node.type.rank() <= kMostRank, "rank {} is past the limit of {}", node.type.rank(), kMostRank);
  for (const Size& extent : node.type.shape) {
    if (!c.may_be_less(-1, extent)) c.require(false, "the shape {} has a negative extent", c.show(node.type.shape));
  }
  for (const int axis : node.axes) {
    c.require(axis >= 0 && axis < node.type.rank(), "axis {} is out of range for rank {}", axis, node.type.rank());
    c.require(std::ranges::count(node.axes, axis) == 1, "axis {} is repeated", axis);
  }
  check_operands(c);
  if (row.keeps_dtype) c.same_dtype(c.operand(0).dtype, node.type.dtype);
  row.check(c);
}

}  // namespace braze
