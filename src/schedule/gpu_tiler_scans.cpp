// Tilings of scans. A team walks along its row, or if rows are too few for that, each block takes one batch of it.
#include "schedule/gpu_tiler.h"

namespace braze {
namespace {

using std::int64_t;

/// One block is sooner done with fewer packs for each of its threads, since it has no totals to clear and to wait for.
constexpr int kLeastSharedRowPacks = 16;
constexpr int kLeastSharedColumnPacks = 8;
/// A wider tensor leaves too few threads for each of its columns.
constexpr int kMostStagedColumns = 128;
/// Elements for each thread, which share the cost of passing its total on.
constexpr int kLeastStagedEach = 8;

}  // namespace

/// A block has nothing to do while it waits for the others' totals, so it holds all that half its registers can.
void Tiler::share_scan(int team, int slots, int unroll) {
  t_.team = team;
  t_.slots = slots;
  t_.unroll = unroll;
  t_.splits = ceil_div(row_packs_, team * unroll);
  t_.looks_back = t_.splits != 1;
  t_.blocks_per_core = std::max(1, device_.core_threads / 2 / t_.threads());
}

void Tiler::tile_scanned_rows(int64_t spread) {
  if (facts_.less(kept_packs_, 2 * device_.cores) &&
      facts_.less(kLeastSharedRowPacks * device_.block_threads, row_packs_)) {
    const int team = device_.block_threads / 2;
    return share_scan(team, 1, at_most(2 * in_flight_, kWarp * kWarp / team));
  }
  const bool wants_large_block = spread > device_.block_threads || packs_ > 64 * device_.block_threads;
  const int most_team = wants_large_block ? device_.most_block_threads / 2 : device_.block_threads;
  t_.team = power_above(at_most(std::max(divide_up(packs_, in_flight_), spread), most_team));
  // One warp scans the totals of all the warps' packs.
  t_.unroll = at_most(divide_up(packs_, t_.team), at_most(in_flight_, kWarp / divide_up(t_.team, kWarp)));
  t_.prefetches = true;
}

void Tiler::tile_scanned_columns(int64_t columns, int run) {
  const int threads = device_.block_threads;
  const bool are_few = columns < 2 * device_.cores * run && facts_.less(kLeastSharedColumnPacks * threads, row_packs_);
  if ((are_few || has_many_matrices()) && stage_scanned_columns(are_few)) return;
  if (are_few) {
    const int slots = std::min(2 * kLeastRunBytes / access_bytes(), std::min(threads, power_above(columns)));
    const int team = std::max(at_most(2 * threads / slots, 2 * kWarp), t_.lanes.count);
    return share_scan(team, slots, 2 * in_flight_);
  }
  t_.unroll = at_most(packs_, in_flight_);
  if (!has_wide_accesses() && packs_ >= 4 * in_flight_) {
    // Narrow accesses need a wide strip to move whole lines, and at least two threads down each column to hide latency.
    t_.team = std::clamp(power_below(busy_threads() / 2 / columns), 2,
                         std::min(power_below(packs_ / in_flight_), threads / kWarp));
    t_.slots = std::max(kWarp, threads / (columns < device_.cores * threads ? 4 : 2));
    return;
  }
  // Where a thread for each column would leave the device idle, a team shares a narrow strip.
  t_.team =
      std::min({power_below(busy_threads() / columns), power_below(packs_ / in_flight_), 2 * threads / run, 2 * kWarp});
  t_.slots =
      t_.team > 1 ? std::max(run, threads / t_.team) : std::clamp(power_above(columns / device_.cores), kWarp, threads);
  t_.prefetches = t_.team > 1 && has_wide_accesses();
}

/// A batch of a narrow matrix is one run of memory, which is copied flat unless its rows suit wide accesses.
/// So are several whole matrices, if they are short.
bool Tiler::stage_scanned_columns(bool are_few) {
  const Size& width = group_.axes.back().extent;
  const std::vector<Access> staged = dense_accesses();
  const int most_columns = are_few ? kMostStagedColumns : kLineBytes / bytes(major_[0].dtype);
  if (reduced_[0] != count(group_.axes) - 2 || staged.empty() ||
      facts_.less(std::min(most_columns, device_.block_threads / 2), width))
    return false;
  const auto columns = static_cast<int>(facts_.ceiling(width, 2));
  if (has_wide_accesses() && columns * bytes(major_[0].dtype) >= (are_few ? kLeastRunBytes : kLineBytes)) return false;
  int element_bytes = 0;
  for (const Access& access : staged) element_bytes = std::max(element_bytes, bytes(access.dtype));
  const int most_team = std::min(power_below(2 * device_.block_threads / columns), 2 * kWarp);
  const int most_each = device_.held_bytes / std::max(2, element_bytes);
  // Every batch starts aligned, and an odd count spreads a warp's threads over the banks.
  int team = most_team;
  int unroll = team >= kGranule / 2 ? most_each - 1 : most_each;
  int matrices = 1;
  const bool is_one_batch = !are_few && packs_ <= team * unroll;
  if (is_one_batch) {
    // Matrices may all start in one bank, so a warp should not meet many.
    const int spread = std::min(power_above(divide_up(kWarp / 4, columns)), power_below(packs_ / kLeastStagedEach));
    team = std::min(most_team, std::max(spread, power_above(divide_up(packs_, most_each / 4))));
    unroll = static_cast<int>(divide_up(packs_, team)) | 1;
    matrices = power_below(device_.block_threads / (team * columns));
  }
  const int64_t elements = int64_t{matrices} * columns * team * unroll;
  if (elements * element_bytes * count(staged) > device_.shared_bytes * 3 / 4) return false;
  t_.staged = staged;
  t_.staged_elements = elements;
  t_.lanes = {.padded_packs = columns};
  count_packs();
  share_scan(team, matrices * columns, unroll);
  if (is_one_batch) t_.splits = 1, t_.looks_back = false, t_.hold = Hold::registers;
  return true;
}

}  // namespace braze
