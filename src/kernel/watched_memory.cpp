#include "kernel/watched_memory.h"

#include <algorithm>
#include <cstring>

#include "base/errors.h"

namespace braze {

using Use = Memory::Use;

WatchedMemory::WatchedMemory(const Memory& memory, std::span<std::byte> storage, std::int64_t first,
                             const Ordered& ordered)
    : memory_(memory),
      data_(storage.data()),
      first_(first),
      end_(std::ssize(storage) / bytes(memory.dtype)),
      ordered_(&ordered) {
  if (memory.use != Use::read && memory.use != Use::scattered && memory.use != Use::polled) history_.resize(end_);
}

std::byte* WatchedMemory::element(std::int64_t index) const {
  if (!contains(index)) bug("an access out of bounds: element {} of [{}, {})", index, first_, end_);
  return data_ + index * bytes(memory_.dtype);
}

Scalar WatchedMemory::read(std::int64_t index, const Visitor& reader) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, element(index), bytes(memory_.dtype));
  // Blocks run one after another, so nothing that is missing now will come.
  if (memory_.use == Use::polled && bits == 0) bug("a deadlock: no earlier block has written element {}", index);
  if (!history_.empty()) {
    auto& [writer, last_reader] = history_[index];
    if (writer.block < 0 && memory_.use != Use::updated) bug("a read of element {}, which nobody wrote", index);
    if (writer.block >= 0 && !(*ordered_)(writer, reader)) bug("a race: element {} is read while it is written", index);
    const bool has_company = last_reader.block >= 0 && (!(*ordered_)(last_reader, reader));
    last_reader = reader;
    if (has_company) last_reader.thread = -1;
  }
  return decode(bits, memory_.dtype);
}

void WatchedMemory::write(std::int64_t index, Scalar value, const Visitor& writer) {
  const std::uint64_t bits = encode(value, memory_.dtype);
  if (memory_.use == Use::polled && std::ranges::any_of(std::span(element(index), bytes(memory_.dtype)),
                                                        [](std::byte old) { return old != std::byte{}; }))
    bug("element {} was not zero when it was published", index);
  std::memcpy(element(index), &bits, bytes(memory_.dtype));
  if (history_.empty()) return;
  for (const Visitor& earlier : {history_[index].writer, history_[index].reader}) {
    if (earlier.block >= 0 && !(*ordered_)(earlier, writer))
      bug("a race: element {} is written while it is in use", index);
  }
  history_[index] = {writer, {}};
}

std::int64_t WatchedMemory::count_up(std::int64_t index, std::int64_t last) {
  std::int32_t old = 0;
  std::memcpy(&old, element(index), sizeof old);
  const std::int32_t next = old >= last ? 0 : old + 1;
  std::memcpy(element(index), &next, sizeof next);
  return old;
}

}  // namespace braze
