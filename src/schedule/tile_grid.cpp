#include "schedule/tile_grid.h"

#include <fmt/ranges.h>

namespace braze {

TileGrid::TileGrid(Lowering& l, std::map<int, int> tile_sides, std::optional<int> fastest)
    : sides(std::move(tile_sides)) {
  Shape tiles = l.group.extents(first_integers(count(l.group.axes)));
  for (const auto& [axis, length] : sides) tiles[axis] = ceil_div(tiles[axis], length);
  blocks = product(tiles);
  const int moved = fastest.value_or(count(tiles) - 1);
  Shape counts = tiles;
  std::rotate(counts.begin() + moved, counts.begin() + moved + 1, counts.end());
  std::vector<Size> digits = unflatten(l.block(blocks), counts);
  std::rotate(digits.begin() + moved, digits.end() - 1, digits.end());
  for (int axis = 0; axis < count(tiles); ++axis)
    corner.push_back(l.bind(l.emit(digits[axis]), tiles[axis]) * (sides.contains(axis) ? sides[axis] : 1));
}

Launch TileGrid::finish(Lowering& l) const {
  return l.finish(blocks,
                  fmt::format("pointwise, transposed in {} tiles", fmt::join(std::views::values(sides), " x ")));
}

}  // namespace braze
