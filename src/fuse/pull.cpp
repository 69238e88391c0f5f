#include "fuse/pull.h"

#include "base/errors.h"

namespace braze {
namespace {

using Kind = Term::Kind;

/// Integer arithmetic on positions is traced this deep, and with constants up to this size, to see through a gather.
constexpr int kMostTracedDepth = 6;
constexpr std::int64_t kMostTracedConstant = 1 << 20;

}  // namespace

Puller::Puller(const Graph& graph, const std::vector<std::optional<View>>& homes, const std::vector<Buffer>& buffers,
               Facts& facts, Place place, const Shape& extents)
    : group{place, map(extents, [](const Size& extent) { return Axis{extent}; }), {}, {}, {}},
      graph_(graph),
      homes_(homes),
      buffers_(buffers),
      facts_(facts),
      whole_(group.positions()) {}

Size Puller::address(const View& view, const Index& index) const {
  return buffers_[view.buffer].offset + view.offset + dot(index, view.strides);
}

TermId Puller::element(NodeId id, const Index& index, const std::vector<Size>& guards) {
  Request request{id, index, guards};
  if (const auto known = answers_.find(request); known != answers_.end()) return known->second;
  const std::optional<View>& home = homes_[id];
  const DType dtype = graph_[id].type.dtype;
  const TermId term = home ? table_.add({.kind = Kind::load,
                                         .dtype = dtype,
                                         .index = address(*home, index),
                                         .guards = guards,
                                         .buffer = home->buffer})
                           : compute(id, index, guards);
  return answers_[std::move(request)] = term;
}

TermId Puller::compute(NodeId id, const Index& index, const std::vector<Size>& guards) {
  const Node& node = graph_[id];
  const DType dtype = node.type.dtype;
  group.nodes.push_back(id);
  Index moved = index;
  switch (node.op) {
    case Op::constant: return table_.add({.dtype = dtype, .constant = to_scalar(node.value, dtype)});
    case Op::size: return table_.add({.kind = Kind::index, .dtype = dtype, .index = node.sizes[0]});
    case Op::iota: return table_.add({.kind = Kind::index, .dtype = dtype, .index = index[node.axes[0]]});
    case Op::apply:
    case Op::cast:
    case Op::bitcast: return pointwise(node, index, guards);
    case Op::random:
      return table_.add({.kind = Kind::random,
                         .dtype = dtype,
                         .operands = {element(node.operands[0], index, guards)},
                         .function = node.function,
                         .index = dot(index, row_major_strides(node.type.shape))});
    case Op::reduce:
    case Op::scan: return reduction(node);
    case Op::concat: return select_piece(node, index, guards);
    case Op::transfer: {
      const View& home = homes_[node.operands[0]].value();
      return table_.add({.kind = Kind::argument, .dtype = dtype, .index = home.offset, .buffer = home.buffer});
    }
    case Op::reshape: moved = before_reshape(graph_[node.operands[0]].type.shape, node.type.shape, index); break;
    case Op::permute:
      for (int axis = 0; axis < count(index); ++axis) moved[node.axes[axis]] = index[axis];
      break;
    case Op::broadcast:
      for (const int axis : node.axes) moved[axis] = 0;
      break;
    case Op::slice: moved[node.axes[0]] = node.sizes[0] + index[node.axes[0]] * node.sizes[1]; break;
    case Op::gather: {
      const Coordinates at = coordinates(node, 1, index, guards);
      return after_checks(element(node.operands[0], at.index, guards), at);
    }
    case Op::materialize: break;
    default: bug("{} has no elements to compute", name(node.op));
  }
  return element(node.operands[0], moved, guards);
}

TermId Puller::pointwise(const Node& node, const Index& index, const std::vector<Size>& guards) {
  Term term{
      .kind = node.op == Op::cast ? Kind::cast : Kind::bitcast, .dtype = node.type.dtype, .function = node.function};
  if (node.op == Op::apply) term.kind = Kind::apply;
  term.operands = map(node.operands, [&](NodeId operand) { return element(operand, index, guards); });
  // As in eager, only a CPU reports an integer division by zero.
  if ((term.applies(ScalarOp::div) || term.applies(ScalarOp::rem)) && !is_float(term.dtype) && !group.place.is_gpu()) {
    term.operands[1] = table_.add({.kind = Kind::check,
                                   .dtype = term.dtype,
                                   .operands = {term.operands[1]},
                                   .function = static_cast<int>(Fault::zero_division),
                                   .guards = guards});
  }
  return table_.add(std::move(term));
}

TermId Puller::reduction(const Node& node) {
  Term term{.kind = node.op == Op::scan ? Kind::scan : Kind::reduce,
            .dtype = node.type.dtype,
            .operands = {element(node.operands[0], whole_)},
            .function = node.function};
  for (const int axis : node.axes) group.axes[axis].reduced = true;
  if (is_positional(static_cast<ReduceOp>(node.function))) {
    const Size position = group.dense_position(group.axes_where(true));
    term.operands.push_back(table_.add({.kind = Kind::index, .dtype = DType::i64, .index = position}));
  }
  return table_.add(std::move(term));
}

/// Matches runs of axes with equal products, so that only axes that really merge or split are divided.
Index Puller::before_reshape(const Shape& from, const Shape& to, const Index& index) {
  Index result;
  int first = 0;
  int last = 0;
  while (count(result) < count(from)) {
    Shape run{from[result.size()]};
    Size flat = 0;
    for (first = last; !facts_.equal(product(run), product({to.begin() + first, to.begin() + last}));) {
      if (facts_.less(product(run), product({to.begin() + first, to.begin() + last}))) {
        run.push_back(from[result.size() + run.size()]);
      } else {
        flat = flat * to[last] + index[last];
        ++last;
      }
    }
    std::ranges::copy(unflatten(flat, run), std::back_inserter(result));
  }
  return result;
}

TermId Puller::select_piece(const Node& node, const Index& index, const std::vector<Size>& guards) {
  const int axis = node.axes[0];
  std::vector<std::pair<TermId, Size>> choices;  // an element, and what is at least 0 up to the end of its piece
  Index inside = index;
  for (int i = 0; i < count(node.operands); ++i) {
    const Size length = graph_[node.operands[i]].type.shape[axis];
    const Size until_end = length - 1 - inside[axis];
    const bool is_last = i + 1 == count(node.operands);
    if (!provably_negative(inside[axis]) && !provably_negative(until_end)) {
      std::vector<Size> narrowed = guards;
      if (i > 0 && !provably_nonnegative(inside[axis])) add_once(narrowed, inside[axis]);
      if (!is_last && !provably_nonnegative(until_end)) add_once(narrowed, until_end);
      choices.emplace_back(element(node.operands[i], inside, narrowed), until_end);
    }
    inside[axis] = inside[axis] - length;
  }
  if (choices.empty()) return table_.add({.dtype = node.type.dtype});  // an outer guard rules all of it out
  TermId result = choices.back().first;
  for (int i = count(choices) - 2; i >= 0; --i) {
    const TermId test = table_.add({.kind = Kind::test, .dtype = DType::boolean, .index = choices[i].second});
    result = table_.apply(ScalarOp::select, {test, choices[i].first, result});
  }
  return result;
}

std::optional<Size> Puller::as_index(TermId id, int depth) const {
  const Term& term = group.terms[id];
  if (term.dtype != DType::i64 || depth > kMostTracedDepth) return std::nullopt;
  if (term.kind == Kind::index) return term.index;
  if (term.kind == Kind::constant && term.constant.integer > -kMostTracedConstant &&
      term.constant.integer < kMostTracedConstant) {
    return term.constant.integer;
  }
  const bool adds = term.applies(ScalarOp::add);
  if (!adds && !term.applies(ScalarOp::sub)) return std::nullopt;
  const std::optional<Size> a = as_index(term.operands[0], depth + 1);
  const std::optional<Size> b = as_index(term.operands[1], depth + 1);
  if (!a || !b) return std::nullopt;
  return adds ? *a + *b : *a - *b;
}

Puller::Coordinates Puller::coordinates(const Node& node, int first, const Index& index,
                                        const std::vector<Size>& guards) {
  const Shape& extents = graph_[node.operands[0]].type.shape;
  Coordinates result;
  for (int axis = 0; axis < count(extents); ++axis) {
    const NodeId operand = node.operands[first + axis];
    const TermId term = element(operand, index, guards);
    const std::optional<Size> known = as_index(term, 0);
    const bool is_whole_axis = graph_[operand].op == Op::iota &&
                               !facts_.less(extents[axis], graph_[operand].type.shape[graph_[operand].axes[0]]);
    if (known && (is_whole_axis || provably_within(*known, extents[axis]))) {
      result.index.push_back(*known);
    } else {
      result.checks.push_back(table_.add({.kind = Kind::check,
                                          .dtype = DType::i64,
                                          .operands = {term},
                                          .function = static_cast<int>(Fault::index),
                                          .index = extents[axis],
                                          .guards = guards}));
      result.index.push_back(lookup(result.checks.back(), extents[axis]));
    }
  }
  return result;
}

TermId Puller::after_checks(TermId value, const Coordinates& coordinates, std::vector<TermId> other_roots) {
  if (coordinates.checks.empty()) return value;
  other_roots.push_back(value);
  const std::vector<bool> is_needed = reachable(group, other_roots);
  for (const TermId check : coordinates.checks) {
    if (!is_needed[check])
      value = table_.apply(ScalarOp::select, {table_.apply(ScalarOp::eq, {check, check}), value, value});
  }
  return value;
}

}  // namespace braze
