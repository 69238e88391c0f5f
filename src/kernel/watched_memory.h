#pragma once

#include <functional>
#include <span>

#include "kernel/kernel.h"

namespace braze {

/// Who touches memory, and how many barriers it has passed.
struct Visitor {
  std::int32_t block = -1;
  std::int16_t thread = 0;  // -1 stands for several
  std::int16_t cluster_epoch = 0;
  std::int32_t epoch = 0;
};

/// The simulator's memory. It fails on a stray access, on a read of what nobody wrote, and on a race.
class WatchedMemory {
 public:
  /// Whether a barrier or a ticket puts the first visit before the second.
  using Ordered = std::function<bool(const Visitor&, const Visitor&)>;

  /// `storage` starts on a 16-byte boundary, and the buffer starts `first` elements into it.
  WatchedMemory(const Memory& memory, std::span<std::byte> storage, std::int64_t first, const Ordered& ordered);

  bool contains(std::int64_t index) const { return index >= first_ && index < end_; }
  Scalar read(std::int64_t index, const Visitor& reader);
  void write(std::int64_t index, Scalar value, const Visitor& writer);
  /// Returns a counter's value, and counts it up, back to 0 after `last`.
  std::int64_t count_up(std::int64_t index, std::int64_t last);

 private:
  struct History {
    Visitor writer, reader;
  };

  std::byte* element(std::int64_t index) const;

  Memory memory_;
  std::byte* data_;
  std::int64_t first_, end_;
  const Ordered* ordered_;
  std::vector<History> history_;
};

}  // namespace braze
