// Pointwise groups whose layouts disagree, by way of tiles in shared memory.
#include <cmath>
#include <numeric>

#include "base/integers.h"
#include "schedule/gpu_tiling.h"
#include "schedule/skeletons.h"
#include "schedule/sweeps.h"
#include "schedule/tile_grid.h"

namespace braze {
namespace {

/// Along a longer axis, the last tile's empty part hardly counts.
constexpr int kMostEvenedTiles = 6;
constexpr int kTileElementsEach = 16;
/// The tile of one load has at most this many bytes for each thread.
constexpr int kMostTileBytesEach = 144;

int aligned_lanes(const Access& access, int axis) {
  const std::int64_t aligned = common_factor(substitute_variable(access.address, axis, 0));
  return static_cast<int>(std::gcd(aligned, kGranule / bytes(access.dtype)));
}

/// A block works on a tile of the last axis and another one. Loads that are consecutive along
/// the other axis are read that way into shared memory, and read back along the last.
class Transposer {
 public:
  Transposer(Lowering& l, int other)
      : l_(l),
        group_(l.group),
        inner_(count(l.group.axes) - 1),
        other_(other),
        layered_(third_axis()),
        grid_(l, choose_sides(), shorter_axis()) {
    l.b.kernel.threads = l.device.block_threads;
  }

  /// Computes along the loads' axis, where what is broadcast along the last one costs each thread one load.
  Launch transpose_stores(const Access& load, const std::vector<Access>& stores) {
    for (const Access& store : stores) l_.store_detours[store.id] = new_tile(store.dtype);
    std::vector<Pack> packs = cover_for(load);
    run_pointwise(l_, packs);
    l_.b.add({Code::barrier});
    for (const Pack& pack : cover(inner_, other_, choose_lanes(group_, l_.facts, false).count)) {
      for (const Access& store : stores) {
        const auto& [tile, place] = l_.store_detours[store.id];
        l_.store_global(store, pack, l_.load(tile, place(pack), pack.conditions, pack.lanes));
      }
    }
    return grid_.finish(l_);
  }

  Launch transpose_loads(const std::vector<Access>& transposed) {
    std::vector<std::function<void()>> writes;  // after all the loads, so that they are in flight together
    std::map<TermId, Detour> tiles;             // not yet in use, since one load's address may need another's value
    for (const Access& access : transposed) {
      const Detour& tile = tiles[access.id] = new_tile(access.dtype);
      for (const Pack& pack : cover_for(access)) {
        writes.emplace_back([=, this, value = l_.load_global(access, pack)] {
          l_.store(tile.memory, tile.address(pack), pack.conditions, value);
        });
      }
    }
    std::vector<Pack> packs = cover(inner_, other_, choose_lanes(group_, l_.facts, false).count);
    for (const Access& access : major_accesses(group_, l_.facts)) {
      if (access.is_store || tiles.contains(access.id) || !lookups_in(access.address).empty()) continue;
      for (Pack& pack : packs) l_.value(access.id, pack);
    }
    l_.load_detours = tiles;
    for (const auto& write : writes) write();
    l_.b.add({Code::barrier});
    run_pointwise(l_, packs);
    return grid_.finish(l_);
  }

 private:
  /// Where both axes are short, a tile has several layers along this one.
  std::optional<int> third_axis() const {
    const int axis = inner_ - (other_ == inner_ - 1 ? 2 : 1);
    return axis >= 0 ? std::optional(axis) : std::nullopt;
  }

  /// Neighbouring blocks lie along it, so that the lines which they share are still in the cache.
  int shorter_axis() const {
    return l_.facts.less(group_.axes[other_].extent, group_.axes[inner_].extent) ? other_ : inner_;
  }

  int layers() const { return layered_ && grid_.sides.contains(*layered_) ? grid_.sides.at(*layered_) : 1; }

  std::map<int, int> choose_sides() const {
    const auto is_narrow = [](const Access& access) { return bytes(access.dtype) <= 4; };
    const int lanes = choose_lanes(group_, l_.facts, false).count;
    const bool is_light = accesses(group_).size() <= 3 && std::ranges::all_of(accesses(group_), is_narrow) && lanes > 1;
    const int area = l_.device.block_threads * (is_light ? 2 : 1) * kTileElementsEach;
    // A misaligned run of stores leaves half-written sectors at its ends, so it pays to have few and long ones.
    const bool is_misaligned = lanes * bytes(major_accesses(group_, l_.facts)[0].dtype) < kGranule;
    const int side = power_above(static_cast<std::int64_t>(std::sqrt(is_misaligned ? 2 * area : area)));
    const int other_most = power_above(l_.facts.ceiling(group_.axes[other_].extent));
    const int inner =
        std::min(power_above(l_.facts.ceiling(group_.axes[inner_].extent)), std::max(side, area / other_most));
    std::map<int, int> sides{{other_, std::min(other_most, area / inner)}, {inner_, inner}};
    const int layers = area / (sides[other_] * inner);
    if (layers == 1) return {{other_, evened(other_, sides[other_])}, {inner_, evened(inner_, inner * 3 / 2)}};
    if (layered_) sides[*layered_] = std::min(layers, power_above(l_.facts.ceiling(group_.axes[*layered_].extent)));
    return sides;
  }

  /// The least side that needs no more tiles along a short axis than `side` does. Along a long one, a power of two.
  int evened(int axis, int side) const {
    const Size& extent = group_.axes[axis].extent;
    if (!l_.facts.less(extent, kMostEvenedTiles * side)) return power_below(side);
    const std::int64_t length = l_.facts.ceiling(extent, 2);
    int unit = 1;
    for (const Access& access : major_accesses(group_, l_.facts)) {
      if (stride_of(access.address, axis) == Size(1)) unit = std::max(unit, aligned_lanes(access, axis));
    }
    return static_cast<int>(divide_up(length, divide_up(length, side) * unit) * unit);
  }

  /// A word of padding after each row, and another after every 32, spreads a column of the tile over the banks.
  Detour new_tile(DType dtype) {
    const int word = std::max(1, 4 / bytes(dtype));
    const auto pitch = static_cast<int>(divide_up(grid_.sides.at(other_), word) | 1) * word;
    const int rows = grid_.sides.at(inner_) * layers();
    return {l_.shared(dtype, pitch * rows + word * rows / kWarp), [=, this](const Pack& pack) {
              const Size layer = layered_ ? pack.at[*layered_] - grid_.corner[*layered_] : 0;
              const Size row = layer * grid_.sides.at(inner_) + pack.at[inner_] - grid_.corner[inner_];
              return row * pitch + floor_div(row, kWarp) * word + pack.at[other_] - grid_.corner[other_];
            }};
  }

  std::vector<Pack> cover_for(const Access& load) { return cover(other_, inner_, aligned_lanes(load, other_)); }

  /// One thread's share of the tile, with lanes and neighbouring threads along `fast`.
  std::vector<Pack> cover(int fast, int slow, int lanes) {
    lanes = std::gcd(lanes, grid_.sides.at(fast));
    const int across = grid_.sides.at(fast) / lanes;
    const int in_layer = across * grid_.sides.at(slow);
    const int total = in_layer * layers();
    std::vector<Pack> packs;
    const int threads = l_.b.kernel.threads;
    // Whole rows at a time, so that each thread keeps its place along `fast`.
    const int busy = across < threads ? threads / across * across : threads;
    for (int first = 0; first < total; first += busy) {
      const Size number = first + l_.thread();
      Pack& pack = packs.emplace_back(Pack{grid_.corner, {total - 1 - number, busy - 1 - l_.thread()}, lanes});
      pack.at[fast] = pack.at[fast] + mod(number, across) * lanes + lane_of(lanes);
      pack.at[slow] = pack.at[slow] + floor_div(layers() > 1 ? mod(number, in_layer) : number, across);
      if (layers() > 1) pack.at[*layered_] = pack.at[*layered_] + floor_div(number, in_layer);
      for (const int axis : std::views::keys(grid_.sides))
        pack.conditions.push_back(group_.axes[axis].extent - 1 - pack.at[axis]);
    }
    return packs;
  }

  Lowering& l_;
  const Group& group_;
  const int inner_, other_;
  const std::optional<int> layered_;
  const TileGrid grid_;
};

}  // namespace

std::optional<Launch> gpu_transposed(Lowering& l) {
  const int most = l.device.shared_bytes / (kMostTileBytesEach * l.device.block_threads);
  const auto [other, transposed] = transposed_loads(l.group, most, l.facts);
  if (transposed.empty()) return std::nullopt;
  l.await_predecessor();
  const std::vector<Access> major = major_accesses(l.group, l.facts);
  std::vector<Access> stores = major;
  std::erase_if(stores, [&](const Access& access) { return !access.is_store || l.group.stores[access.id].scatters; });
  const auto is_straight_table = [&](const Access& access) {
    return !access.is_store && depends_on(access.address, other) &&
           stride_of(access.address, count(l.group.axes) - 1) == Size(1);
  };
  const bool only_stores_differ = transposed.size() + stores.size() == major.size() &&
                                  std::ranges::none_of(accesses(l.group), is_straight_table) &&
                                  stores.size() == l.group.stores.size() && count(stores) <= most;
  Transposer transposer(l, other);
  return only_stores_differ ? transposer.transpose_stores(transposed[0], stores)
                            : transposer.transpose_loads(transposed);
}

}  // namespace braze
