#include <cmath>
#include <numbers>

#include "base/errors.h"
#include "braze/random.h"
#include "graph/building.h"

namespace braze {
namespace {

/// The 32-bit words that one element of a stream may use.
constexpr int kWords = 4;
constexpr int kMostStreams = 1 << 28;

class Words {
 public:
  Words(Value seed, const Shape& shape, int stream) : key_(seed), next_(stream) {
    if (!is_integer(seed.dtype()) || bytes(seed.dtype()) != 8 || seed.rank() != 0)
      refuse("random: a seed is one 64-bit integer, not {}", to_string(seed.type()));
    if (stream < 0 || stream >= kMostStreams) refuse("random: the stream {} is not in [0, {})", stream, kMostStreams);
    key_ = broadcast_to(cast(seed, DType::u64), shape);
    next_ *= kWords;
  }

  Value narrow() {
    const TensorType type{DType::u32, key_.shape(), key_.place()};
    return {key_.graph, key_.graph->add({.op = Op::random, .type = type, .operands = {key_.id}, .function = next_++})};
  }

  Value wide() {
    const Value high = apply(ScalarOp::shl, {cast(narrow(), DType::u64), 32});
    return high | cast(narrow(), DType::u64);
  }

  /// In [0, 1), and at least float32.
  Value fraction(DType dtype) {
    if (dtype == DType::f64) return cast(apply(ScalarOp::shr, {wide(), 11}), dtype) * 0x1p-53;
    return cast(cast(apply(ScalarOp::shr, {narrow(), 8}), DType::i32), DType::f32) * 0x1p-24;
  }

 private:
  Value key_;
  int next_;
};

void require_floats(std::string_view op, DType dtype) {
  if (!is_float(dtype)) refuse("{}: not defined on {}", op, name(dtype));
}

}  // namespace

Value fresh_seed(Graph& graph, Place place) {
  return {&graph, graph.add({.op = Op::seed, .type = {DType::i64, {}, place}})};
}

Value uniform(Value seed, const Shape& shape, DType dtype, int stream) {
  require_floats("uniform", dtype);
  const Value value = cast(Words(seed, shape, stream).fraction(dtype), dtype);
  return is_half(dtype) ? where(value < 1, value, 0) : value;  // rounding may reach 1
}

/// Box and Muller's transform.
Value normal(Value seed, const Shape& shape, DType dtype, int stream) {
  require_floats("normal", dtype);
  Words words(seed, shape, stream);
  // All 32 bits count near 0, which lets the tails reach 6.7 deviations.
  const Value positive = dtype == DType::f64
                             ? 1 - words.fraction(dtype)
                             : apply(ScalarOp::fma, {cast(words.narrow(), DType::f32), 0x1p-32, 0x1p-33});
  const Value radius = apply(ScalarOp::sqrt, {log(positive) * -2});
  return cast(radius * apply(ScalarOp::cos, {words.fraction(dtype) * (2 * std::numbers::pi)}), dtype);
}

Value bernoulli(Value seed, const Shape& shape, double probability, int stream) {
  if (std::isnan(probability) || probability < 0 || probability > 1)
    refuse("bernoulli: the probability {} is not in [0, 1]", probability);
  const Value bits = Words(seed, shape, stream).narrow();
  const std::int64_t chosen = std::llround(probability * 0x1p32);
  return chosen == 0 ? bits < 0 : bits <= chosen - 1;
}

Value uniform_integers(Value seed, const Shape& shape, Value low, Value high, int stream) {
  low = cast(low, DType::i64);
  const Value choices = cast(cast(high, DType::i64) - low, DType::u64);
  return low + cast(apply(ScalarOp::rem, {Words(seed, shape, stream).wide(), choices}), DType::i64);
}

}  // namespace braze
