#pragma once

#include "schedule/lowering.h"

namespace braze {

/// Cuts a group's space into tiles, one for each block.
struct TileGrid {
  /// `tile_sides` has the axes along which a tile is longer than 1.
  /// Neighbouring blocks lie along `fastest`, by default the last axis.
  TileGrid(Lowering& l, std::map<int, int> tile_sides, std::optional<int> fastest = std::nullopt);

  /// Ends a kernel that transposes its tiles.
  Launch finish(Lowering& l) const;

  std::map<int, int> sides;
  std::vector<Size> corner;  // of this block's tile
  Size blocks;
};

}  // namespace braze
