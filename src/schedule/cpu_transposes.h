#pragma once

#include "schedule/cpu_tiling.h"
#include "schedule/lowering.h"

namespace braze {

/// A block's short rows, turned in tiles on the stack so that the lanes can run across them.
class ShortRows {
 public:
  /// From here on the staged accesses go to the tiles, and those of the loads are filled.
  ShortRows(Lowering& l, const CpuTiling& tiling, const Pack& rows);

  /// Writes the tiles of the stores back.
  void flush();

 private:
  /// Row `row` of the block, from position `first` on, with the lanes along it.
  Pack along(int row, const Size& first) const;
  void store_interleaved(const Access& access, int tile);

  Lowering& l_;
  const CpuTiling& t_;
  const Pack& rows_;
  const int inner_, lanes_;
  const Size length_;
};

}  // namespace braze
