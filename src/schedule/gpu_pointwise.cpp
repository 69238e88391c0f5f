#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "base/integers.h"
#include "schedule/gpu_tiling.h"
#include "schedule/skeletons.h"
#include "schedule/sweeps.h"
#include "schedule/tile_grid.h"

namespace braze {
namespace {

constexpr int kPacksSharingWeights = 4;
constexpr int kTileElementsEach = 16;
/// The tile of one load has at most this many bytes for each thread.
constexpr int kMostTileBytesEach = 144;

void run(Lowering& l, std::vector<Pack>& packs) {
  const Sweep sweep = make_phases(l.group, false).sweeps.at(0);
  load_batch(l, sweep, packs);
  run_batch(l, sweep, packs, {}, false);
}

/// Whether reading the values that differ only along the last axis, for every pack, would outweigh the data.
bool has_heavy_weights(const Group& group, const Lanes& lanes) {
  const int inner = count(group.axes) - 1;
  int weight_bytes = 0;
  for (const Access& access : accesses(group)) {
    if (inner > 0 && depends_on(access.address, inner) && !depends_on(access.address, 0))
      weight_bytes += bytes(access.dtype) * lanes.count;
  }
  return weight_bytes > (lanes.fit == Lanes::Fit::flat ? 0 : kPacksSharingWeights * kGranule);
}

/// The extent of the first axis, if a load takes short runs from its planes in turn. Neighbouring blocks then work on
/// different planes, and find in the cache what the others left of each line.
Size interleaved_planes(const Group& group, Facts& facts) {
  constexpr int kMostPlanes = 64;
  if (group.axes.size() < 3) return 1;
  const Size& run = group.axes.back().extent;
  const bool is_interleaved = std::ranges::any_of(major_accesses(group, facts), [&](const Access& access) {
    return stride_of(access.address, 0) == run && facts.less(run * bytes(access.dtype), kLineBytes);
  });
  return is_interleaved && !facts.less(kMostPlanes, group.axes[0].extent) ? group.axes[0].extent : 1;
}

Launch flat(Lowering& l) {
  const Lanes lanes = choose_lanes(l.group, l.facts, true);
  const Walk walk(l.group, l.group.axes_where(false), lanes);
  const int threads = l.b.kernel.threads = l.device.block_threads;
  const bool shares_weights = has_heavy_weights(l.group, lanes);
  // With no barrier to wait at, many light threads hide latency as well as fewer heavy ones.
  const int sharing =
      kPacksSharingWeights * (lanes.fit == Lanes::Fit::flat ? 2 : 1);  // flat lanes gather their weights
  int unroll = shares_weights ? sharing : std::max(1, packs_in_flight(l.group, lanes.count, l.facts) / 2);
  // A small tensor is fastest spread over all of the device.
  const int enough_threads = l.device.cores * l.device.core_threads / (shares_weights ? 2 : 1);
  while (unroll > 1 && provably_negative(walk.packs() - enough_threads * unroll)) unroll /= 2;
  // A thread's packs lie a whole number of rows apart, if they are to share their weights.
  Size apart = threads;
  if (unroll > 1 && shares_weights && lanes.fit != Lanes::Fit::window) {
    const Size row = l.group.axes.back().extent;
    const Size period = lanes.fit == Lanes::Fit::flat ? row : ceil_div(row, lanes.count);
    if (l.facts.less(period * unroll * 4, walk.packs()))
      apart = period * std::max<std::int64_t>(1, threads / l.facts.ceiling(period));
  }
  const Size strips = ceil_div(walk.packs(), apart * unroll);
  const Size planes = interleaved_planes(l.group, l.facts);
  const Size per_plane = ceil_div(ceil_div(strips * apart, threads), planes);
  const Size blocks = per_plane * planes;
  const Size block = l.block(blocks);
  const Size number =
      (planes == 1 ? block : l.bind(l.emit(mod(block, planes) * per_plane + floor_div(block, planes)), blocks)) *
          threads +
      l.thread();
  const Size strip = floor_div(number, apart);
  const Size first = l.bind(l.emit(strip), bounds(strip).value().high + 1) * unroll * apart +
                     l.bind(l.emit(mod(number, apart)), apart);
  std::vector<Pack> packs = map(first_integers(unroll), [&](int i) {
    Pack pack = origin_of(l.group);
    walk.enter(pack, first + i * apart);
    return pack;
  });
  run(l, packs);
  return l.finish(blocks, fmt::format("pointwise, {} x {} elements at a time{}", unroll, lanes.count,
                                      lanes.fit == Lanes::Fit::window ? " in aligned windows" : ""));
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
        grid_(l, choose_sides()) {
    l.b.kernel.threads = l.device.block_threads;
  }

  /// Computes along the loads' axis, where what is broadcast along the last one costs each thread one load.
  Launch transpose_stores(const Access& load, const std::vector<Access>& stores) {
    for (const Access& store : stores) l_.store_detours[store.id] = new_tile(store.dtype);
    std::vector<Pack> packs = cover_for(load);
    run(l_, packs);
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
    for (const Access& access : transposed) {
      const Detour& tile = l_.load_detours[access.id] = new_tile(access.dtype);
      for (const Pack& pack : cover_for(access)) {
        writes.emplace_back([=, this, value = l_.load_global(access, pack)] {
          l_.store(tile.memory, tile.address(pack), pack.conditions, value);
        });
      }
    }
    std::vector<Pack> packs = cover(inner_, other_, choose_lanes(group_, l_.facts, false).count);
    for (const Access& access : major_accesses(group_, l_.facts)) {
      if (access.is_store || l_.load_detours.contains(access.id) || !lookups_in(access.address).empty()) continue;
      for (Pack& pack : packs) l_.value(access.id, pack);
    }
    for (const auto& write : writes) write();
    l_.b.add({Code::barrier});
    run(l_, packs);
    return grid_.finish(l_);
  }

 private:
  /// Where both axes are short, a tile has several layers along this one.
  std::optional<int> third_axis() const {
    const int axis = inner_ - (other_ == inner_ - 1 ? 2 : 1);
    return axis >= 0 ? std::optional(axis) : std::nullopt;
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
    if (layers > 1 && layered_)
      sides[*layered_] = std::min(layers, power_above(l_.facts.ceiling(group_.axes[*layered_].extent)));
    return sides;
  }

  /// A word of padding after each row, and another after every 32, spreads a column of the tile over the banks.
  Detour new_tile(DType dtype) {
    const int word = std::max(1, 4 / bytes(dtype));
    const int pitch = grid_.sides.at(other_) + word;
    const int rows = grid_.sides.at(inner_) * layers();
    return {l_.shared(dtype, pitch * rows + word * rows / kWarp), [=, this](const Pack& pack) {
              const Size layer = layered_ ? pack.at[*layered_] - grid_.corner[*layered_] : 0;
              const Size row = layer * grid_.sides.at(inner_) + pack.at[inner_] - grid_.corner[inner_];
              return row * pitch + floor_div(row, kWarp) * word + pack.at[other_] - grid_.corner[other_];
            }};
  }

  std::vector<Pack> cover_for(const Access& load) {
    const std::int64_t aligned = common_factor(substitute_variable(load.address, other_, 0));
    return cover(other_, inner_, static_cast<int>(std::gcd(aligned, kGranule / bytes(load.dtype))));
  }

  /// One thread's share of the tile, with lanes and neighbouring threads along `fast`.
  std::vector<Pack> cover(int fast, int slow, int lanes) {
    lanes = std::min(lanes, grid_.sides.at(fast));
    const int across = grid_.sides.at(fast) / lanes;
    const int in_layer = across * grid_.sides.at(slow);
    const int total = in_layer * layers();
    std::vector<Pack> packs;
    for (int first = 0; first < total; first += l_.b.kernel.threads) {
      const Size number = first + l_.thread();
      Pack& pack = packs.emplace_back(Pack{grid_.corner, {total - 1 - number}, lanes});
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

Launch gpu_pointwise(Lowering& l) {
  l.await_predecessor();
  const int most = l.device.shared_bytes / (kMostTileBytesEach * l.device.block_threads);
  const auto [other, transposed] = transposed_loads(l.group, most, l.facts);
  if (transposed.empty()) return flat(l);
  const std::vector<Access> major = major_accesses(l.group, l.facts);
  std::vector<Access> stores = major;
  std::erase_if(stores, [&](const Access& access) { return !access.is_store || l.group.stores[access.id].scatters; });
  const bool only_stores_differ = transposed.size() + stores.size() == major.size() &&
                                  stores.size() == l.group.stores.size() && count(stores) <= most;
  Transposer transposer(l, other);
  return only_stores_differ ? transposer.transpose_stores(transposed[0], stores)
                            : transposer.transpose_loads(transposed);
}

}  // namespace braze
