#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace braze {

/// What braze finds on this machine.
struct System {
  std::string llvm_version;
  std::string cpu;
  int vector_bits = 0, threads = 0;
  std::vector<std::string> gpus;  // by ordinal
  int cuda_version = 0;           // of the driver, as 1000 * major + 10 * minor; 0 without a GPU
};

struct CacheUsage {
  std::string folder;  // empty if there is none that only this user can write to
  std::int64_t kernels = 0, bytes = 0;
};

/// This starts CUDA where there is a driver.
System describe_system();
CacheUsage cache_usage();
/// Deletes the kernels on disk, and returns what there was.
CacheUsage clear_cache();

}  // namespace braze
