#include "base/device.h"

#include "base/errors.h"

namespace braze {

Device describe_gpu(std::string name, int capability, int cores, int core_threads, int shared_bytes,
                    std::int64_t cache_bytes, double bytes_per_us) {
  Device gpu;
  gpu.name = std::move(name);
  gpu.is_gpu = true;
  gpu.cores = cores;
  gpu.bytes_per_us = bytes_per_us;
  gpu.launch_us = 2.5;
  gpu.cache_bytes = cache_bytes / 2;  // streams of writes and the far partition take the rest
  gpu.capability = capability;
  gpu.block_threads = 256;
  gpu.most_block_threads = 1024;
  gpu.core_threads = core_threads;
  gpu.held_bytes = 128;
  gpu.shared_bytes = shared_bytes;
  gpu.overlaps_launches = capability >= 90;
  // 16 is past the portable limit of 8, and only the data-centre parts have it.
  if (capability >= 90) gpu.most_cluster = capability < 110 && cores >= 128 ? 16 : 8;
  return gpu;
}

Device describe_cpu(std::string triple, std::string processor, std::string features) {
  Device cpu;
  cpu.name = processor;
  // A nominal machine: the split of a sum, and so its bits, must not depend on the real core count.
  cpu.cores = 32;
  cpu.bytes_per_us = 100e3;
  cpu.launch_us = 1;
  cpu.cache_bytes = 1 << 20;
  cpu.task_bytes = 128 << 10;
  const auto has = [&](std::string_view feature) {
    return (features + ",").find(fmt::format("+{},", feature)) != std::string::npos;
  };
  if (has("avx2")) cpu.vector_bytes = 32;
  if (has("avx512bw")) cpu.vector_bytes = 64;
  cpu.narrows_to_bfloat16 = has("avx512bf16");
  cpu.triple = std::move(triple);
  cpu.processor = std::move(processor);
  cpu.features = std::move(features);
  return cpu;
}

Device cpu_named(std::string_view name) {
  if (name == "avx512") return describe_cpu("x86_64-unknown-linux-gnu", "x86-64-v4", "+avx2,+avx512bw");
  if (name == "avx2") return describe_cpu("x86_64-unknown-linux-gnu", "x86-64-v3", "+avx2");
  if (name != "neon") refuse("unknown vectors '{}': expected avx512, avx2 or neon", name);
  return describe_cpu("aarch64-unknown-linux-gnu", "generic", "+neon");
}

Device gpu_named(std::string_view name) {
  if (name == "h100") return describe_gpu("h100", 90, 132, 2048, 227 << 10, 50 << 20, 3.0e6);
  if (name == "a100") return describe_gpu("a100", 80, 108, 2048, 163 << 10, 40 << 20, 1.7e6);
  if (name == "t4") return describe_gpu("t4", 75, 40, 1024, 64 << 10, 4 << 20, 0.28e6);
  if (name != "tiny") refuse("unknown GPU '{}': expected h100, a100, t4 or tiny", name);
  Device tiny = describe_gpu("tiny", 90, 8, 256, 24 << 10, 32 << 10, 4e3);
  tiny.block_threads = 64;
  tiny.most_block_threads = 128;
  tiny.held_bytes = 32;
  tiny.most_cluster = 4;
  return tiny;
}

}  // namespace braze
