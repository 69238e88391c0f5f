// The kernel IR: what one thread does, in SSA form with structured control flow and short vectors.
// On a CPU a block is one thread, and shared memory is its stack.
#pragma once

#include <string>
#include <vector>

#include "base/device.h"
#include "base/scalar.h"

namespace braze {

/// An instruction's position, which also names its result.
using Reg = int;
inline constexpr Reg kNone = -1;

struct Type {
  DType dtype = DType::boolean;
  int lanes = 1;

  bool operator==(const Type&) const = default;
};

enum class Code : std::uint8_t {
  constant,   // `immediate` in every lane
  parameter,  // the scalar argument number `immediate`, plus its operand if it has one
  thread_id,
  block_id,
  ramp,   // 0, 1, 2, ...
  apply,  // the ScalarOp `immediate`
  cast,
  bitcast,
  pick,  // `lanes` of the operands laid end to end
  // (index, guard, mask) at `immediate` elements further on. A vector index gathers. With a scalar
  // index the lanes are consecutive, and on a GPU aligned to their total size. Such a GPU load may
  // reach past the buffer as long as one lane is inside. Lanes that are not read are undefined.
  load,
  opaque,        // its operand, in a way that stops later stages from reusing what was derived from it
  shuffle,       // (value, thread): the value of that thread of the warp
  warp_extreme,  // (value): the `max` or `min`, by `immediate`, of an int32 over the warp
  get,           // (variable)

  // From here on, instructions have effects.
  variable,  // (initial value)
  set,       // (variable, value)
  store,     // (index, guard, mask, value, block): `block` picks the shared memory of a cluster's block
  prefetch,  // (index, guard): a hint that a load will come
  // Lets the next kernel start, if the (condition) holds, and waits for all earlier work on the stream.
  // It comes before any load or store.
  follow,
  instance,  // (i): from here on, each memory in `lanes` stands for the one `i` further on
  barrier,
  cluster_arrive,  // with `immediate`, a fence
  cluster_wait,    // until every thread of the cluster has arrived
  ticket,          // (index, last): counts a counter up, back to 0 after `last`; with `immediate`, a fence
  trap,            // (condition): ends the launch with the Fault `immediate`
  loop,            // (count): its value runs from 0, up to the matching `end`
  branch,          // (condition)
  end,
};

/// The operands of loads and stores.
enum MemoryOperand : std::uint8_t { kIndex, kGuard, kMask, kStored, kPeer };

struct Instruction {
  Code code;
  Type type{};
  std::vector<Reg> operands{};
  std::int64_t immediate = 0;
  int memory = -1;
  std::vector<int> lanes{};

  bool operator==(const Instruction&) const = default;
  bool has_effect() const { return code >= Code::variable; }
  ScalarOp op() const { return static_cast<ScalarOp>(immediate); }
};

struct Memory {
  enum class Use : std::uint8_t {
    read,
    written,
    updated,    // each element is read, then written, by one thread
    scattered,  // threads may write the same element
    exchanged,  // written by some blocks and read by others
    polled,     // zero before the launch; a load waits until no lane that it reads is
    counters,   // zero before the launch, and on a GPU after it
    shared,
  };

  Use use;
  DType dtype;
  std::int64_t elements = 0;  // of shared memory
};

/// Of 8 bytes each, in the 4 KiB that every driver allows.
inline constexpr int kMostGpuArguments = 512;

/// Its arguments are a pointer for each memory that is not shared, and then its scalars.
struct Kernel {
  std::string name;
  int threads = 1;
  int cluster = 1;
  int blocks_per_core = 0;  // that must fit together; 0 leaves registers to the assembler
  std::vector<Memory> memories;
  std::vector<DType> scalars;
  std::vector<Instruction> code;

  bool follows() const;
  /// Where each shared memory starts, in bytes; the last entry is their total size.
  std::vector<std::int64_t> shared_offsets() const;
};

/// Throws an InternalError if the kernel is malformed, or needs what the device lacks.
void verify(const Kernel& kernel, const Device& device);
/// Everything but the name: kernels with the same text are the same kernel.
std::string to_text(const Kernel& kernel);

}  // namespace braze
