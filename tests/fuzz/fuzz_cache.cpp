// For libFuzzer: whatever is written over an entry, or into it, reading gives the entry's own code or nothing.
// It uses the cache under BRAZE_CACHE_DIR, which must be empty.

#include <filesystem>
#include <fstream>

#include "runtime/disk_cache.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {  // NOLINT(readability-identifier-naming)
  static const braze::DiskCache cache;
  const std::string code(100, 'c');
  cache.write("key", code);
  if (cache.read("key") != code) std::abort();
  if (size == 0) return 0;
  {
    const auto start = static_cast<unsigned char>(data[0]);
    std::ofstream file(std::filesystem::directory_iterator(cache.folder())->path(),
                       start == 0 ? std::ios::out : std::ios::in);
    file.seekp(start).write(data + 1, static_cast<std::streamsize>(size - 1));
  }
  if (cache.read("key").value_or(code) != code) std::abort();
  return 0;
}
