#include "codegen/codegen.h"

#include <llvm-c/Target.h>

#include "fuse/steps.h"
#include "one_vector.h"
#include "schedule/schedule.h"
#include "support.h"

namespace braze::testing {
namespace {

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

TEST(HostCode, EveryScheduleGivesCodeForAarch64) {
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
  Graph graph;
  const auto matrix = [&](int rows, int columns) { return input(graph, {DType::bf16, {rows, columns}}); };
  dense_output(softmax(matrix(301, 1001), 1));
  dense_output(softmax(matrix(301, 7), 1));
  dense_output(variance(matrix(301, 1001), {0}, 1));
  dense_output(apply(ScalarOp::sin, {permute(matrix(301, 1001), {1, 0})}));
  dense_output(scan(ReduceOp::sum, gelu(widen(matrix(301, 1001))), 1));
  const Device neon = cpu_named("neon");
  Facts facts;
  const auto buffer_of = [&](NodeId id) { return Buffer{graph[id].type, row_major_strides(graph[id].type.shape)}; };
  Steps steps = fuse(
      make_steps(graph, map(graph.inputs(), buffer_of), facts),
      [&](const Group& group) { return estimate_time(group, neon, facts); }, facts);
  ASSERT_GE(steps.steps.size(), 5);
  for (const Step& step : steps.steps) {
    for (const Launch& launch : schedule(std::get<Group>(step), steps.buffers, neon, facts)) {
      constexpr char kAarch64 = '\xb7';  // in an ELF header
      EXPECT_EQ(generate(launch.kernel, neon).at(18), kAarch64) << launch.description;
      EXPECT_THAT(to_llvm_text(launch.kernel, neon), HasSubstr(" x float>"));
    }
  }
}

}  // namespace
}  // namespace braze::testing
