// Functions that add nodes to a graph. They broadcast as NumPy does, and never promote:
// tensors that meet must share a dtype. Composites compute 16-bit floats in float32, and round once.
#pragma once

#include <concepts>
#include <optional>

#include "braze/graph.h"

namespace braze {

/// A node of a graph that is being built.
struct Value {
  Graph* graph;
  NodeId id;

  TensorType type() const { return (*graph)[id].type; }
  Shape shape() const { return (*graph)[id].type.shape; }
  DType dtype() const { return (*graph)[id].type.dtype; }
  Place place() const { return (*graph)[id].type.place; }
  int rank() const { return (*graph)[id].type.rank(); }
  /// Negative axes count from the end.
  Size extent(int axis) const;
};

using Values = std::vector<Value>;
using MaybeValue = std::optional<Value>;

/// A tensor or a literal.
struct Operand {
  // NOLINTBEGIN(google-explicit-constructor)
  Operand(Value tensor) : value(tensor) {}
  Operand(Number literal) : number(literal) {}
  Operand(double literal) : number(literal) {}
  Operand(std::integral auto literal) : number(static_cast<std::int64_t>(literal)) {}
  // NOLINTEND(google-explicit-constructor)

  MaybeValue value;
  Number number;
};

// Sources and boundaries

/// `strides`, where given, are those that `as_strided` views of this input rely on.
Value input(Graph& graph, const TensorType& type, const Shape& strides = {});
void output(Value x);
void mutate(Value input, Value value);
Value full(Graph& graph, const TensorType& type, Number value);
Value from_size(Graph& graph, const Size& size, Place place);
/// int64 positions along `axis`.
Value iota(Graph& graph, const Shape& shape, int axis, Place place);
/// `x` in memory of its own. Without strides, braze picks a dense layout.
Value materialize(Value x, const Shape& strides = {});
/// A view of the memory of an input, a library result or a materialized value.
Value as_strided(Value x, const Shape& shape, const Shape& strides, const Size& offset);
/// Hands a 0-dim CPU tensor to the kernels of a GPU, by value.
Value transfer(Value x, Place place);

struct ResultSpec {
  TensorType type;
  Shape strides;
};
/// An op that the host runs, and that writes to its first `written` operands.
/// Calls keep their order and are never dropped.
Values call(Graph& graph, int function, const std::string& reason, const Values& operands, const Shape& integers,
            const std::vector<ResultSpec>& results, int written = 0);

// Views

/// One extent may be -1.
Value reshape(Value x, Shape shape);
Value permute(Value x, const Axes& order);
Value broadcast_to(Value x, const Shape& shape);
Value unsqueeze(Value x, int axis);
Value slice(Value x, int axis, const Size& start, const Size& length, const Size& step = 1);
Value flip(Value x, const Axes& axes);
Value concat(const Values& pieces, int axis);
/// Negative amounts crop.
Value pad(Value x, int axis, const Size& before, const Size& after, Number fill);
Value roll(Value x, int axis, const Size& shift);
Value tile(Value x, const Shape& repeats);
/// `x` with `patch` in place of the slice that has its length.
Value slice_scatter(Value x, Value patch, int axis, const Size& start, const Size& step = 1);

// Pointwise

Value apply(ScalarOp op, const std::vector<Operand>& operands);
Value cast(Value x, DType dtype);
Value bitcast(Value x, DType dtype);
/// 16-bit floats as float32, and anything else as it is.
Value widen(Value x);
inline Value where(Value condition, Operand a, Operand b) { return apply(ScalarOp::select, {condition, a, b}); }
inline Value operator-(Value a) { return apply(ScalarOp::neg, {a}); }
inline Value operator~(Value a) { return apply(ScalarOp::bit_not, {a}); }
inline Value operator+(Operand a, Operand b) { return apply(ScalarOp::add, {a, b}); }
inline Value operator-(Operand a, Operand b) { return apply(ScalarOp::sub, {a, b}); }
inline Value operator*(Operand a, Operand b) { return apply(ScalarOp::mul, {a, b}); }
inline Value operator/(Operand a, Operand b) { return apply(ScalarOp::div, {a, b}); }
inline Value operator&(Operand a, Operand b) { return apply(ScalarOp::bit_and, {a, b}); }
inline Value operator|(Operand a, Operand b) { return apply(ScalarOp::bit_or, {a, b}); }
inline Value operator<(Operand a, Operand b) { return apply(ScalarOp::lt, {a, b}); }
inline Value operator<=(Operand a, Operand b) { return apply(ScalarOp::le, {a, b}); }
inline Value operator>(Operand a, Operand b) { return b < a; }
inline Value operator>=(Operand a, Operand b) { return b <= a; }
inline Value equal(Operand a, Operand b) { return apply(ScalarOp::eq, {a, b}); }
inline Value not_equal(Operand a, Operand b) { return apply(ScalarOp::ne, {a, b}); }
inline Value exp(Value x) { return apply(ScalarOp::exp, {x}); }
inline Value log(Value x) { return apply(ScalarOp::log, {x}); }
inline Value abs(Value x) { return apply(ScalarOp::abs, {x}); }

Value is_nan(Value x);
Value is_inf(Value x);
Value sign(Value x);
Value floor_divide(Value a, Value b);
/// The result has the sign of `b`.
Value remainder(Value a, Value b);
Value power(Value x, Operand exponent);
Value lerp(Value start, Value end, Value weight);

Value relu(Value x);
Value sigmoid(Value x);
Value silu(Value x);
Value gelu(Value x, bool use_tanh = false);
Value softplus(Value x, double beta = 1, double threshold = 20);
Value sigmoid_backward(Value gradient, Value y);
Value tanh_backward(Value gradient, Value y);
Value silu_backward(Value gradient, Value x);
Value gelu_backward(Value gradient, Value x, bool use_tanh);

// Reductions

/// The result keeps the dtype of `x`, or is int64 for a position.
Value reduce(ReduceOp op, Value x, const Axes& axes, bool keep = false);
inline Value sum(Value x, const Axes& axes, bool keep = false) { return reduce(ReduceOp::sum, x, axes, keep); }
Value mean(Value x, const Axes& axes, bool keep = false);
Value variance(Value x, const Axes& axes, double correction, bool keep = false);
Value logsumexp(Value x, const Axes& axes, bool keep = false);
/// Inclusive running sums or products.
Value scan(ReduceOp op, Value x, int axis);
Value softmax(Value x, int axis);
Value log_softmax(Value x, int axis);
Value softmax_backward(Value gradient, Value y, int axis);
Value log_softmax_backward(Value gradient, Value y, int axis);
/// `a @ b` as a multiply and a reduction, or nothing where a library's product would be faster.
MaybeValue small_matmul(Value a, Value b);
/// Whether a GPU's library gains more from aligned sides of a 16-bit product than it costs to copy its operands.
bool is_worth_padding(std::int64_t rows, std::int64_t depth, std::int64_t columns);
/// `small_matmul` for attention over batch, head, position and feature. `mask` is added to the scores.
MaybeValue small_attention(Value query, Value key, Value value, MaybeValue mask, double scale);

// Norms and losses

/// The statistics keep their reduced axes, and are at least float32.
struct Normalized {
  Value y, mean, variance, rstd;
};
/// Layer, batch, group and instance norm differ only in their axes. Uncentred, it is RMS norm.
/// `weight` and `bias` broadcast against `x`.
Normalized normalize(Value x, const Axes& axes, MaybeValue weight, MaybeValue bias, double epsilon,
                     bool centered = true);
/// The same with known statistics.
Value normalize_with(Value x, MaybeValue mean, Value rstd, MaybeValue weight, MaybeValue bias);

/// The gradients of the weight and the bias have the shape `affine`, and are at least float32.
struct NormGradients {
  Value x, weight, bias;
};
/// `axes` are those that the statistics were taken over; none if they were given.
NormGradients normalize_backward(Value gradient, Value x, const Axes& axes, MaybeValue mean, Value rstd,
                                 MaybeValue weight, const Shape& affine);

/// The gradients of `v` and `gain`, for the weight `gain * v / norm`.
std::pair<Value, Value> weight_norm_backward(Value gradient, Value v, Value gain, Value norm, const Axes& axes);

enum class Averaging : std::uint8_t { none, mean, sum };
struct Loss {
  Value loss, total_weight;
};
/// Classes lie along axis 1, or along the only axis.
Loss nll_loss(Value log_probabilities, Value target, MaybeValue weight, Averaging averaging, std::int64_t ignored);
Value nll_loss_backward(Value gradient, const Shape& shape, Value target, MaybeValue weight, Averaging averaging,
                        std::int64_t ignored, Value total_weight);

// Indexing. An index out of range is an error when the graph runs.

/// NumPy's `x[:, i, j]`: one entry for each leading axis, empty where it is taken whole.
Value index(Value x, const std::vector<MaybeValue>& indices, bool wrap_negative = true);
Value index_put(Value x, const std::vector<MaybeValue>& indices, Value updates, bool wrap_negative = true);
Value take_along_axis(Value x, Value indices, int axis);
Value put_along_axis(Value x, Value indices, Value updates, int axis);
/// `x` with the elements of `source`, in their order, wherever `mask` holds.
Value masked_scatter(Value x, Value mask, Value source);
/// The elements of `x` where `mask` holds, and then zeros up to `length`.
Value compress(Value x, Value mask, const Size& length);
/// Where each of `values` would go in the last axis of `sorted`, whose extent is a constant.
Value search_sorted(Value sorted, Value values, bool after_equals);
/// The position along `axis` of each of the `extremes` that a scan of `x` gave: the last of equals, or of NaNs.
Value positions_of_running(Value extremes, Value x, int axis);

}  // namespace braze
