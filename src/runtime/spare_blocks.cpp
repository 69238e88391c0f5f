#include "runtime/spare_blocks.h"

#include <algorithm>
#include <deque>
#include <mutex>
#include <new>

namespace braze {
namespace {

constexpr std::align_val_t kCacheLine{64};
/// Large blocks come in multiples of this, so that similar sizes share them.
constexpr std::int64_t kStep = 1 << 20;
/// What the process may hold beyond its live arrays.
constexpr std::int64_t kMostSpareBytes = 256 << 20;

struct Block {
  void* data;
  std::int64_t size;
};

struct Spares {
  std::mutex mutex;          // only ever tried, so that no call waits for it, nor a forked child for ever
  std::deque<Block> blocks;  // the latest first
  std::int64_t bytes = 0;
};

Spares& spares() {
  static auto* const all = new Spares;  // arrays may outlive static destructors
  return *all;
}

bool is_worth_keeping(std::int64_t size) { return size >= kStep && size <= kMostSpareBytes; }
std::int64_t rounded(std::int64_t size) { return (size + kStep - 1) / kStep * kStep; }

}  // namespace

void* take_block(std::int64_t size) {
  if (!is_worth_keeping(size)) return operator new(size, kCacheLine);
  auto& [mutex, blocks, bytes] = spares();
  if (const std::unique_lock lock(mutex, std::try_to_lock); lock) {
    if (const auto found = std::ranges::find(blocks, rounded(size), &Block::size); found != blocks.end()) {
      void* data = found->data;
      bytes -= found->size;
      blocks.erase(found);
      return data;
    }
  }
  return operator new(rounded(size), kCacheLine);
}

void give_back_block(void* block, std::int64_t size) {
  auto& [mutex, blocks, bytes] = spares();
  std::unique_lock lock(mutex, std::defer_lock);
  if (!is_worth_keeping(size) || !lock.try_lock()) return operator delete(block, kCacheLine);
  blocks.push_front({block, rounded(size)});
  for (bytes += rounded(size); bytes > kMostSpareBytes; blocks.pop_back()) {
    operator delete(blocks.back().data, kCacheLine);
    bytes -= blocks.back().size;
  }
}

}  // namespace braze
