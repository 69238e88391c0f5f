#include "schedule/states.h"

#include <limits>

namespace braze {
namespace {

using Kind = Reduction::Kind;

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

Reg no_position(Builder& b, DType dtype) { return b.constant(identity(ReduceOp::min, dtype), dtype); }

class Merger {
 public:
  Merger(Builder& b, std::span<const State> parts, const Spread& spread) : b_(b), parts_(parts), spread_(spread) {}

  /// Combines one value of each part, pairwise.
  Reg fold(ScalarOp op, const std::function<Reg(const State&)>& value_of) const {
    std::vector<Reg> values = map(parts_, value_of);
    for (int stride = 1; stride < count(values); stride *= 2) {
      for (int i = 0; i + stride < count(values); i += 2 * stride)
        values[i] = b_.apply(op, {values[i], values[i + stride]});
    }
    return spread_ ? spread_(op, values[0]) : values[0];
  }

  Reg fold(ScalarOp op, int field) const {
    return fold(op, [&](const State& part) { return part[field]; });
  }

  State position(ScalarOp op) const {
    const Reg best = fold(op, 0);
    return {best, fold(ScalarOp::min, [&](const State& part) {
              Reg wins = b_.apply(ScalarOp::eq, {part[0], best});
              if (is_float(b_.type(best).dtype))
                wins = b_.apply(ScalarOp::bit_or, {wins, b_.apply(ScalarOp::ne, {part[0], part[0]})});
              return b_.select(wins, part[1], no_position(b_, b_.type(part[1]).dtype));
            })};
  }

  State moments() const {
    const auto mean_of = [&](Reg sum, Reg n) {
      return b_.apply(ScalarOp::mul,
                      {sum, b_.apply(ScalarOp::quick_reciprocal, {b_.apply(ScalarOp::fmax, {n, b_.like(n, 1)})})});
    };
    const Reg sum = fold(ScalarOp::add, 0);
    const Reg n = fold(ScalarOp::add, 1);
    const Reg mean = mean_of(sum, n);
    Reg squares = kNone;
    for (const State& part : parts_) {
      const bool is_element = part[2] == kNone;
      const Reg distance = b_.apply(ScalarOp::sub, {is_element ? part[0] : mean_of(part[0], part[1]), mean});
      const Reg weighted = b_.apply(ScalarOp::mul, {distance, part[1]});
      if (!is_element) squares = squares == kNone ? part[2] : b_.apply(ScalarOp::add, {squares, part[2]});
      squares = squares == kNone ? b_.apply(ScalarOp::mul, {weighted, distance})
                                 : b_.apply(ScalarOp::fma, {weighted, distance, squares});
    }
    return {sum, n, spread_ ? spread_(ScalarOp::add, squares) : squares};
  }

  /// One rescale serves all the parts, so each element costs one exponential and not two.
  State exponentials(ScalarOp max) const {
    const Reg peak = fold(max, 0);
    const Reg shift = b_.select(b_.apply(ScalarOp::eq, {peak, b_.like(peak, kMinusInfinity)}), b_.like(peak, 0), peak);
    return {peak, fold(ScalarOp::add, [&](const State& part) {
              // quick_exp loses bits only far below the max, where its result hardly counts.
              return b_.apply(ScalarOp::mul,
                              {part[1], b_.apply(ScalarOp::quick_exp, {b_.apply(ScalarOp::sub, {part[0], shift})})});
            })};
  }

 private:
  Builder& b_;
  std::span<const State> parts_;
  const Spread& spread_;
};

}  // namespace

State initial_state(Builder& b, const Reduction& reduction, DType position_dtype) {
  const Reg first = b.constant(identity(reduction.op, reduction.dtype), reduction.dtype);
  const Reg zero = b.like(first, 0);
  switch (reduction.kind) {
    case Kind::position: return {first, no_position(b, position_dtype)};
    case Kind::moments: return {first, zero, zero};
    case Kind::exponentials: return {first, zero};
    default: return {first};
  }
}

State element_state(Builder& b, const Reduction& reduction, std::vector<Reg> operands, Reg valid) {
  const Reg value = b.select(valid, operands[0], b.constant(identity(reduction.op, reduction.dtype), reduction.dtype));
  const Reg one = b.like(value, 1);
  switch (reduction.kind) {
    case Kind::position: return {value, b.select(valid, operands[1], no_position(b, b.type(operands[1]).dtype))};
    case Kind::moments: return {value, b.select(valid, one, b.like(value, 0)), kNone};
    case Kind::exponentials: return {value, one};
    default: return {value};
  }
}

State merge(Builder& b, const Reduction& reduction, std::span<const State> parts, const Spread& spread) {
  const Merger merger(b, parts, spread);
  switch (reduction.kind) {
    case Kind::position: return merger.position(combiner(reduction.op));
    case Kind::moments: return merger.moments();
    case Kind::exponentials: return merger.exponentials(reduction.combines_with());
    default: return {merger.fold(reduction.combines_with(), 0)};
  }
}

std::vector<Reg> finish(Builder& b, const Reduction& reduction, const State& state) {
  // A sum starts from +0, so it is never -0.
  const Reg first = reduction.op == ReduceOp::sum ? b.apply(ScalarOp::add, {state[0], b.like(state[0], 0)}) : state[0];
  switch (reduction.kind) {
    case Kind::position: return {b.cast(state[1], DType::i64)};
    case Kind::moments: return {first, state[2]};
    case Kind::exponentials:
      if (reduction.shifts_finite)
        return {first, b.select(b.apply(ScalarOp::eq, {first, b.like(first, -kMinusInfinity)}), first, state[1])};
      // In a row of nothing but -inf, x - max is NaN.
      return {first, b.select(b.apply(ScalarOp::eq, {first, b.like(first, kMinusInfinity)}),
                              b.like(first, std::numeric_limits<double>::quiet_NaN()), state[1])};
    default: return {first};
  }
}

}  // namespace braze
