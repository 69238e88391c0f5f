#include "codegen/codegen.h"

#include <cmath>

#include "kernel/builder.h"
#include "support.h"

namespace braze::testing {
namespace {

/// y = f(x) on one vector.
Kernel kernel_of(const Device& device, Type type, const std::function<Reg(Builder&, Reg)>& function) {
  Builder b(device);
  b.kernel.name = "test";
  const Reg index = b.number(0, DType::i64);
  const Reg y =
      function(b, b.add({Code::load, type, {index, kNone, kNone}, 0, b.memory({Memory::Use::read, type.dtype})}));
  b.add({Code::store, type, {index, kNone, kNone, y, kNone}, 0, b.memory({Memory::Use::written, type.dtype})});
  return b.finish();
}

std::string ptx_of(int capability, Type type, const std::function<Reg(Builder&, Reg)>& function) {
  const Device device = describe_gpu("test", capability, 100, 2048, 100 << 10, 1 << 20, 1e6);
  return generate(kernel_of(device, type, function), device);
}

Reg square_plus_self(Builder& b, Reg x) { return b.apply(ScalarOp::add, {b.apply(ScalarOp::mul, {x, x}), x}); }
Reg clamp_below(Builder& b, Reg x) { return b.apply(ScalarOp::max, {x, b.like(x, 1)}); }

TEST(Ptx, NewerGpusGetPtx80ForSm90WhichNothingContracts) {
  const std::string ptx = ptx_of(120, {DType::f32, 4}, square_plus_self);
  for (const char* part : {".version 8.0", ".target sm_90", "mul.rn.f32", "add.rn.f32", "ld.global.nc.v4.b32"})
    EXPECT_THAT(ptx, HasSubstr(part));
  for (const char* part : {"f32x2", "fma"}) EXPECT_THAT(ptx, ::testing::Not(HasSubstr(part)));
}

TEST(Ptx, InstructionsFollowTheCapability) {
  EXPECT_THAT(ptx_of(80, {DType::f32, 4}, clamp_below), HasSubstr("max.NaN.f32"));
  EXPECT_THAT(ptx_of(75, {DType::f32, 4}, clamp_below), ::testing::Not(HasSubstr("max.NaN")));
  EXPECT_THAT(ptx_of(90, {DType::bf16, 8}, square_plus_self), HasSubstr("mul.rn.bf16x2"));
  EXPECT_THAT(ptx_of(80, {DType::bf16, 8}, square_plus_self), HasSubstr("cvt.rn.bf16x2.f32"));
  EXPECT_THAT(ptx_of(75, {DType::bf16, 8}, square_plus_self), ::testing::Not(HasSubstr("bf16")));
}

TEST(HostCode, TheInlineExpIsWithinOneAndAHalfUlp) {
  constexpr int kLanes = 16;
  const HostFunction function = load_object(generate(
      kernel_of(host_cpu(), {DType::f32, kLanes}, [](Builder& b, Reg x) { return b.apply(ScalarOp::exp, {x}); }),
      host_cpu()));
  std::array<float, kLanes> x{};
  std::array<float, kLanes> y{};
  std::array<void*, 3> arguments{nullptr, x.data(), y.data()};
  for (std::uint64_t bits = 0; bits < 1ULL << 32;) {  // every 127th float
    for (float& lane : x) lane = std::bit_cast<float>(static_cast<std::uint32_t>(bits += 127));
    function(0, 1, static_cast<void*>(arguments.data()));
    for (int i = 0; i < kLanes; ++i) {
      const double exact = std::exp(static_cast<double>(x.at(i)));
      const auto nearest = static_cast<float>(exact);
      const bool is_right = std::isfinite(nearest)
                                ? std::abs(y.at(i) - exact) <= 1.5 * (std::nextafter(nearest, INFINITY) - nearest)
                                : y.at(i) == nearest || (std::isnan(nearest) && std::isnan(y.at(i)));
      ASSERT_TRUE(is_right) << x.at(i) << " gives " << y.at(i);
    }
  }
}

}  // namespace
}  // namespace braze::testing
