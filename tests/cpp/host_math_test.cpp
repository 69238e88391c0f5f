#include <cmath>

#include "codegen/codegen.h"
#include "one_vector.h"
#include "support.h"

namespace braze::testing {
namespace {

constexpr int kLanes = 16;

/// The largest error over every 251st float and the special ones, in ulps of the exact result.
/// `slack` forgives an absolute error.
double worst_ulps(const Device& device, ScalarOp op, double (*slack)(double x, double exact) = nullptr) {
  const HostFunction function = load_object(
      generate(kernel_of(device, {DType::f32, kLanes}, [&](Builder& b, Reg x) { return b.apply(op, {x}); }), device));
  std::array<float, kLanes> x{0, -0.0F, INFINITY, -INFINITY, NAN, 1, -1, 0x1p-149F};
  std::array<float, kLanes> y{};
  std::array<void*, 3> arguments{nullptr, x.data(), y.data()};
  double worst = 0;
  for (std::uint64_t bits = 0; bits < 1ULL << 32;) {
    function(0, 1, static_cast<void*>(arguments.data()));
    for (int i = 0; i < kLanes; ++i) {
      const double exact = info(op).real(x.at(i), 0);
      const auto nearest = static_cast<float>(exact);
      if (std::isnan(nearest) || std::isinf(nearest) || exact == 0) {
        if (std::isnan(nearest) ? !std::isnan(y.at(i)) : std::bit_cast<int>(y.at(i)) != std::bit_cast<int>(nearest))
          return INFINITY;
        continue;
      }
      const double error = std::abs(y.at(i) - exact) - (slack != nullptr ? slack(x.at(i), exact) : 0);
      if (std::isnan(error)) return INFINITY;
      worst = std::max(worst, error / (std::nextafter(std::abs(nearest), INFINITY) - std::abs(nearest)));
    }
    for (float& lane : x) lane = std::bit_cast<float>(static_cast<std::uint32_t>(bits += 251));
  }
  return worst;
}

/// With AVX-512 the functions take another path.
class HostMath : public ::testing::TestWithParam<bool> {
 protected:
  const Device device = GetParam() && host_cpu().has_avx512() ? cpu_named("avx2") : host_cpu();
};

TEST_P(HostMath, ExpIsWithinOneAndAHalfUlp) { EXPECT_LE(worst_ulps(device, ScalarOp::exp), 1.5); }
TEST_P(HostMath, LogIsWithinOneAndAHalfUlp) { EXPECT_LE(worst_ulps(device, ScalarOp::log), 1.5); }
TEST_P(HostMath, TanhIsWithinTwoUlp) { EXPECT_LE(worst_ulps(device, ScalarOp::tanh), 2); }
TEST_P(HostMath, ErfIsWithinTwoUlp) { EXPECT_LE(worst_ulps(device, ScalarOp::erf), 2); }

TEST_P(HostMath, QuickExpLosesOnlySubnormalsAndTheRoundingOfItsArgument) {
  const auto slack = [](double x, double exact) { return 0x1.01p-126 + exact * std::abs(x) * 0x1p-23; };
  EXPECT_LE(worst_ulps(device, ScalarOp::quick_exp, slack), 4);  // 21 bits, of the 20 that it promises
}

INSTANTIATE_TEST_SUITE_P(OwnAndNarrowerVectors, HostMath, ::testing::Bool());

}  // namespace
}  // namespace braze::testing
