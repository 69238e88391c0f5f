// Each fault that the simulator promises to catch is planted here.
#include "kernel/simulator.h"

#include "kernel/builder.h"
#include "support.h"

namespace braze::testing {
namespace {

class Simulator : public ::testing::Test {
 protected:
  static constexpr int kThreads = 64;

  Simulator() { b.kernel.threads = kThreads; }

  Reg number(int value) { return b.number(value, DType::i32); }
  Reg load(int memory, Reg index, int lanes = 1) {
    return b.add({Code::load, {DType::i32, lanes}, {index, kNone, kNone}, 0, memory});
  }
  void store(int memory, Reg index, Reg value) {
    b.add({Code::store, b.type(value), {index, kNone, kNone, value, kNone}, 0, memory});
  }

  void reverse_through_shared_memory(bool with_barrier) {
    store(shared, thread, thread);
    if (with_barrier) b.add({Code::barrier});
    store(global, thread, load(shared, b.apply(ScalarOp::bit_xor, {thread, number(kWarp - 1)})));
  }

  void launch(int blocks = 1) {
    const Kernel kernel = b.finish();
    verify(kernel, device);
    const SimulatedBuffer buffer{std::as_writable_bytes(std::span(data))};
    simulate(kernel, blocks, {&buffer, 1}, {});
  }

  void expect_failure(const std::string& message, int blocks = 1) {
    EXPECT_THAT([&] { launch(blocks); }, ThrowsMessage<InternalError>(HasSubstr(message)));
  }

  Device device = gpu_named("h100");
  Builder b{device};
  int global = b.memory({Memory::Use::written, DType::i32});
  int shared = b.memory({Memory::Use::shared, DType::i32, kThreads});
  Reg thread = b.add({Code::thread_id, {DType::i32}});
  alignas(kGranule) std::array<std::int32_t, kThreads> data{};
};

TEST_F(Simulator, RunsACorrectKernel) {
  reverse_through_shared_memory(true);
  launch();
  EXPECT_THAT((std::array{data[0], data[31], data[32]}), ElementsAre(31, 0, 63));
}

TEST_F(Simulator, CatchesAMissingBarrier) {
  reverse_through_shared_memory(false);
  expect_failure("a race");
}

TEST_F(Simulator, CatchesARaceBetweenBlocks) {
  store(global, thread, thread);
  expect_failure("a race", 2);
}

TEST_F(Simulator, CatchesAStrayAccess) {
  store(global, b.apply(ScalarOp::add, {thread, number(1)}), thread);
  expect_failure("out of bounds: element 64");
}

TEST_F(Simulator, CatchesAMisalignedAccess) {
  store(global, number(2), b.splat(thread, 4));
  expect_failure("a misaligned access");
}

TEST_F(Simulator, CatchesAReadOfUnwrittenMemory) {
  store(global, thread, load(shared, thread));
  expect_failure("which nobody wrote");
}

TEST_F(Simulator, CatchesABarrierThatSomeThreadsSkip) {
  b.branch(b.apply(ScalarOp::lt, {thread, number(kWarp)}), [&] { b.add({Code::barrier}); });
  expect_failure("a barrier that not all threads reach");
}

TEST_F(Simulator, CatchesAWaitForAWordThatNobodyPublishes) {
  b.kernel.memories[global].use = Memory::Use::polled;
  store(shared, thread, load(global, thread));
  expect_failure("a deadlock");
}

TEST_F(Simulator, CatchesPublishingInMemoryThatWasNotCleared) {
  b.kernel.memories[global].use = Memory::Use::polled;
  data.back() = 1;
  store(global, thread, thread);
  expect_failure("element 63 was not zero");
}

TEST_F(Simulator, TheVerifierRefusesWhatTheDeviceLacks) {
  device = gpu_named("t4");
  store(global, thread, b.add({Code::warp_extreme, {DType::i32}, {thread}, static_cast<int>(ScalarOp::max)}));
  expect_failure("no such warp reduction");
}

}  // namespace
}  // namespace braze::testing
