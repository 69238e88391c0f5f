#include "graph/taps.h"

#include "base/index.h"
#include "graph/primitives.h"

namespace braze {

Value ramp(Value model, const Size& length, const Size& step) {
  return slice(iota(*model.graph, {length * step}, 0, model.place()), 0, 0, length, step);
}

Value stretch(Value x, int axis, const Size& times) {
  axis = wrap_axis(axis, x.rank());
  Shape merged = x.shape();
  merged[axis] = merged[axis] * times;
  Shape copies = x.shape();
  copies.insert(copies.begin() + axis + 1, times);
  return reshape(broadcast_to(unsqueeze(x, axis + 1), copies), merged);
}

Value number(Value model, const Size& size, DType dtype) {
  return cast(from_size(*model.graph, size, model.place()), dtype);
}

Value take(Value x, int axis, Value at) {
  std::vector<MaybeValue> indices(wrap_axis(axis, x.rank()));
  indices.emplace_back(at);
  return index(x, indices, false);
}

Value along(Value table, int later_axes) {
  Shape shape = table.shape();
  shape.insert(shape.end(), later_axes, 1);
  return reshape(table, shape);
}

bool is_unrolled(const Size& taps) {
  constexpr std::int64_t kMostUnrolledTaps = 16;  // more make a long kernel, which is slow to compile
  return taps.is_constant() && taps.offset() > 0 && taps.offset() <= kMostUnrolledTaps;
}

Axes tap_axes(int axes) {
  return map(first_integers(axes), [&](int i) { return 1 - 2 * (axes - i); });
}

Value combine_taps(ReduceOp op, Value x, const Axes& axes) {
  return combine_taps(op, {x}, axes, [](const Values& tap) { return tap[0]; });
}

Value combine_taps(ReduceOp op, const Values& operands, const Axes& axes,
                   const std::function<Value(const Values&)>& term) {
  const Shape extents = map(axes, [&](int axis) { return operands[0].extent(axis); });
  const Size taps = product(extents);
  if (!is_unrolled(taps)) return reduce(op, term(operands), axes);
  const auto at = [&](int position) {
    const Shape digits = unflatten(position, extents);
    return term(map(operands, [&](Value x) {
      for (int i = 0; i < count(axes); ++i) x = x.extent(axes[i]) == 1 ? x : slice(x, axes[i], digits[i], 1);
      return x;
    }));
  };
  Value total = at(0);
  for (int position = 1; position < taps.offset(); ++position)
    total = apply(op == ReduceOp::max ? ScalarOp::max : ScalarOp::add, {total, at(position)});
  Shape shape = total.shape();
  for (const int axis : axes) shape.erase(shape.end() + axis);
  return reshape(total, shape);
}

Value computed_once(Value x) {
  const Graph& graph = *x.graph;
  for (NodeId id = x.id; family(graph[id].op) == Family::pointwise || family(graph[id].op) == Family::view;) {
    std::vector<NodeId> tensors = graph[id].operands;
    std::erase_if(tensors, [&](NodeId operand) { return graph[operand].op == Op::constant; });
    if (tensors.size() > 1) return materialize(x);
    if (tensors.empty()) break;
    id = tensors[0];
  }
  return x;
}

}  // namespace braze
