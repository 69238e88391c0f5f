#pragma once

#include "schedule/gpu_tiling.h"
#include "schedule/sweeps.h"

namespace braze {

/// Copies consecutive elements between memory and tiles in shared memory, in wide packs, whatever rows they form.
class Staging {
 public:
  /// Elements from the dense position `start` on. Only `available` of them exist.
  struct Run {
    Size start, elements, available;
  };

  Staging(Lowering& l, const GpuTiling& tiling, const Phases& phases, Size thread);

  /// Sends the staged accesses of `body` to the tiles, which are filled before it and emptied after it.
  void around(const Run& run, const std::function<void()>& body);
  void prefetch(const Run& run);

 private:
  struct Piece {
    Size place, address;           // in the tile, and in memory
    std::vector<Size> conditions;  // the first is that it lies in the tile
    int lanes;
  };

  std::vector<Piece> pieces(const Access& access, const Run& run) const;

  Lowering& l_;
  const GpuTiling& t_;
  const Size thread_;
  std::vector<std::pair<Access, int>> loads_, stores_;  // with their tiles
};

}  // namespace braze
