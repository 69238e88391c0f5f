#include "schedule/cpu_prefetch.h"

namespace braze {
namespace {

constexpr int kCacheLine = 64;
/// How far ahead of its loads a kernel asks for memory.
constexpr int kPrefetchedBytes = 4096;
constexpr int kRowsAhead = 16;  // down a narrow strip

}  // namespace

Prefetcher::Prefetcher(Lowering& l, const CpuTiling& tiling)
    : l_(l),
      group_(l.group),
      t_(tiling),
      kept_(group_.axes_where(false)),
      reduced_(group_.axes_where(true)),
      loads_(major_accesses(group_, l.facts)),
      element_bytes_(bytes(loads_[0].dtype)) {
  std::erase_if(loads_, [](const Access& access) { return access.is_store || !lookups_in(access.address).empty(); });
}

void Prefetcher::ahead_of(const Sweep& sweep, std::span<const Pack> packs) {
  const bool is_first = &sweep == t_.phases.sweeps.data();
  if (t_.along_rows) along_rows(sweep, packs);
  if (t_.along_rows && is_first) past_masks(packs);
  if (!group_.axes.back().reduced && is_first) down_columns(packs);
}

/// Pack number `index` of a batch asks for what lies `distance` further along an axis, if it starts a cache line.
void Prefetcher::ask(Pack pack, int axis, const Size& distance, int index) {
  pack.at[axis] = pack.at[axis] + distance;
  for (const Access& load : loads_) {
    if (depends_on(load.address, axis) && index * t_.lanes * bytes(load.dtype) % kCacheLine == 0)
      l_.prefetch(l_.memory_of(load.buffer), pack.place(load.address), {});
  }
}

void Prefetcher::below_strip(std::span<const Pack> packs) {
  const int rows = std::max(t_.unroll, kPrefetchedBytes / (t_.strip * t_.lanes * element_bytes_));
  for (const Pack& pack : packs) ask(pack, reduced_.back(), rows, 0);
}

void Prefetcher::down_columns(std::span<const Pack> packs) {
  for (const Pack& pack : packs) {
    for (int lane = 0; lane < t_.lanes; lane += kCacheLine / element_bytes_) {
      Pack piece = pack;
      piece.at[kept_.back()] = piece.at[kept_.back()] + lane;
      ask(piece, reduced_.back(), kRowsAhead, 0);
    }
  }
}

void Prefetcher::after_short_rows(const Pack& rows) {
  std::vector<BufferId> asked;
  for (const Access& load : loads_) {
    const std::optional<Size> pitch = stride_of(load.address, kept_.back());
    if (!pitch || !pitch->is_constant() || contains(asked, load.buffer)) continue;
    asked.push_back(load.buffer);
    const int element = bytes(load.dtype);
    const std::int64_t tile_bytes = std::min<std::int64_t>(pitch->offset() * t_.lanes * element, kPrefetchedBytes);
    for (std::int64_t ahead = 0; ahead < tile_bytes; ahead += kCacheLine)
      l_.prefetch(l_.memory_of(load.buffer), rows.place(load.address) + (kPrefetchedBytes + ahead) / element, {});
  }
}

/// The hardware does not see a jump to the next short run, nor that a second sweep, which has its data at hand,
/// leaves time to fetch the next row.
void Prefetcher::along_rows(const Sweep& sweep, std::span<const Pack> packs) {
  const std::vector<Sweep>& sweeps = t_.phases.sweeps;
  const std::int64_t run_bytes = l_.facts.ceiling(group_.axes.back().extent) * element_bytes_;
  const auto ask_all = [&](int axis, const Size& bytes_each) {
    for (int i = 0; i < count(packs); ++i) ask(packs[i], axis, ceil_div(kPrefetchedBytes, bytes_each), i);
  };
  if (sweeps.size() > 1 && !kept_.empty() && t_.block_bytes <= l_.device.cache_bytes) {
    if (&sweep == &sweeps[1]) ask_all(kept_.back(), product(group_.extents(reduced_)) * t_.point_bytes);
  } else if (reduced_.size() > 1 && run_bytes < 4 * kPrefetchedBytes && &sweep == sweeps.data()) {
    ask_all(reduced_[reduced_.size() - 2], run_bytes);
  }
}

/// The pieces of a concatenated or padded row are read with masks.
void Prefetcher::past_masks(std::span<const Pack> packs) {
  const int axis = reduced_.back();
  for (const Access& load : loads_) {
    const std::vector<Size>& guards = group_.terms[load.id].guards;
    const bool is_masked = std::ranges::any_of(guards, [&](const Size& guard) { return depends_on(guard, axis); });
    const bool needs_data = std::ranges::any_of(guards, [](const Size& guard) { return !lookups_in(guard).empty(); });
    if (!is_masked || needs_data || stride_of(load.address, axis) != Size(1)) continue;
    const int element = bytes(load.dtype);
    for (int i = 0; i < count(packs); i += std::max(1, kCacheLine / (t_.lanes * element))) {
      l_.prefetch(l_.memory_of(load.buffer), packs[i].place(load.address) + kPrefetchedBytes / element,
                  map(guards, [&](const Size& guard) { return packs[i].place(guard); }));
    }
  }
}

}  // namespace braze
