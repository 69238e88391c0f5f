#include "kernel/bundle.h"

#include "base/containers.h"
#include "kernel/builder.h"

namespace braze {
namespace {

void copy_part(Builder& b, const BundlePart& part, Reg block, Reg blocks_each) {
  const Kernel& source = *part.kernel;
  std::vector<int> runs;
  const std::vector<int> memories = map(source.memories, [&](const Memory& memory) {
    const int first = b.memory(memory);
    if (memory.use == Memory::Use::shared) return first;
    runs.push_back(first);
    for (int i = 1; i < part.instances; ++i) b.memory(memory);
    return first;
  });
  Reg instance = kNone;
  if (part.instances > 1) {
    instance = b.apply(ScalarOp::div, {block, blocks_each});
    block = b.apply(ScalarOp::sub, {block, b.apply(ScalarOp::mul, {instance, blocks_each})});
    b.add({Code::instance, {}, {instance}, 0, -1, runs});
  }
  std::vector<Reg> copies;
  for (Instruction instruction : source.code) {
    if (instruction.code == Code::block_id) {
      copies.push_back(b.cast(block, instruction.type.dtype));
      continue;
    }
    for (Reg& operand : instruction.operands) operand = operand == kNone ? kNone : copies[operand];
    if (instruction.memory >= 0) instruction.memory = memories[instruction.memory];
    if (instruction.code == Code::parameter) {
      const auto [position, differs] = part.scalars[instruction.immediate];
      instruction.immediate = position;
      if (differs) instruction.operands = {instance};
    }
    // The builder must not merge instructions here, since it does not see the scopes that they stand in.
    copies.push_back(count(b.kernel.code));
    b.kernel.code.push_back(std::move(instruction));
  }
}

}  // namespace

Kernel bundle(const std::vector<BundlePart>& parts, std::vector<DType> scalars, const Device& device) {
  Builder b(device);
  b.kernel.threads = parts[0].kernel->threads;
  b.kernel.blocks_per_core = parts[0].kernel->blocks_per_core;
  b.kernel.scalars = std::move(scalars);
  // Unsigned, so that a block of an earlier part lies past the end of every later one.
  Reg block = b.cast(b.add({Code::block_id, {DType::i32}}), DType::u32);
  for (const BundlePart& part : parts) {
    const Reg each = b.cast(b.add({Code::parameter, {DType::i64}, {}, part.blocks}), DType::u32);
    const Reg all = b.apply(ScalarOp::mul, {each, b.like(each, part.instances)});
    b.branch(b.apply(ScalarOp::lt, {block, all}), [&] { copy_part(b, part, block, each); });
    block = b.apply(ScalarOp::sub, {block, all});
  }
  return b.finish();
}

}  // namespace braze
