#include <random>

#include "base/facts.h"
#include "base/scalar.h"
#include "support.h"

namespace braze::testing {
namespace {

const Size kRows = Size::symbol(0);
const Size kColumns = Size::symbol(1);

TEST(Size, EqualPolynomialsHaveOneForm) {
  EXPECT_EQ((kRows + 1) * (kColumns - 2), kColumns * kRows + kColumns - 2 * kRows - 2);
  EXPECT_NE(kRows * kColumns, kRows * kRows);
  EXPECT_EQ(to_string(3 * kRows * kColumns - floor_div(kRows, 2) + 1), "3*s0*s1 - div(s0, 2) + 1");
}

TEST(Size, OverflowIsAnError) {
  EXPECT_THAT([] { return Size(1LL << 62) * 4; }, ThrowsMessage<Error>(HasSubstr("does not fit in 64 bits")));
}

TEST(IndexMap, AReshapeAndItsInverseCancel) {
  const Shape shape{kRows, kColumns + 1, 6};
  const std::vector<Size> index{variable(0, shape[0]), variable(1, shape[1]), variable(2, shape[2])};
  EXPECT_EQ(unflatten(dot(index, row_major_strides(shape)), shape), index);
  const Size flat = variable(0, product(shape));
  EXPECT_EQ(dot(unflatten(flat, shape), row_major_strides(shape)), flat);
}

TEST(IndexMap, AWindowIsAlignedWhateverTheRow) {
  const Size start = variable(0, kRows) * 197;
  EXPECT_EQ(common_factor(start - mod(start, 8)) % 8, 0);
  EXPECT_TRUE(provably_within(mod(start, 8), 8));
}

/// A random expression over two variables and a symbol, beside plain integer arithmetic for it.
struct Expression {
  Size size;
  std::function<std::int64_t(std::int64_t, std::int64_t, std::int64_t)> value;
};

Expression random_expression(std::mt19937& random, int depth) {
  const int choice = static_cast<int>(random() % (depth == 0 ? 3 : 9));
  const int number = static_cast<int>(random() % 12) + 1;
  if (choice == 0) return {variable(0, 12), [](auto i, auto, auto) { return i; }};
  if (choice == 1) return {variable(1, kRows), [](auto, auto j, auto) { return j; }};
  if (choice == 2) return {number - 6, [=](auto, auto, auto) { return number - 6; }};
  const auto [a, f] = random_expression(random, depth - 1);
  const auto [b, g] = random_expression(random, depth - 1);
  const auto floor = [](std::int64_t x, std::int64_t d) { return (x - (x % d + d) % d) / d; };
  switch (choice) {
    case 3: return {a * number + b, [=](auto... at) { return f(at...) * number + g(at...); }};
    case 4: return {a * kRows - b, [=](auto i, auto j, auto s) { return f(i, j, s) * s - g(i, j, s); }};
    case 5: return {floor_div(a, number), [=](auto... at) { return floor(f(at...), number); }};
    case 6: return {mod(a, number), [=](auto... at) { return f(at...) - floor(f(at...), number) * number; }};
    case 7:
      return {floor_div(a, kRows * number), [=](auto i, auto j, auto s) { return floor(f(i, j, s), s * number); }};
    default: return {min(a, b), [=](auto... at) { return std::min(f(at...), g(at...)); }};
  }
}

TEST(IndexMap, SimplificationAndBoundsAgreeWithBruteForce) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 3000; ++trial) {
    const Expression expression = random_expression(random, 3);
    const std::optional<Bounds> range = bounds(expression.size);
    const std::array<std::int64_t, 1> rows{static_cast<std::int64_t>(random() % 5) + 1};
    for (std::int64_t point = 0; point < 12 * rows[0]; ++point) {
      const std::array<Size, 2> at{point % 12, point / 12};
      const std::int64_t expected = expression.value(point % 12, point / 12, rows[0]);
      ASSERT_EQ(evaluate(substitute_variables(expression.size, at), rows), expected) << to_string(expression.size);
      ASSERT_TRUE(!range || (evaluate(range->low, rows) <= expected && expected <= evaluate(range->high, rows)))
          << to_string(expression.size);
      ASSERT_TRUE(expected >= 0 || !provably_nonnegative(expression.size)) << to_string(expression.size);
    }
  }
}

TEST(Facts, HoldForExactlyTheCallsThatGiveTheSameAnswers) {
  Facts facts({3000, 8});
  EXPECT_EQ(facts.ceiling(kRows), 4096);
  EXPECT_TRUE(facts.divisible(kColumns, 4));
  const auto holds = [&](std::int64_t rows, std::int64_t columns) {
    return all_hold(facts.recorded(), std::array{rows, columns});
  };
  EXPECT_TRUE(holds(2049, 400) && holds(4096, 4));
  EXPECT_FALSE(holds(2048, 8) || holds(4097, 8) || holds(3000, 6));
}

TEST(Scalar, IntegerDivisionNeverTraps) {
  const Scalar lowest{std::numeric_limits<std::int64_t>::min()};
  EXPECT_EQ(evaluate(ScalarOp::div, DType::i64, lowest, {-1}), lowest);
  EXPECT_EQ(evaluate(ScalarOp::rem, DType::i64, lowest, {0}), Scalar{0});
}

TEST(Scalar, NarrowingRoundsToNearestEven) {
  EXPECT_EQ(to_scalar(1 + 0x1p-8, DType::bf16).real(), 1);
  EXPECT_EQ(to_scalar(1 + 0x3p-8, DType::bf16).real(), 1 + 0x1p-6);
  EXPECT_EQ(to_scalar(65520.0, DType::f16).real(), std::numeric_limits<double>::infinity());
}

}  // namespace
}  // namespace braze::testing
