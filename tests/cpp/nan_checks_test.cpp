#include <cmath>
#include <random>

#include "support.h"

namespace braze::testing {
namespace {

using Build = std::function<Values(Value)>;

Value row_max(Value x) { return reduce(ReduceOp::max, x, {1}, true); }
Value row_min(Value x) { return reduce(ReduceOp::min, x, {1}, true); }
Value row_sum(Value x) { return sum(cast(x, DType::f32), {1}, true); }
Value maximum(Operand a, Operand b) { return apply(ScalarOp::max, {a, b}); }
Value minimum(Operand a, Operand b) { return apply(ScalarOp::min, {a, b}); }

Graph graph_of(const Build& build) {
  Graph graph;
  for (const Value result : build(input(graph, {DType::f32, {24, 24}}))) dense_output(result);
  return graph;
}

std::vector<std::string> dropped(const Build& build) {
  Program program(graph_of(build), {"h100"});
  std::vector<std::string> all;
  for (const Report::Kernel& kernel : explain(program, whole_numbers({24, 24})).kernels) {
    all.insert(all.end(), kernel.dropped_nan_checks.begin(), kernel.dropped_nan_checks.end());
  }
  return all;
}

TEST(NanChecks, GoWhereTheSumCarriesTheNan) {
  EXPECT_THAT(dropped([](Value x) { return Values{softmax(x, 1)}; }), ElementsAre("max reduction"));
  EXPECT_THAT(dropped([](Value x) { return Values{log_softmax(x, 0)}; }), ElementsAre("max reduction"));
  EXPECT_THAT(dropped([](Value x) { return Values{logsumexp(x, {1})}; }), ElementsAre("max reduction"));
}

TEST(NanChecks, APointwiseMaxNeedsNoReduction) {
  EXPECT_THAT(dropped([](Value a) { return Values{minimum(a + flip(a, {0}), 10) - maximum(a, 0)}; }),
              ElementsAre("pointwise max"));
}

TEST(NanChecks, StayInEveryCounterExample) {
  const std::vector<Build> examples{
      [](Value x) { return Values{row_sum(equal(x, row_max(x)))}; },
      [](Value x) { return Values{row_max(x) + row_sum(is_nan(x))}; },
      [](Value x) { return Values{row_max(x) + row_sum(x > 0)}; },
      [](Value x) { return Values{row_max(x) + row_sum(apply(ScalarOp::pow, {x, 0}))}; },
      [](Value x) { return Values{apply(ScalarOp::fmax, {row_max(x), row_sum(x)})}; },
      [](Value x) { return Values{softmax(x, 1), row_max(x)}; },
      [](Value x) { return Values{softmax(x, 1), exp(x - row_max(x))}; },
      [](Value x) { return Values{row_max(x) + reshape(sum(x, {0}), {24, 1})}; },
      [](Value x) { return Values{row_max(x) + row_sum(flip(x, {0}))}; },
      [](Value x) { return Values{row_sum(exp(x - reshape(row_max(x), {1, 24})))}; },
      [](Value x) { return Values{cast(reduce(ReduceOp::argmax, x, {1}, true), DType::f32) + row_sum(x)}; },
      [](Value x) { return Values{relu(x)}; },
  };
  for (std::size_t i = 0; i < examples.size(); ++i) EXPECT_THAT(dropped(examples[i]), ElementsAre()) << "example " << i;
}

TEST(NanChecks, OfTwoThatRelyOnEachOtherOneStays) {
  EXPECT_EQ(dropped([](Value x) { return Values{row_max(x) - row_min(x)}; }).size(), 1);
}

Value random_program(Value x, unsigned seed) {
  std::mt19937 random(seed);
  Values made{x, flip(x, {0})};
  for (int step = 0; step < 6; ++step) {
    const Value a = made[made.size() - 1 - random() % 2];
    const Value b = made[random() % made.size()];
    const Values choices{row_max(a),
                         row_min(a),
                         row_sum(a),
                         maximum(a, b),
                         minimum(a, 1),
                         a - b,
                         a + b,
                         a * b,
                         exp(a),
                         where(a < b, a, b),
                         apply(ScalarOp::fmax, {a, b}),
                         logsumexp(a, {1}, true) - b};
    made.push_back(broadcast_to(choices[random() % choices.size()], x.shape()));
  }
  return made.back() + made[random() % made.size()];
}

TEST(NanChecks, RandomGraphsGiveTheSameAnswersWithThePassOff) {
  Array x = whole_numbers({24, 24});
  for (std::size_t row = 0; row < 12; ++row) {
    x.values[row * 24 + row * 2] = row % 3 == 0 ? -INFINITY : NAN;
    if (row % 2 == 0) x.values[row * 24 + 23 - row] = INFINITY;
  }
  int with_drops = 0;
  for (unsigned seed = 0; seed < 400; ++seed) {
    const Build build = [&](Value value) { return Values{random_program(value, seed)}; };
    if (dropped(build).empty()) continue;
    const char* target = kTargets.at(with_drops++ % kTargets.size());
    Program with(graph_of(build), {target});
    Program without(graph_of(build), {.simulate = target, .keep_nan_checks = true});
    ASSERT_THAT(run(with, {x}, x.values.size()),
                ::testing::Pointwise(::testing::NanSensitiveFloatEq(), run(without, {x}, x.values.size())))
        << "seed " << seed;
  }
  EXPECT_GT(with_drops, 40);
}

}  // namespace
}  // namespace braze::testing
