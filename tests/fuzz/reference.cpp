#include "reference.h"

#include <cmath>
#include <numeric>

#include "base/containers.h"
#include "base/errors.h"
#include "base/index.h"

namespace braze::fuzz {
namespace {

std::int64_t flat(const Extents& position, const Extents& shape) {
  std::int64_t offset = 0;
  for (int axis = 0; axis < count(shape); ++axis) offset = offset * shape[axis] + position[axis];
  return offset;
}

class Evaluator {
 public:
  Evaluator(const Graph& graph, const Node& node, const std::vector<Dense>& values, Integers symbols)
      : graph_(graph),
        node_(node),
        values_(values),
        symbols_(symbols),
        result_{extents_of(node.type.shape, symbols), {}} {}

  Dense run() {
    if (node_.op == Op::reduce) return reduce();
    if (node_.op == Op::scatter) return scatter();
    for_each_position(result_.shape, [&](const Extents& position) { result_.elements.push_back(element(position)); });
    return result_;
  }

 private:
  const Dense& operand(int i) const { return values_[node_.operands[i]]; }
  DType operand_dtype() const { return graph_[node_.operands.back()].type.dtype; }
  Scalar at(int i, const Extents& position) const { return operand(i).elements.at(flat(position, operand(i).shape)); }

  Extents coordinates(int first, const Extents& position) const {
    return map(first_integers(count(operand(0).shape)), [&](int axis) { return at(first + axis, position).integer; });
  }

  Scalar element(Extents position) const {
    const DType dtype = node_.type.dtype;
    const int axis = node_.axes.empty() ? 0 : node_.axes[0];
    const auto own = [&](int i) {
      return i < count(node_.operands) ? operand(i).elements.at(result_.elements.size()) : Scalar{};
    };
    switch (node_.op) {
      case Op::constant: return to_scalar(node_.value, dtype);
      case Op::size: return {evaluate(node_.sizes[0], symbols_)};
      case Op::iota: return {position[axis]};
      case Op::apply: return evaluate(static_cast<ScalarOp>(node_.function), operand_dtype(), own(0), own(1), own(2));
      case Op::cast: return convert(own(0), operand_dtype(), dtype);
      case Op::reshape:
      case Op::materialize: return own(0);
      case Op::gather: return at(0, coordinates(1, position));
      case Op::permute: {
        Extents source = position;
        for (int i = 0; i < count(position); ++i) source[node_.axes[i]] = position[i];
        return at(0, source);
      }
      case Op::broadcast:
        for (const int stretched : node_.axes) position[stretched] = 0;
        return at(0, position);
      case Op::slice:
        position[axis] = evaluate(node_.sizes[0] + node_.sizes[1] * position[axis], symbols_);
        return at(0, position);
      case Op::concat: {
        int piece = 0;
        for (; position[axis] >= operand(piece).shape[axis]; ++piece) position[axis] -= operand(piece).shape[axis];
        return at(piece, position);
      }
      case Op::scan:
        if (position[axis]-- == 0) return own(0);
        return evaluate(combiner(static_cast<ReduceOp>(node_.function)), dtype,
                        result_.elements[flat(position, result_.shape)], own(0));
      default: bug("the reference has no {}", name(node_.op));
    }
  }

  Dense scatter() const {
    Dense result = operand(0);
    for_each_position(operand(1).shape, [&](const Extents& position) {
      result.elements.at(flat(coordinates(2, position), result.shape)) = at(1, position);
    });
    return result;
  }

  Dense reduce() const {
    const auto op = static_cast<ReduceOp>(node_.function);
    const DType dtype = operand_dtype();
    const std::int64_t rows = element_count(result_.shape);
    Dense totals{result_.shape, std::vector(rows, identity(op, dtype))};
    Dense winners{result_.shape, std::vector<Scalar>(rows)};
    std::vector<std::int64_t> seen(rows);
    const auto differs = [&](Scalar a, Scalar b) { return evaluate(ScalarOp::ne, dtype, a, b).integer != 0; };
    for_each_position(operand(0).shape, [&](Extents position) {
      const Scalar value = at(0, position);
      for (const int axis : node_.axes) position[axis] = 0;
      const std::int64_t row = flat(position, result_.shape);
      const Scalar before = totals.elements[row];
      totals.elements[row] = evaluate(combiner(op), dtype, before, value);
      if (!differs(before, before) && differs(before, totals.elements[row])) winners.elements[row] = {seen[row]};
      ++seen[row];
    });
    return is_positional(op) ? winners : totals;
  }

  const Graph& graph_;
  const Node& node_;
  const std::vector<Dense>& values_;
  Integers symbols_;
  Dense result_;
};

}  // namespace

Extents extents_of(const Shape& shape, Integers symbols) {
  return map(shape, [&](const Size& size) { return evaluate(size, symbols); });
}

std::int64_t element_count(const Extents& shape) {
  return std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

void for_each_position(const Extents& shape, const std::function<void(const Extents&)>& visit) {
  Extents position(shape.size());
  for (std::int64_t left = element_count(shape); left > 0; --left) {
    visit(position);
    for (int axis = count(shape) - 1; axis >= 0 && ++position[axis] == shape[axis]; --axis) position[axis] = 0;
  }
}

std::vector<Dense> evaluate_plainly(const Graph& graph, std::vector<Dense> inputs, Integers symbols) {
  std::vector<Dense> values;
  values.reserve(graph.size());
  auto input = inputs.begin();
  for (NodeId id = 0; id < graph.size(); ++id)
    values.push_back(graph[id].op == Op::input ? std::move(*input++)
                                               : Evaluator(graph, graph[id], values, symbols).run());
  return values;
}

}  // namespace braze::fuzz
