#include "schedule/gpu_team.h"

#include "base/integers.h"

namespace braze {
namespace {

/// Up to this many partial results for a column, one thread merges them faster than shuffles would.
constexpr int kMostSerialParts = 32;

/// The places that rounds of a loop take turns in; only one outside a loop.
int turns(const Size& round) { return round.is_constant() ? 1 : 2; }

/// One instruction instead of five shuffles. A float takes part as an integer that sorts the same way.
Reg warp_extreme(Builder& b, ScalarOp op, Reg value) {
  const auto extreme = [&](Reg key) { return b.add({Code::warp_extreme, {DType::i32}, {key}, static_cast<int>(op)}); };
  if (b.type(value).dtype == DType::i32) return extreme(value);
  const auto flip_negatives = [&](Reg bits) {
    const Reg sign = b.apply(ScalarOp::shr, {bits, b.like(bits, 31)});
    return b.apply(ScalarOp::bit_xor, {bits, b.apply(ScalarOp::bit_and, {sign, b.like(bits, 0x7fffffff)})});
  };
  const Reg always_wins = b.constant(identity(op == ScalarOp::max ? ReduceOp::min : ReduceOp::max, DType::i32),
                                     DType::i32);  // a NaN again afterwards
  const Reg key = b.select(b.apply(ScalarOp::ne, {value, value}), always_wins,
                           flip_negatives(b.add({Code::bitcast, {DType::i32}, {value}})));
  return b.add({Code::bitcast, {DType::f32}, {flip_negatives(extreme(key))}});
}

}  // namespace

Team::Team(Lowering& l, const GpuTiling& tiling) : l_(l), b_(l.b), t_(tiling) {
  b_.kernel.threads = t_.threads();
  b_.kernel.cluster = t_.cluster;
  b_.kernel.blocks_per_core = t_.blocks_per_core;
  if (t_.cluster > 1) b_.add({Code::cluster_arrive});
  const auto split = [&](const Size& whole, const Size& outer, const Size& inner) {
    return std::pair(l.bind(l.emit(floor_div(whole, inner)), outer),
                     l.bind(l.emit(outer == 1 ? whole : mod(whole, inner)), inner));
  };
  thread = l.thread();
  if (t_.along_rows) std::tie(slot, member) = split(thread, t_.slots, t_.team);
  else std::tie(member, slot) = row_and_column(t_.slots, t_.neighbouring_slots());
  const Size blocks = t_.tiles * t_.parts();
  // Blocks start in no fixed order, so those that wait for their predecessors number themselves as they start.
  if (t_.looks_back) l.await_predecessor();
  const Size block = t_.looks_back ? l.bind(l.take_ticket(0, 1, blocks, false), blocks) : l.block(blocks);
  if (t_.splits == 1) std::tie(tile, part) = split(block, t_.tiles, t_.cluster);
  else std::tie(part, tile) = split(block, t_.splits, t_.tiles);
}

std::pair<Size, Size> Team::row_and_column(int width, int run) const {
  const int depth = t_.threads() / width;
  const Size strip = floor_div(thread, run * depth);
  return {l_.bind(l_.emit(floor_div(thread, run) - strip * depth), depth),
          l_.bind(l_.emit(strip * run + mod(thread, run)), width)};
}

void Team::await_cluster() {
  if (t_.cluster > 1 && !std::exchange(cluster_has_started_, true)) b_.add({Code::cluster_wait});
}

void Team::synchronize(int cluster) {
  if (cluster > 1) b_.add({Code::cluster_arrive, {}, {}, 1});
  b_.add({cluster > 1 ? Code::cluster_wait : Code::barrier});
}

void Team::each_column(int columns, const std::function<void(const Size&)>& body) {
  l_.loop(ceil_div(columns, t_.threads()), [&](const Size& round) {
    const Size column = round * t_.threads() + thread;
    l_.when({columns - 1 - column}, [&] { body(column); });
  });
}

Spread Team::butterfly(int nearest, int farthest, bool repeats) {
  if (nearest > farthest) return {};
  return [=, this](ScalarOp op, Reg value) {
    const bool is_max = op == ScalarOp::max || op == ScalarOp::any_max;
    const bool has_instruction = l_.device.has_warp_extremes() &&
                                 (is_max || op == ScalarOp::min || op == ScalarOp::any_min) &&
                                 (b_.type(value) == Type{DType::i32} || b_.type(value) == Type{DType::f32});
    if (has_instruction && nearest == 1 && (farthest == kWarp / 2 || repeats))
      return warp_extreme(b_, is_max ? ScalarOp::max : ScalarOp::min, value);
    const Reg self = b_.cast(l_.emit(thread), DType::i32);
    for (int distance = farthest; distance >= nearest; distance /= 2) {
      value = b_.apply(op, {value, b_.shuffle(value, b_.apply(ScalarOp::bit_xor, {self, b_.like(self, distance)}))});
    }
    return value;
  };
}

States Team::combine(const Reductions& reductions, const States& states, const Size& round) {
  if (reductions.empty()) return states;
  return t_.along_rows
             ? combine_along_rows(reductions, states, round)
             : combine_side_by_side(reductions, states, t_.slots, t_.neighbouring_slots(), t_.lanes.count, t_.cluster);
}

States Team::combine_slots(const Reductions& reductions, const States& states) {
  return combine_side_by_side(reductions, states, t_.team, t_.team, t_.lanes.count, 1);
}

States Team::combine_columns(const Reductions& reductions, const States& states, int width) {
  return combine_side_by_side(reductions, states, width, width, 1, 1);
}

/// Lanes, then warps and blocks at once: each warp hands its result to every block of the cluster.
States Team::combine_along_rows(const Reductions& reductions, States states, const Size& round) {
  const int width = std::min(t_.team, kWarp);
  states = merge_each(b_, reductions, {states}, butterfly(1, width / 2));
  const int warps = t_.team / width;
  const int parts = warps * t_.cluster;
  if (parts == 1) return states;
  StateTable table(l_, reductions, parts, t_.slots * turns(round), Memory::Use::shared);
  const Size column = mod(round, turns(round)) * t_.slots + slot;
  const Size lane = mod(member, width);
  await_cluster();
  table.write(states, (t_.cluster > 1 ? part * warps : 0) + floor_div(member, width), column, {t_.cluster - 1 - lane},
              1, t_.cluster > 1 ? b_.cast(l_.emit(lane), DType::i32) : kNone);
  synchronize(t_.cluster);
  const int readers = std::min(kWarp, power_above(parts));
  return merge_each(b_, reductions, {table.gather(mod(member, readers), readers, parts, column, 1)},
                    butterfly(1, readers / 2, true));
}

/// The block is rows of `width` threads. Each column of lanes gets one thread to merge it.
States Team::combine_side_by_side(const Reductions& reductions, States states, int width, int run, int lanes,
                                  int cluster) {
  const int threads = t_.threads();
  int depth = threads / width;
  auto [row, own_columns] = row_and_column(width, run);
  own_columns = own_columns * lanes + lane_of(lanes);
  std::vector<Size> speaks;
  const bool fills_warps = kWarp % run == 0 && threads % kWarp == 0;
  if (fills_warps && cluster == 1 && depth > 1 && kWarp % (run * depth) == 0)
    return merge_each(b_, reductions, {states}, butterfly(run, run * depth / 2));
  if (fills_warps && (depth > kMostSerialParts || run < width) && run * depth % kWarp == 0) {
    states = merge_each(b_, reductions, {states}, butterfly(run, kWarp / 2));
    depth = run * depth / kWarp;
    row = mod(floor_div(thread, kWarp), depth);
    speaks = {run - 1 - mod(thread, kWarp)};
  }
  if (depth * cluster == 1) return states;

  const int columns = width * lanes;
  StateTable parts(l_, reductions, depth, columns, Memory::Use::shared);
  StateTable totals(l_, reductions, 1, columns, Memory::Use::shared);
  parts.write(states, row, own_columns, speaks, lanes);
  synchronize(1);
  if (cluster > 1) {
    StateTable blocks(l_, reductions, cluster, columns, Memory::Use::shared);
    await_cluster();
    each_column(columns, [&](const Size& column) {
      const States merged = parts.gather(0, 1, depth, column, 1);
      for (int peer = 0; peer < cluster; ++peer) blocks.write(merged, part, column, {}, 1, b_.number(peer, DType::i32));
    });
    synchronize(cluster);
    each_column(columns,
                [&](const Size& column) { totals.write(blocks.gather(0, 1, cluster, column, 1), 0, column, {}, 1); });
  } else {
    each_column(columns,
                [&](const Size& column) { totals.write(parts.gather(0, 1, depth, column, 1), 0, column, {}, 1); });
  }
  synchronize(1);
  return totals.read(0, own_columns, {}, lanes);
}

Reg Team::from_thread(Reg value, const Size& source) { return b_.shuffle(value, b_.cast(l_.emit(source), DType::i32)); }

Reg Team::scan_warp(const Term& term, Reg value, int width) {
  for (int distance = 1; distance < width; distance *= 2) {
    const Reg below = from_thread(value, thread - distance);
    value = b_.select(l_.holds({mod(thread, width) - distance}), scan_step(b_, term, below, value), value);
  }
  return value;
}

Reg Team::without_own(const Term& term, Reg scanned, int width) {
  const Reg below = from_thread(scanned, thread - 1);
  return b_.select(l_.holds({mod(thread, width) - 1}), below, scan_identity(b_, term));
}

std::vector<Reg> Team::scan_columns(const Term& term, const std::vector<Reg>& values) {
  const Reg nothing = scan_identity(b_, term);
  const auto for_each_value = [&](Reg above, Reg total) {
    std::vector<Reg> before(values.size(), above);
    before.push_back(total);
    return before;
  };
  if (t_.team == 1) return for_each_value(nothing, values.back());
  const int lanes = t_.lanes.count;
  const int columns = t_.slots * lanes;
  const int own = l_.shared(term.dtype, t_.team * columns);
  const int earlier = l_.shared(term.dtype, (t_.team + 1) * columns);
  const Size own_columns = slot * lanes + lane_of(lanes);
  l_.store(own, member * columns + own_columns, {}, values.back());
  synchronize(1);
  each_column(columns, [&](const Size& column) {
    const std::vector<Reg> totals =
        map(first_integers(t_.team), [&](int i) { return l_.load(own, i * columns + column, {}, 1); });
    Reg running = nothing;
    for (int i = 0; i <= t_.team; ++i) {
      l_.store(earlier, i * columns + column, {}, running);
      if (i < t_.team) running = scan_step(b_, term, running, totals[i]);
    }
  });
  synchronize(1);
  const Reg above = l_.load(earlier, member * columns + own_columns, {}, lanes);
  return for_each_value(above, l_.load(earlier, t_.team * columns + own_columns, {}, lanes));
}

std::vector<Reg> Team::scan_row(const Term& term, const std::vector<Reg>& values, const Size& round) {
  const Reg nothing = scan_identity(b_, term);
  const int width = std::min(t_.team, kWarp);
  const int warps = t_.team / width;
  const std::vector<Reg> inclusive = map(values, [&](Reg value) { return scan_warp(term, value, width); });
  std::vector<Reg> before = map(inclusive, [&](Reg value) { return without_own(term, value, width); });
  if (warps == 1) {
    Reg total = nothing;
    for (int i = 0; i < count(values); ++i) {
      before[i] = scan_step(b_, term, total, before[i]);
      total = scan_step(b_, term, total, from_thread(inclusive[i], floor_div(thread, width) * width + width - 1));
    }
    before.push_back(total);
    return before;
  }
  // The warps' totals, one to a lane, are scanned in turn.
  const int entries = count(values) * warps;
  const int totals = l_.shared(term.dtype, static_cast<std::int64_t>(entries) * t_.slots * turns(round));
  const Size base = (mod(round, turns(round)) * t_.slots + slot) * entries;
  const Size lane = mod(member, kWarp);
  const Size warp = floor_div(member, kWarp);
  for (int i = 0; i < count(values); ++i) l_.store(totals, base + warp + i * warps, {lane - (kWarp - 1)}, inclusive[i]);
  synchronize(1);
  const Reg own =
      b_.select(l_.holds({entries - 1 - lane}), l_.load(totals, base + lane, {entries - 1 - lane}, 1), nothing);
  const Reg through = scan_warp(term, own, kWarp);
  const Reg earlier = without_own(term, through, kWarp);
  for (int i = 0; i < count(values); ++i)
    before[i] = scan_step(b_, term, from_thread(earlier, warp + i * warps), before[i]);
  before.push_back(from_thread(through, kWarp - 1));
  return before;
}

}  // namespace braze
