#include "braze/system.h"

#include <fmt/format.h>
#include <llvm/Config/llvm-config.h>
#include <tbb/task_arena.h>

#include <filesystem>

#include "codegen/codegen.h"
#include "runtime/cuda.h"
#include "runtime/disk_cache.h"

namespace braze {
namespace {

CacheUsage visit_cache(bool deletes) {
  CacheUsage usage{DiskCache().folder()};
  if (usage.folder.empty()) return usage;
  for (const auto& entry : std::filesystem::directory_iterator(usage.folder)) {
    std::error_code gone;  // another process may prune at the same time
    const auto size = static_cast<std::int64_t>(entry.file_size(gone));
    if (gone || !entry.path().filename().string().starts_with("llvmcache-")) continue;
    ++usage.kernels;
    usage.bytes += size;
    if (deletes) std::filesystem::remove(entry.path());
  }
  return usage;
}

}  // namespace

System describe_system() {
  System system{
      LLVM_VERSION_STRING, host_cpu().name, 8 * host_cpu().vector_bytes, tbb::this_task_arena::max_concurrency(), {}};
  for (int gpu = 0; gpu < cuda::device_count(); ++gpu) {
    const Device& device = cuda::device(gpu);
    system.gpus.push_back(fmt::format("{}, sm_{}, {} multiprocessors", device.name, device.capability, device.cores));
    system.cuda_version = cuda::driver_version();
  }
  return system;
}

CacheUsage cache_usage() { return visit_cache(false); }
CacheUsage clear_cache() { return visit_cache(true); }

}  // namespace braze
