// Tilings whose lanes and neighbouring threads run along a kept axis.
#include "schedule/gpu_tiler.h"

namespace braze {
namespace {

using std::int64_t;

/// A strip of up to this many packs for each thread is done sooner by one block than by several.
constexpr int kMostStripPacks = 16;
constexpr int kLeastStreamedUnroll = 4;

}  // namespace

/// Each lane has its own states, in registers and later in shared memory.
void Tiler::narrow_until_states_fit() {
  int state_bytes = 0;
  for (const Sweep& sweep : phases_.sweeps) {
    for (const Reduction& reduction : sweep.reductions)
      state_bytes += bytes(reduction.dtype) * (reduction.kind == Reduction::Kind::plain ? 1 : 3);
  }
  while (t_.lanes.count > 1 && state_bytes * t_.lanes.count > device_.held_bytes) t_.lanes.count /= 2;
}

void Tiler::tile_columns() {
  narrow_until_states_fit();
  count_packs();
  const int64_t columns = facts_.ceiling(kept_packs_);
  const int threads = device_.block_threads;
  const int run = std::clamp(2 * kLeastRunBytes / access_bytes(), 1,
                             std::min(kWarp, power_above(columns)));  // the narrowest good strip
  t_.unroll = at_most(packs_, in_flight_);
  if (scans_) return tile_scanned_columns(columns, run);
  if (sweeps_once() ? tile_streamed_ribbons(columns) : tile_held_ribbons()) return;
  if (!sweeps_once()) {
    tile_held_columns(columns, run);
  } else if (packs_ * run <= kMostStripPacks * threads && packs_ >= 4 * in_flight_ &&
             columns < 4 * device_.cores * run) {
    t_.slots = run;
    t_.team = std::min(2 * threads / run, power_above(divide_up(packs_, in_flight_)));
    t_.unroll = at_most(divide_up(packs_, t_.team), 2 * in_flight_);
  } else {
    tile_streamed_columns(columns);
  }
}

/// Left alone, the assembler takes a light kernel's loads one after the other, or else too many registers for them.
void Tiler::limit_column_registers() {
  if (sweeps_once() && has_light_columns()) t_.blocks_per_core = device_.core_threads / 2 / t_.threads();
}

void Tiler::tile_streamed_columns(int64_t columns) {
  const int64_t useful_team = std::min(divide_up(packs_, in_flight_), divide_up(busy_threads(), columns));
  // Where blocks share a strip, the last one gathers a partial result from each: narrow strips keep that short.
  const int wanted = (only_reads() ? 2 : 4) * kLeastRunBytes / access_bytes();
  const int widest = only_reads() ? (columns < 2 * kWarp ? kWarp / 2 : kWarp) : wanted;
  const int strip = columns < device_.cores * kWarp ? std::max(kWarp / 4, std::min(wanted, widest)) : kWarp;
  // A narrow tensor is taken whole, so that a block reads one consecutive run. One block then gathers everything.
  const bool is_whole = columns < 2 * strip;
  int threads = device_.block_threads * (useful_team * kWarp > device_.block_threads ? 2 : 1);
  if (is_whole && only_reads() && !has_wide_accesses() && useful_team * columns >= busy_threads())
    threads = device_.most_block_threads;
  // Large blocks that cannot have a multiprocessor each would run in uneven waves.
  if (!is_whole && only_reads() && has_wide_accesses() && !divides_device(ceil_div(kept_packs_, strip)))
    threads = device_.block_threads;
  t_.slots = at_most(is_whole && columns <= threads ? columns : strip, threads);
  t_.team = std::min(threads / t_.slots, power_above(useful_team));
  if (columns > t_.slots) t_.slots = std::max(t_.slots, threads / t_.team);
  t_.unroll = at_most(packs_, std::max(in_flight_, kLeastStreamedUnroll));
  limit_column_registers();
}

void Tiler::tile_held_columns(int64_t columns, int run) {
  const int threads = device_.block_threads;
  // A block should hold enough to be worth its barriers, so short columns go many side by side.
  const int roomy =
      at_most(power_above(columns / device_.cores), device_.shared_bytes / 3 / (packs_ * held_pack_bytes()));
  t_.slots = std::clamp(power_below(roomy), run, threads);
  if (!fits_registers(threads / t_.slots)) {
    if (roomy < run && run * access_bytes() > kLeastRunBytes) t_.slots /= 2;
    // Two kernels that each fill the device beat a lone block on each multiprocessor, and narrow accesses in a cluster
    // or a narrow strip, unless the second would have new column values to fetch for each of many matrices.
    t_.is_feasible = fits_shared(t_.slots, has_wide_accesses() ? portable_cluster() : 1) && t_.blocks_per_core > 1 &&
                     (access_bytes() >= kGranule || t_.slots * access_bytes() > kLeastRunBytes ||
                      (kept_.size() > 1 && !has_wide_accesses()));
  }
  t_.slots = std::max(t_.slots, threads / t_.team);
}

}  // namespace braze
