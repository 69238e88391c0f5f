#include "random_graph.h"

#include <random>

#include "base/containers.h"
#include "base/index.h"

namespace braze::fuzz {
namespace {

/// Empty and size-1 axes, primes, and either side of the powers of two at which schedules change.
constexpr std::array kExtents{0,   1,   1,   2,   2,   3,   3,   4,    4,    5,    7,    8,   8,
                              9,   12,  15,  16,  17,  24,  31,  32,   33,   48,   63,   64,  65,
                              127, 128, 129, 255, 256, 257, 513, 1024, 1031, 2049, 4096, 9001};
constexpr std::array kDTypes{DType::f32, DType::f32, DType::f32, DType::bf16, DType::bf16, DType::f16, DType::f64,
                             DType::i8,  DType::u8,  DType::i16, DType::i32,  DType::u32,  DType::i64};

class Generator {
 public:
  Generator(std::uint64_t seed, std::int64_t most_elements) : random_(seed), most_elements_(most_elements) {}

  Case generate(int steps) {
    const bool is_symbolic = chance(0.3);
    Extents extents;
    do {
      extents = map(first_integers(pick(std::array{0, 1, 2, 2, 2, 2, 3, 3, 3, 4})),
                    [&](int) -> std::int64_t { return pick(kExtents); });
    } while (element_count(map(extents, [](std::int64_t n) { return std::max<std::int64_t>(n, 1); })) > most_elements_);
    const Shape shape = map(extents, [&](std::int64_t extent) {
      if (!is_symbolic) return Size(extent);
      case_.symbols.push_back(extent);
      return graph_.new_symbol();
    });
    values_.push_back(input(graph_, {pick(kDTypes), shape}));
    for (int step = 0; step < steps; ++step) add_step();
    output(values_.back());
    return std::move(case_);
  }

 private:
  int below(std::int64_t limit) { return static_cast<int>(random_() % limit); }
  bool chance(double probability) { return below(1000) < 1000 * probability; }
  template <typename Range>
  Range::value_type pick(const Range& range) {
    return range[below(count(range))];
  }
  std::int64_t known(const Size& size) const { return evaluate(size, case_.symbols); }

  void add_step() {
    const Value x = values_[count(values_) - 1 - below(std::min(count(values_), 3))];
    using Step = Value (Generator::*)(Value);
    const Step step =
        x.rank() == 0
            ? &Generator::pointwise
            : pick(std::array<Step, 7>{&Generator::pointwise, &Generator::pointwise, &Generator::view, &Generator::view,
                                       &Generator::reduction, &Generator::reduction, &Generator::movement});
    const Value y = (this->*step)(x);
    if (known(product(y.shape())) > 2 * most_elements_ || y.rank() > 5) return;
    values_.push_back(y);
    if (chance(0.25)) output(chance(0.5) ? y : materialize(y, row_major_strides(y.shape())));
    for (const NodeId id : graph_.inputs()) {
      const bool is_written = std::ranges::count(graph_.signature.mutations, id, &Mutation::input) > 0;
      if (graph_[id].type == y.type() && !is_written && chance(0.1)) mutate({&graph_, id}, y);
    }
  }

  /// An earlier value or a new input that broadcasts against `x`.
  Value partner(Value x) {
    const Value other = pick(values_);
    const auto fits = [&](int axis) { return other.extent(axis) == 1 || other.extent(axis) == x.extent(axis); };
    if (other.rank() == x.rank() && std::ranges::all_of(first_integers(x.rank()), fits))
      return convert(other, x.dtype());
    return input(graph_, {x.dtype(), map(x.shape(), [&](const Size& extent) { return chance(0.6) ? extent : 1; })});
  }

  /// A float that is out of an integer's range has no defined conversion.
  Value convert(Value x, DType dtype) {
    return cast(is_float(x.dtype()) && !is_float(dtype) ? where(abs(x) < 100, abs(x), 1) : x, dtype);
  }

  Value pointwise(Value x) {
    using enum ScalarOp;
    switch (below(6)) {
      case 0: return convert(x, pick(kDTypes));
      case 1: return apply(pick(std::array{neg, abs}), {x});
      case 2: {
        const Value other = partner(x);
        return where(apply(pick(std::array{eq, ne, lt, le}), {x, other}), -other, x);
      }
      case 3: return x.rank() == 0 ? x + 1 : x + cast(iota(graph_, x.shape(), below(x.rank()), {}) & 7, x.dtype());
      case 4:
        return apply(is_float(x.dtype()) ? pick(std::array{fmax, fmin}) : pick(std::array{bit_xor, shl, shr}),
                     {x, partner(x)});
      default: return apply(pick(std::array{add, sub, mul, max, min}), {x, partner(x)});
    }
  }

  Value view(Value x) {
    const int axis = below(x.rank());
    const Size extent = x.extent(axis);
    switch (below(6)) {
      case 0: {
        Axes order = first_integers(x.rank());
        std::ranges::shuffle(order, random_);
        return permute(x, order);
      }
      case 1: {
        const int start = below(std::min<std::int64_t>(known(extent), 5) + 1);
        const int step = pick(std::array{1, 1, 2, 3});
        return slice(x, axis, start, ceil_div(extent - start, step), step);
      }
      case 2: return flip(x, {axis});
      case 3: {
        Shape shape = x.shape();
        shape.insert(shape.begin() + axis, pick(std::array{2, 3, 8}));
        return broadcast_to(unsqueeze(x, axis), shape);
      }
      default: {
        const Size elements = product(x.shape());
        int factor = 1 + below(64);
        while (known(elements) % factor != 0) --factor;
        const Size rest = floor_div(elements, factor);
        return reshape(x, chance(0.5) ? Shape{factor, rest} : Shape{rest, factor});
      }
    }
  }

  /// Small whole numbers, NaNs and infinities, whose sum is exact.
  static Value summable(Value x) {
    if (!is_float(x.dtype())) return x;
    return where((abs(x) < 8) | is_inf(x) | is_nan(x), apply(ScalarOp::trunc, {x}), 1);
  }

  Value reduction(Value x) {
    Axes axes{below(x.rank())};
    while (chance(0.35)) add_once(axes, below(x.rank()));
    if (chance(0.15)) return scan(ReduceOp::sum, summable(x), axes[0]);
    const bool is_empty = std::ranges::any_of(axes, [&](int axis) { return known(x.extent(axis)) == 0; });
    if (is_empty || chance(0.45)) return sum(summable(x), axes, chance(0.7));
    using enum ReduceOp;
    const Value extreme = reduce(pick(std::array{max, max, min, argmax, argmin}), x, axes, true);
    return extreme.dtype() == x.dtype() && chance(0.5) ? x - extreme : extreme;
  }

  Value movement(Value x) {
    const int axis = below(x.rank());
    const Size extent = x.extent(axis);
    const int kind = below(known(extent) == 0 ? 2 : 6);
    if (kind == 0) return concat(chance(0.9) ? Values{x, -x} : Values(17, x), axis);
    if (kind == 1) return pad(x, axis, below(10), below(10), 2);
    if (kind == 2) return roll(x, axis, below(19) - 9);
    const Value length = from_size(graph_, extent, {});
    if (kind == 3) return take_along_axis(x, remainder(convert(x, DType::i64), length), axis);
    std::vector<MaybeValue> indices(axis);
    const Size picked = ceil_div(extent, 3);
    indices.emplace_back(length - 1 - iota(graph_, {picked}, 0, {}) * 3);
    return kind == 4 ? index(x, indices) : index_put(x, indices, -slice(x, axis, 0, picked));
  }

  std::mt19937_64 random_;
  const std::int64_t most_elements_;
  Case case_;
  Graph& graph_ = case_.graph;
  Values values_;
};

}  // namespace

Case random_case(std::uint64_t seed, int steps, std::int64_t most_elements) {
  return Generator(seed, most_elements).generate(steps);
}

}  // namespace braze::fuzz
