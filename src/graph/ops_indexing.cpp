#include "graph/building.h"

namespace braze {
namespace {

/// One int64 tensor for each axis of the indexed tensor, all of this shape.
struct Coordinates {
  Shape shape;
  Values along;
};

Coordinates advanced(Value x, std::vector<MaybeValue> indices, bool wrap_negative) {
  if (count(indices) > x.rank()) refuse("index: {} indices are too many for rank {}", indices.size(), x.rank());
  indices.resize(x.rank());
  Shape common;
  Axes indexed;
  Coordinates result;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (const MaybeValue& given = indices[axis]) {
      if (!is_integer(given->dtype())) refuse("index: expected integers, not {}", name(given->dtype()));
      common = broadcast_shapes(common, given->shape());
      indexed.push_back(axis);
    } else {
      result.shape.push_back(x.extent(axis));
    }
  }
  // Adjacent indices put their shape in their own place; separated ones put it first.
  const int first = !indexed.empty() && indexed.back() - indexed[0] + 1 == count(indexed) ? indexed[0] : 0;
  const int trailing = count(result.shape) - first;
  result.shape.insert(result.shape.begin() + first, common.begin(), common.end());
  int whole = 0;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (const MaybeValue& given = indices[axis]) {
      Value position = cast(*given, DType::i64);
      if (wrap_negative)
        position = where(position < 0, position + from_size(*x.graph, x.extent(axis), x.place()), position);
      Shape aligned = position.shape();
      aligned.insert(aligned.end(), trailing, 1);
      result.along.push_back(broadcast_to(reshape(position, aligned), result.shape));
    } else {
      result.along.push_back(iota(*x.graph, result.shape, whole < first ? whole : whole + count(common), x.place()));
      ++whole;
    }
  }
  return result;
}

Coordinates along_axis(Value x, Value indices, int axis) {
  if (std::max(indices.rank(), 1) != std::max(x.rank(), 1))
    refuse("index: expected rank {}, not {}", x.rank(), indices.rank());
  Coordinates result{indices.shape(), {}};
  for (int i = 0; i < std::max(x.rank(), 1); ++i) {
    result.along.push_back(i == wrap_axis(axis, x.rank()) ? cast(indices, DType::i64)
                                                          : iota(*x.graph, result.shape, i, x.place()));
  }
  return result;
}

Value gather(Value x, Coordinates at) {
  if (x.rank() < count(at.along)) x = unsqueeze(x, 0);
  at.along.insert(at.along.begin(), x);
  return derive(x, at.shape, {.op = Op::gather, .operands = ids_of(at.along)});
}

Value scatter(Value x, Coordinates at, Value updates) {
  const Value base = x.rank() < count(at.along) ? unsqueeze(x, 0) : x;
  while (updates.rank() > count(at.shape) && updates.extent(0) == 1) {
    const Shape shape = updates.shape();
    updates = reshape(updates, {shape.begin() + 1, shape.end()});
  }
  at.along.insert(at.along.begin(), {base, broadcast_to(updates, at.shape)});
  return reshape(derive(base, base.shape(), {.op = Op::scatter, .operands = ids_of(at.along)}), x.shape());
}

/// For each element of the flattened mask, how many before it hold; or `elsewhere`, if it does not hold itself.
Value ranks(Value mask, const Shape& shape, const Size& elsewhere) {
  const Value flat = reshape(broadcast_to(mask, shape), {product(shape)});
  return where(flat, scan(ReduceOp::sum, cast(flat, DType::i64), 0) - 1,
               from_size(*mask.graph, elsewhere, mask.place()));
}

}  // namespace

Value index(Value x, const std::vector<MaybeValue>& indices, bool wrap_negative) {
  return gather(x, advanced(x, indices, wrap_negative));
}

Value index_put(Value x, const std::vector<MaybeValue>& indices, Value updates, bool wrap_negative) {
  return scatter(x, advanced(x, indices, wrap_negative), updates);
}

Value take_along_axis(Value x, Value indices, int axis) { return gather(x, along_axis(x, indices, axis)); }
Value put_along_axis(Value x, Value indices, Value updates, int axis) {
  const Coordinates at = along_axis(x, indices, axis);
  Shape one_in_each_row = x.shape();
  if (x.rank() > 0) one_in_each_row[wrap_axis(axis, x.rank())] = 1;
  const bool is_one_hot = x.rank() > 0 && (*x.graph)[x.id].op == Op::constant && indices.shape() == one_in_each_row;
  if (!is_one_hot || updates.dtype() != x.dtype() || updates.rank() > x.rank()) return scatter(x, at, updates);
  // One-hot rows need no memory, so their users can compute them. The gather checks the indices.
  const Value positions = iota(*x.graph, x.shape(), wrap_axis(axis, x.rank()), x.place());
  return where(equal(positions, gather(positions, at)), broadcast_to(updates, at.shape), x);
}

Value masked_scatter(Value x, Value mask, Value source) {
  const Shape shape = broadcast_shapes(x.shape(), mask.shape());
  // One element of padding comes first, for the places outside the mask to read.
  const Value supply = pad(reshape(source, {product(source.shape())}), 0, 1, 0, 0);
  return where(mask, reshape(index(supply, {ranks(mask, shape, -1) + 1}, false), shape), x);
}

Value compress(Value x, Value mask, const Size& length) {
  const Value zeros = full(*x.graph, {x.dtype(), {length + 1}, x.place()}, 0);
  return slice(index_put(zeros, {ranks(mask, x.shape(), length)}, reshape(x, {product(x.shape())}), false), 0, 0,
               length);
}

Value search_sorted(Value sorted, Value values, bool after_equals) {
  const Size length = sorted.extent(-1);
  if (!length.is_constant()) refuse("search_sorted: the length {} is not a constant", to_string(length));
  const TensorType type{DType::i64, values.shape(), values.place()};
  Value low = full(*values.graph, type, 0);
  Value high = full(*values.graph, type, length.offset());
  for (std::int64_t left = length.offset(); left > 0; left /= 2) {
    const Value middle = apply(ScalarOp::shr, {low + high, 1});
    const Value at = apply(ScalarOp::min, {middle, length.offset() - 1});
    const Value found = sorted.rank() == 1 ? index(sorted, {at}, false) : take_along_axis(sorted, at, -1);
    const Value goes_left = (after_equals ? found > values : found >= values) | equal(low, high);
    low = where(goes_left, low, middle + 1);
    high = where(goes_left, middle, high);
  }
  return low;
}

Value positions_of_running(Value extremes, Value x, int axis) {
  if (x.rank() == 0) return full(*x.graph, {DType::i64, {}, x.place()}, 0);
  const Value position = iota(*x.graph, x.shape(), axis, x.place());
  return scan(ReduceOp::max, where(equal(x, extremes) | is_nan(x), position, 0), axis);
}

}  // namespace braze
