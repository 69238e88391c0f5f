#pragma once

#include <optional>
#include <string>

namespace braze {

/// Compiled kernels under BRAZE_CACHE_DIR, or else in the user's cache folder. Any number of
/// processes may share it. A failure of any kind is only a miss.
class DiskCache {
 public:
  DiskCache();

  std::optional<std::string> read(const std::string& key) const;
  void write(const std::string& key, const std::string& code) const;
  /// Drops the entries that were used longest ago, if the cache has outgrown its limit.
  void prune() const;
  const std::string& folder() const { return folder_; }

 private:
  std::string path_of(const std::string& key) const;

  std::string folder_;  // empty if there is none that only this user can write to
};

}  // namespace braze
