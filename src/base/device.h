#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "braze/dtype.h"

namespace braze {

inline constexpr int kWarp = 32;
/// The widest access of a GPU thread, and the alignment of every buffer that braze allocates.
inline constexpr int kGranule = 16;
/// Of a GPU's caches.
inline constexpr int kLineBytes = 128;
inline constexpr int kSectorBytes = 32;

/// Everything that schedules and the emitter may know about a processor.
struct Device {
  std::string name;
  bool is_gpu = false;
  int cores = 1;                 // multiprocessors, on a GPU
  double bytes_per_us = 0;       // of main memory, with every core busy
  double launch_us = 0;          // the fixed cost of one more kernel
  std::int64_t cache_bytes = 0;  // what a second read can expect to find in cache

  // A CPU
  std::string triple, processor, features;  // as LLVM spells them
  int vector_bytes = kGranule;
  bool narrows_to_bfloat16 = false;  // in one instruction, which flushes subnormals
  std::int64_t task_bytes = 0;       // the least work worth another thread

  // A GPU
  int capability = 0;     // 90 for sm_90
  int block_threads = 0;  // of an ordinary block
  int most_block_threads = 0;
  int core_threads = 0;
  int held_bytes = 0;    // of a row, in the registers of one thread
  int shared_bytes = 0;  // of one multiprocessor
  int most_cluster = 1;
  bool overlaps_launches = false;  // a kernel may start early, and wait on the chip for the one before it

  bool has_avx512() const { return vector_bytes == 64; }
  bool has_warp_extremes() const { return capability >= 80; }
  /// Whether add, subtract and multiply exist in this 16-bit type.
  bool computes_in(DType dtype) const { return is_gpu && (dtype == DType::f16 ? capability >= 80 : capability >= 90); }
};

/// A GPU with these properties, and the thresholds that follow from them.
Device describe_gpu(std::string name, int capability, int cores, int core_threads, int shared_bytes,
                    std::int64_t cache_bytes, double bytes_per_us);
/// A CPU whose vectors are as wide as its `features` allow.
Device describe_cpu(std::string triple, std::string processor, std::string features);
/// "avx512", "avx2" or "neon": the least processor that has those vectors.
Device cpu_named(std::string_view name);

/// "h100", "a100", "t4", or "tiny", whose low thresholds send small tensors down every path.
Device gpu_named(std::string_view name);

}  // namespace braze
