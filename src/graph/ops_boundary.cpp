#include "graph/building.h"

namespace braze {

Value input(Graph& graph, const TensorType& type, const Shape& strides) {
  return {&graph, graph.add({.op = Op::input, .type = type, .sizes = strides})};
}

void output(Value x) { x.graph->signature.outputs.push_back(x.id); }

void mutate(Value input, Value value) {
  input.graph->signature.mutations.push_back({input.id, materialize(reshape(value, input.shape())).id});
}

Value full(Graph& graph, const TensorType& type, Number value) {
  if (is_float8(type.dtype) && value != Number())
    return cast(full(graph, {DType::f32, type.shape, type.place}, value), type.dtype);
  return {&graph, graph.add({.op = Op::constant, .type = type, .value = value})};
}

Value from_size(Graph& graph, const Size& size, Place place) {
  const TensorType type{DType::i64, {}, place};
  if (size.is_constant()) return full(graph, type, size.offset());
  return {&graph, graph.add({.op = Op::size, .type = type, .sizes = {size}})};
}

Value iota(Graph& graph, const Shape& shape, int axis, Place place) {
  return {&graph,
          graph.add({.op = Op::iota, .type = {DType::i64, shape, place}, .axes = {wrap_axis(axis, count(shape))}})};
}

Value materialize(Value x, const Shape& strides) {
  return derive(x, x.shape(), {.op = Op::materialize, .sizes = strides});
}

Value as_strided(Value x, const Shape& shape, const Shape& strides, const Size& offset) {
  const Node& base = (*x.graph)[x.id];
  if (shape == base.type.shape && strides == base.sizes && offset == 0) return x;
  Shape sizes = strides;
  sizes.push_back(offset);
  return derive(x, shape, {.op = Op::as_strided, .sizes = sizes});
}

Value transfer(Value x, Place place) {
  if (x.place() == place) return x;
  if (const Node& node = (*x.graph)[x.id]; node.op == Op::constant)
    return full(*x.graph, {x.dtype(), x.shape(), place}, node.value);
  return {x.graph, x.graph->add({.op = Op::transfer, .type = {x.dtype(), x.shape(), place}, .operands = {x.id}})};
}

Values call(Graph& graph, int function, const std::string& reason, const Values& operands, const Shape& integers,
            const std::vector<ResultSpec>& results, int written) {
  const NodeId made = graph.add({.op = Op::call,
                                 .type = {DType::opaque},
                                 .operands = ids_of(operands),
                                 .function = function,
                                 .sizes = integers,
                                 .value = written,
                                 .reason = reason});
  Values values;
  for (const auto& [type, strides] : results) {
    values.push_back(
        {&graph,
         graph.add({.op = Op::result, .type = type, .operands = {made}, .function = count(values), .sizes = strides})});
  }
  return values;
}

}  // namespace braze
