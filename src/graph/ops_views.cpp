#include "base/index.h"
#include "graph/building.h"

namespace braze {
namespace {

Shape with_extent(Value x, int axis, const Size& extent) {
  if (x.rank() == 0) refuse("a scalar has no axis {}", axis);
  Shape shape = x.shape();
  shape[wrap_axis(axis, x.rank())] = extent;
  return shape;
}

Value with_rank(Value x, int rank) {
  Shape shape = x.shape();
  if (rank < x.rank()) refuse("broadcast: the shape {} has more than {} axes", to_string(shape), rank);
  shape.insert(shape.begin(), rank - x.rank(), 1);
  return reshape(x, shape);
}

}  // namespace

int wrap_axis(int axis, int rank) {
  const int limit = std::max(rank, 1);
  if (axis < -limit || axis >= limit)
    throw Error(Error::Kind::index, fmt::format("axis {} is out of range for rank {}", axis, rank));
  return axis < 0 ? axis + limit : axis;
}

Size Value::extent(int axis) const { return rank() == 0 ? Size(1) : (*graph)[id].type.shape[wrap_axis(axis, rank())]; }

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Shape both = a;
  for (std::size_t i = 0; i < b.size(); ++i) {
    Size& extent = both[a.size() - b.size() + i];
    if (extent == 1) extent = b[i];
  }
  return both;
}

Value reshape(Value x, Shape shape) {
  if (const auto unknown = std::ranges::find(shape, Size(-1)); unknown != shape.end()) {
    const Size known = -product(shape);
    if (known == 0 || std::ranges::count(shape, Size(-1)) > 1)
      refuse("reshape: the -1 in {} could be any size", to_string(shape));
    *unknown = floor_div(product(x.shape()), known);
  }
  return shape == x.shape() ? x : derive(x, shape, {.op = Op::reshape});
}

Value permute(Value x, const Axes& order) {
  const Axes axes = map(order, [&](int axis) { return wrap_axis(axis, x.rank()); });
  if (axes == first_integers(x.rank())) return x;
  return derive(x, map(axes, [&](int axis) { return x.extent(axis); }), {.op = Op::permute, .axes = axes});
}

Value broadcast_to(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (const Node& node = (*x.graph)[x.id]; node.op == Op::constant && x.rank() == 0) {
    return full(*x.graph, {x.dtype(), shape, x.place()}, node.value);
  }
  x = with_rank(x, count(shape));
  Axes expanded;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.extent(axis) == 1 && shape[axis] != 1) expanded.push_back(axis);
  }
  return x.shape() == shape ? x : derive(x, shape, {.op = Op::broadcast, .axes = expanded});
}

Value unsqueeze(Value x, int axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + wrap_axis(axis, x.rank() + 1), 1);
  return reshape(x, shape);
}

Value slice(Value x, int axis, const Size& start, const Size& length, const Size& step) {
  const Shape shape = with_extent(x, axis, length);
  if (start == 0 && step == 1 && shape == x.shape()) return x;
  return derive(x, shape, {.op = Op::slice, .axes = {wrap_axis(axis, x.rank())}, .sizes = {start, step}});
}

Value flip(Value x, const Axes& axes) {
  if (x.rank() == 0) return x;
  for (const int axis : axes) x = slice(x, axis, x.extent(axis) - 1, x.extent(axis), -1);
  return x;
}

Value concat(const Values& pieces, int axis) {
  if (pieces.empty()) refuse("concat: there are no pieces");
  Size length = 0;
  for (const Value piece : pieces) length = length + piece.extent(axis);
  const Value first = pieces[0];
  return derive(first, with_extent(first, axis, length),
                {.op = Op::concat, .operands = ids_of(pieces), .axes = {wrap_axis(axis, first.rank())}});
}

Value pad(Value x, int axis, const Size& before, const Size& after, Number fill) {
  const Size extent = x.extent(axis);
  const auto filler = [&](const Size& amount) {
    return full(*x.graph, {x.dtype(), with_extent(x, axis, max(amount, 0)), x.place()}, fill);
  };
  const Value padded = concat({filler(before), x, filler(after)}, axis);
  if (provably_nonnegative(before) && provably_nonnegative(after)) return padded;
  return slice(padded, axis, max(-before, 0), before + extent + after);
}

Value roll(Value x, int axis, const Size& shift) {
  const Size extent = x.extent(axis);
  if (x.rank() == 0 || extent == 0) return x;
  const Size moved = mod(shift, extent);
  return concat({slice(x, axis, extent - moved, moved), slice(x, axis, 0, extent - moved)}, axis);
}

Value tile(Value x, const Shape& repeats) {
  x = with_rank(x, count(repeats));
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    const Value copies = unsqueeze(x, axis);
    x = reshape(broadcast_to(copies, with_extent(copies, axis, repeats[axis])),
                with_extent(x, axis, x.extent(axis) * repeats[axis]));
  }
  return x;
}

Value slice_scatter(Value x, Value patch, int axis, const Size& start, const Size& step) {
  axis = wrap_axis(axis, x.rank());
  const Size length = patch.extent(axis);
  if (step == 1)
    return concat({slice(x, axis, 0, start), patch, slice(x, axis, start + length, x.extent(axis) - start - length)},
                  axis);
  // Spread the patch out with gaps, and take it wherever the same spreading of `true` shows.
  const auto spread = [&](Value values) {
    const Value gapped =
        reshape(pad(unsqueeze(values, axis + 1), axis + 1, 0, step - 1, 0), with_extent(x, axis, length * step));
    return pad(gapped, axis, start, x.extent(axis) - start - length * step, 0);
  };
  return where(spread(full(*x.graph, {DType::boolean, patch.shape(), x.place()}, 1)), spread(patch), x);
}

}  // namespace braze
