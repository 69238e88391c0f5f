#include <dlfcn.h>

#include <cmath>
#include <thread>

#include "support.h"

namespace braze::testing {
namespace {

/// `build` of one symbolic input of this rank.
Graph symbolic(int rank, const std::function<Value(Value)>& build) {
  Graph graph;
  Shape shape;
  while (std::ssize(shape) < rank) shape.push_back(graph.new_symbol());
  dense_output(build(input(graph, {DType::f32, shape})));
  return graph;
}

std::vector<float> sums_over_third_axis(const Array& x) {
  std::vector<float> sums(60);
  for (std::size_t i = 0; i < x.values.size(); ++i) sums[i / (5 * x.shape[2]) * 5 + i % 5] += x.values[i];
  return sums;
}

TEST(Program, OneSymbolicGraphServesEmptySizeOneAndLongerAxesInAnyOrder) {
  for (const char* target : kTargets) {
    std::array<std::int64_t, 3> lengths{0, 1, 7};
    do {
      Program program(symbolic(4, [](Value x) { return sum(x, {2}); }), {target});
      for (const std::int64_t length : lengths) {
        const Array x = whole_numbers({3, 4, length, 5});
        EXPECT_EQ(run(program, {x}, 60), sums_over_third_axis(x)) << target << length;
      }
    } while (std::ranges::next_permutation(lengths).found);
  }
}

TEST(Program, AnEmptyAxisReducesToItsIdentityOrAnError) {
  const auto over_nothing = [](const std::function<Value(Value)>& build) {
    Program program(symbolic(2, build));
    return run(program, {whole_numbers({2, 0})}, 2);
  };
  EXPECT_THAT(over_nothing([](Value x) { return reduce(ReduceOp::prod, x, {1}); }), ElementsAre(1, 1));
  EXPECT_TRUE(std::isnan(over_nothing([](Value x) { return mean(x, {1}); })[1]));
  EXPECT_THAT(over_nothing([](Value x) { return logsumexp(x, {1}); }), ElementsAre(-INFINITY, -INFINITY));
  EXPECT_THAT(over_nothing([](Value x) { return pad(concat({x, x}, 1), 1, 0, 1, 9); }), ElementsAre(9, 9));
  for (const ReduceOp op : {ReduceOp::max, ReduceOp::min, ReduceOp::argmax}) {
    EXPECT_THAT([&] { over_nothing([&](Value x) { return reduce(op, x, {1}); }); },
                ThrowsMessage<Error>(HasSubstr("axis 1 of [2, 0] is empty")));
  }
}

TEST(Program, AnEmptyOutputLaunchesNothing) {
  Program program(symbolic(2, [](Value x) { return softmax(x, 1); }));
  EXPECT_TRUE(explain(program, whole_numbers({0, 5})).kernels.empty());
  EXPECT_TRUE(explain(program, whole_numbers({5, 0})).kernels.empty());
  EXPECT_EQ(explain(program, whole_numbers({5, 5})).kernels.size(), 1);
}

TEST(Program, OnlyNewFactsCompile) {
  Program program(symbolic(2, [](Value x) { return softmax(x, 1); }), {"h100"});
  explain(program, whole_numbers({40, 700}));
  const auto before = stats();
  explain(program, whole_numbers({50, 1001}));
  EXPECT_EQ(stats(), before);
}

TEST(Program, WorkOnTheCpuNeverLoadsTheCudaDriver) {
  Program program(symbolic(1, [](Value x) { return sum(x, {0}); }));
  EXPECT_THAT(run(program, {{{3}, {1, 2, 3}}}, 1), ElementsAre(6));
  EXPECT_EQ(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), nullptr);
}

TEST(Program, ArgumentsThatDoNotFitAreNamed) {
  Program program(symbolic(2, [](Value x) { return x + permute(x, {1, 0}); }));
  EXPECT_THAT([&] { run(program, {whole_numbers({2})}, 0); },
              ThrowsMessage<Error>(HasSubstr("input 0: expected f32[s0, s1] cpu, not f32[2] cpu")));
  EXPECT_THAT([&] { run(program, {whole_numbers({2, 3})}, 0); },
              ThrowsMessage<Error>(HasSubstr("the shape [3, 2] does not match [2, 3]")));
  EXPECT_THAT([&] { run(program, {}, 0); }, ThrowsMessage<Error>(HasSubstr("expected 1 tensors and 0 integers")));
  EXPECT_THAT(run(program, {{{2, 2}, {1, 2, 3, 4}}}, 4), ElementsAre(2, 5, 5, 8));
}

TEST(Program, ALongChainIsSplitIntoKernelsOfBoundedSize) {
  Program program(symbolic(1, [](Value x) {
    for (int i = 0; i < 100000; ++i) x = x + 1;
    return x;
  }));
  EXPECT_THAT(run(program, {{{2}, {0, 5}}}, 2), ElementsAre(100000, 100005));
  EXPECT_GT(explain(program, whole_numbers({2})).kernels.size(), 20);
}

TEST(Program, RunsOnSeveralThreadsAtOnce) {
  Program program(symbolic(4, [](Value x) { return sum(x, {2}); }));
  std::vector<std::jthread> threads;
  for (std::int64_t length = 2; length < 10; ++length) {
    threads.emplace_back([&, x = whole_numbers({3, 4, length * length, 5})] {
      for (int call = 0; call < 50; ++call) EXPECT_EQ(run(program, {x}, 60), sums_over_third_axis(x));
    });
  }
}

}  // namespace
}  // namespace braze::testing
