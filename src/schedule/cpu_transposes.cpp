// Where a CPU's lanes and an access disagree, squares of vectors are transposed in registers.

#include "schedule/cpu_transposes.h"

#include "base/integers.h"
#include "schedule/skeletons.h"
#include "schedule/sweeps.h"
#include "schedule/tile_grid.h"

namespace braze {
namespace {

/// A tile's runs in memory, on either side. Longer ones are fetched faster, but the tile must stay in cache.
constexpr int kTileRunBytes = 512;
constexpr int kMostTileSide = 256;
constexpr int kMostTiles = 4;

/// Each round zips the first half of the vectors with the second.
std::vector<Reg> transposed(Builder& b, std::vector<Reg> vectors) {
  const int side = count(vectors);
  for (int round = 1; round < side; round *= 2) {
    vectors = map(first_integers(side), [&](int i) {
      return b.pick({vectors[i / 2], vectors[(i + side) / 2]},
                    map(first_integers(side), [&](int lane) { return lane % 2 * side + (i % 2 * side + lane) / 2; }));
    });
  }
  return vectors;
}

class Transposer {
 public:
  Transposer(Lowering& l, int other, const std::vector<Access>& loads)
      : l_(l),
        group_(l.group),
        inner_(count(group_.axes) - 1),
        other_(other),
        lanes_(native_lanes(group_, l.device)),
        loads_(loads),
        grid_(l, {{other_, side_along(other_)}, {inner_, side_along(inner_)}}) {}

  Launch build() {
    for (const Access& load : loads_) fill_tile(load);
    const Sweep sweep = make_phases(group_, false).sweeps.at(0);
    each(other_, 1, [&](const Size& row) {
      each(inner_, lanes_, [&](const Size& column) {
        Pack pack = at(row, column + lane_of(lanes_));
        prefetch(pack, other_, kRowsAhead, false);
        run_batch(l_, sweep, {&pack, 1}, {}, false);
      });
    });
    Launch launch = grid_.finish(l_);
    launch.blocks_per_task =
        divide_up(l_.device.task_bytes, 2LL * grid_.sides.at(other_) * grid_.sides.at(inner_) * bytes(loads_[0].dtype));
    return launch;
  }

 private:
  static constexpr int kRowsAhead = 8;

  int side_along(int axis) const {
    const int most = std::min(kTileRunBytes / bytes(loads_[0].dtype), kMostTileSide);
    return std::clamp(power_above(l_.facts.ceiling(group_.axes[axis].extent)), lanes_, most);
  }

  void each(int axis, int step, const std::function<void(const Size&)>& body) {
    const int steps = grid_.sides.at(axis) / step;
    l_.loop(min(ceil_div(group_.axes[axis].extent - grid_.corner[axis], step), steps), steps,
            [&](const Size& i) { body(i * step); });
  }

  Pack at(const Size& along_other, const Size& along_inner) const {
    Pack pack{grid_.corner, {}, lanes_};
    pack.at[other_] = pack.at[other_] + along_other;
    pack.at[inner_] = pack.at[inner_] + along_inner;
    for (const int axis : {other_, inner_}) {
      if (mod(group_.axes[axis].extent, lanes_) != 0)
        pack.conditions.push_back(group_.axes[axis].extent - 1 - pack.at[axis]);
    }
    return pack;
  }

  /// The runs are too short for the hardware to see the next one coming.
  void prefetch(Pack pack, int axis, int distance, bool of_tiles) {
    pack.at[axis] = pack.at[axis] + distance;
    for (const Access& access : major_accesses(group_, l_.facts)) {
      const bool has_tile = !access.is_store && l_.load_detours.contains(access.id);
      if (has_tile == of_tiles && lookups_in(access.address).empty())
        l_.prefetch(l_.memory_of(access.buffer), pack.place(access.address), {});
    }
  }

  void fill_tile(const Access& load) {
    const int pitch =
        grid_.sides.at(inner_) + 2 * lanes_;  // not a power of two, or a column would share one set of the cache
    const int tile = l_.shared(load.dtype, static_cast<std::int64_t>(pitch) * grid_.sides.at(other_));
    l_.load_detours[load.id] = {tile, [=, this](const Pack& pack) {
                                  return (pack.at[other_] - grid_.corner[other_]) * pitch + pack.at[inner_] -
                                         grid_.corner[inner_];
                                }};
    each(inner_, lanes_, [&](const Size& column) {
      l_.when(is_wanted(load, column), [&] {
        each(other_, lanes_, [&](const Size& row) {
          const std::vector<Reg> turned = transposed(l_.b, load_square(load, row, column));
          for (int i = 0; i < lanes_; ++i) l_.store(tile, (row + i) * pitch + column + lane_of(lanes_), {}, turned[i]);
        });
      });
    });
  }

  /// Whether a piece of a concatenation reaches into these columns. Masked loads far from their tensor are slow.
  std::vector<Size> is_wanted(const Access& load, const Size& column) const {
    std::vector<Size> guards = group_.terms[load.id].guards;
    std::erase_if(guards, [&](const Size& guard) {
      const std::optional<Size> stride = stride_of(guard, inner_);
      return !stride || !stride->is_constant() || depends_on(guard, other_) || !lookups_in(guard).empty();
    });
    const Pack pack = at(0, column + lane_of(lanes_));
    return l_.in_any_lane(map(guards, [&](const Size& guard) { return pack.place(guard); }), lanes_);
  }

  std::vector<Reg> load_square(const Access& load, const Size& row, const Size& column) {
    return map(first_integers(lanes_), [&](int i) {
      const Pack pack = at(row + lane_of(lanes_), column + i);
      prefetch(pack, inner_, lanes_, true);
      return l_.load_global(load, pack);
    });
  }

  Lowering& l_;
  const Group& group_;
  const int inner_, other_, lanes_;
  const std::vector<Access>& loads_;
  const TileGrid grid_;
};

}  // namespace

std::optional<Launch> cpu_transposed(Lowering& l) {
  if (l.group.has(Term::Kind::reduce) || l.group.has(Term::Kind::scan)) return std::nullopt;
  auto [other, loads] = transposed_loads(l.group, kMostTiles, l.facts);
  std::erase_if(loads, [&](const Access& load) { return has_near_lanes(l.group, load); });
  return loads.empty() ? std::nullopt : std::optional(Transposer(l, other, loads).build());
}

ShortRows::ShortRows(Lowering& l, const CpuTiling& tiling, const Pack& rows)
    : l_(l),
      t_(tiling),
      rows_(rows),
      inner_(count(l.group.axes) - 1),
      lanes_(tiling.lanes),
      length_(l.group.axes.back().extent) {
  for (const Access& access : t_.staged) {
    const int tile = l.shared(access.dtype, divide_up(l.facts.ceiling(length_), lanes_) * lanes_ * lanes_);
    (access.is_store ? l.store_detours : l.load_detours)[access.id] = {
        tile, [this](const Pack& pack) { return pack.at[inner_] * lanes_ + lane_of(lanes_); }};
    if (access.is_store) continue;
    for (int first = 0; first < l.facts.ceiling(length_); first += lanes_) {
      const std::vector<Reg> turned = transposed(
          l.b, map(first_integers(lanes_), [&](int row) { return l.load_global(access, along(row, first)); }));
      for (int i = 0; i < lanes_ && first + i < l.facts.ceiling(length_); ++i)
        l.store(tile, (first + i) * lanes_ + lane_of(lanes_), {}, turned[i]);
    }
  }
}

Pack ShortRows::along(int row, const Size& first) const {
  const auto in_row = [&](const Size& index) { return at_lane(index, row); };
  Pack pack{map(rows_.at, in_row), map(rows_.conditions, in_row), lanes_};
  pack.at[inner_] = first + lane_of(lanes_);
  pack.conditions.push_back(length_ - 1 - pack.at[inner_]);
  return pack;
}

void ShortRows::flush() {
  for (const Access& access : t_.staged) {
    if (!access.is_store) continue;
    const int tile = l_.store_detours.at(access.id).memory;
    if (is_near(length_) && stride_of(access.address, l_.group.axes_where(false).back()) == length_) {
      store_interleaved(access, tile);
      continue;
    }
    for (int first = 0; first < l_.facts.ceiling(length_); first += lanes_) {
      const std::vector<Reg> turned = transposed(l_.b, map(first_integers(lanes_), [&](int i) {
                                                   const int column = at_most(first + i, l_.facts.ceiling(length_) - 1);
                                                   return l_.load(tile, column * lanes_ + lane_of(lanes_), {}, lanes_);
                                                 }));
      for (int row = 0; row < lanes_; ++row) l_.store_global(access, along(row, first), turned[row]);
    }
  }
}

/// Dense rows of a few elements are shuffled into whole vectors.
void ShortRows::store_interleaved(const Access& access, int tile) {
  const auto length = static_cast<int>(length_.offset());
  const std::vector<Reg> columns =
      map(first_integers(length), [&](int i) { return l_.load(tile, i * lanes_ + lane_of(lanes_), {}, lanes_); });
  const Size start = at_lane(rows_.place(access.address), 0);
  for (int first = 0; first < length * lanes_; first += lanes_) {
    const Size element = first + lane_of(lanes_);
    // The only condition that differs among the rows is that they end.
    const auto conditions = map(rows_.conditions, [&](const Size& condition) {
      return at_lane(condition, 0) == condition ? condition : (at_lane(condition, 0) + 1) * length - 1 - element;
    });
    const auto picks = map(first_integers(lanes_),
                           [&](int lane) { return (first + lane) % length * lanes_ + (first + lane) / length; });
    l_.store(l_.memory_of(access.buffer), start + element, conditions, l_.b.pick(columns, picks));
  }
}

}  // namespace braze
