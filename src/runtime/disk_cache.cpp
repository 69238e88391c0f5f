#include "runtime/disk_cache.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/BLAKE3.h>
#include <llvm/Support/CachePruning.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/Process.h>
#include <llvm/Support/raw_ostream.h>
#include <unistd.h>

namespace braze {
namespace {

namespace fs = llvm::sys::fs;

constexpr std::uint64_t kMostBytes = 1 << 30;

std::string digest(const std::string& text) {
  return llvm::toHex(llvm::BLAKE3::hash(llvm::arrayRefFromStringRef(text)), true);
}

}  // namespace

DiskCache::DiskCache() {
  llvm::SmallString<128> folder(llvm::sys::Process::GetEnv("BRAZE_CACHE_DIR").value_or(""));
  if (folder.empty()) {
    if (!llvm::sys::path::cache_directory(folder)) return;
    llvm::sys::path::append(folder, "braze");
  }
  // A folder of its own, since pruning deletes files. Entries are run as code, so nobody else may write there.
  llvm::sys::path::append(folder, "kernels");
  fs::file_status status;
  if (fs::create_directories(folder, true, fs::owner_all) || fs::status(folder, status, false)) return;
  const bool is_private =
      status.getUser() == geteuid() && (status.permissions() & (fs::group_write | fs::others_write)) == 0;
  if (fs::is_directory(status) && is_private) folder_ = std::string(folder);
}

/// LLVM prunes only files with this prefix.
std::string DiskCache::path_of(const std::string& key) const { return folder_ + "/llvmcache-" + digest(key); }

std::optional<std::string> DiskCache::read(const std::string& key) const {
  if (folder_.empty()) return std::nullopt;
  const auto file = llvm::MemoryBuffer::getFile(path_of(key), false, false, true);
  if (!file) return std::nullopt;
  const auto [checksum, code] = (*file)->getBuffer().split('\n');
  return checksum == digest(key + code.str()) ? std::optional(code.str()) : std::nullopt;
}

void DiskCache::write(const std::string& key, const std::string& code) const {
  llvm::SmallString<128> unfinished;
  int file = -1;
  if (folder_.empty() ||
      fs::createUniqueFile(path_of(key) + "-%%%%%%%%", file, unfinished, fs::OF_None, fs::owner_read | fs::owner_write))
    return;
  llvm::raw_fd_ostream stream(file, true);
  stream << digest(key + code) << '\n' << code;
  stream.close();
  if (stream.has_error() || fs::rename(unfinished, path_of(key))) unlink(unfinished.c_str());
  stream.clear_error();
}

void DiskCache::prune() const {
  // LLVM ends the process if it cannot measure the free space.
  if (folder_.empty() || !fs::can_write(folder_) || !fs::disk_space(folder_)) return;
  llvm::CachePruningPolicy policy;
  policy.Expiration = std::chrono::seconds(0);
  policy.MaxSizeBytes = kMostBytes;
  llvm::pruneCache(folder_, policy);
}

}  // namespace braze
