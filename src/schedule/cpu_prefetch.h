#pragma once

#include "schedule/cpu_tiling.h"

namespace braze {

/// Asks for the memory that a CPU's own prefetcher would not fetch ahead. That one only follows long unmasked runs.
class Prefetcher {
 public:
  Prefetcher(Lowering& l, const CpuTiling& tiling);

  /// For one step of a sweep.
  void ahead_of(const Sweep& sweep, std::span<const Pack> packs);
  void below_strip(std::span<const Pack> packs);
  void after_short_rows(const Pack& rows);

 private:
  void ask(Pack pack, int axis, const Size& distance, int index);
  void down_columns(std::span<const Pack> packs);
  void along_rows(const Sweep& sweep, std::span<const Pack> packs);
  void past_masks(std::span<const Pack> packs);

  Lowering& l_;
  const Group& group_;
  const CpuTiling& t_;
  const std::vector<int> kept_, reduced_;
  std::vector<Access> loads_;  // the major ones whose addresses need no data
  int element_bytes_;
};

}  // namespace braze
