// What the tilings of rows and of columns share: where held data waits, and splitting over the grid.
#include "schedule/gpu_tiler.h"

#include <fmt/format.h>

namespace braze {
namespace {

using std::int64_t;

constexpr int kMostHeldPacks = 16;
/// The registers that one thread can give to column sums, beside its row.
constexpr int kColumnSumRegisters = 48;
/// Even a pack of one element takes registers, for its data and its address.
constexpr int kLeastPackRegisters = 3;
/// A shorter row is not worth the trip through memory that splitting it costs.
constexpr int kLeastSplitBatches = 4;
/// It takes a much longer one where there are blocks for every multiprocessor already.
constexpr int kLeastBatchesIfFull = 32;
/// A part of up to this many packs for each thread is loaded all at once, and so waits for memory once.
constexpr int kMostPacksAtOnce = 12;

}  // namespace

Tiler::Tiler(const Group& group, const Device& device, Facts& facts)
    : group_(group),
      device_(device),
      facts_(facts),
      phases_(make_phases(group, true)),
      scans_(group.has(Term::Kind::scan)),
      kept_(group.axes_where(false)),
      reduced_(group.axes_where(true)),
      major_(major_accesses(group, facts)) {}

GpuTiling Tiler::choose() {
  t_.along_rows = group_.axes.back().reduced;
  t_.lanes = choose_lanes(group_, facts_, t_.along_rows && (phases_.column_sums == 0 || rows_keep_their_shift()));
  if (t_.along_rows) tile_rows();
  else tile_columns();
  t_.tiles = ceil_div(kept_packs_, t_.row_rounds * t_.slots);
  if (phases_.column_sums > 0) keep_blocks_alive();
  if (sweeps_once() && t_.staged.empty()) split_over_grid();
  return t_;
}

/// Whether rows that are a pack's worth of rows apart lie alike in the 16-byte grid. Their column sums then line up.
bool Tiler::rows_keep_their_shift() const {
  return group_.axes.size() == 2 &&
         std::ranges::all_of(major_, [](const Access& access) { return stride_of(access.address, 0).has_value(); });
}

/// The major accesses that go through memory in the order of the axes.
std::vector<Access> Tiler::dense_accesses() const {
  std::vector<Access> dense = major_;
  std::erase_if(dense, [&](const Access& access) {
    return varies(access.address - group_.dense_position()) ||
           (!access.is_store && !group_.terms[access.id].guards.empty());
  });
  return dense;
}

void Tiler::count_packs() {
  kept_packs_ = Walk(group_, kept_, t_.along_rows ? Lanes{} : t_.lanes).packs();
  row_packs_ = Walk(group_, reduced_, t_.along_rows ? t_.lanes : Lanes{}).packs();
  in_flight_ = packs_in_flight(group_, t_.lanes.count, facts_);
  if (row_packs_.is_constant() || !t_.along_rows || reduced_.size() > 1) {
    packs_ = longest(row_packs_);
    return;
  }
  // By the class of the row's length, so that a window's extra pack does not start a new class.
  packs_ = divide_up(longest(group_.axes.back().extent), t_.lanes.count) + (t_.lanes.fit == Lanes::Fit::window ? 1 : 0);
}

/// What a held row reserves and does not use is lost, so a kernel that runs for long is built for a narrow class.
int64_t Tiler::longest(const Size& length) {
  // With fewer for each busy thread, the gain does not repay more compilations.
  constexpr int64_t kLeastElementsEach = 62;
  const Size elements = product(group_.extents(first_integers(count(group_.axes))));
  const bool is_large = !length.is_constant() && !facts_.less(elements, kLeastElementsEach * busy_threads());
  return facts_.ceiling(length, is_large ? 2 : 0);
}

/// Spreads a row over up to `most_team` threads of each block, if their registers can take it.
bool Tiler::fits_registers(int most_team) {
  int most_each = std::min(device_.held_bytes / held_pack_bytes(), kMostHeldPacks);
  if (phases_.column_sums > 0) {
    most_each = std::min(most_each,
                         kColumnSumRegisters / (phases_.column_sums * std::max(t_.lanes.count, kLeastPackRegisters)));
  }
  const int64_t share = divide_up(packs_, t_.cluster);
  const int64_t needed = divide_up(share, std::max(most_each, 1));
  if (needed > most_team) return false;
  t_.hold = Hold::registers;
  t_.team = (t_.along_rows ? team_of : power_above)(std::max<int64_t>(t_.team, needed));
  t_.unroll = static_cast<int>(divide_up(share, t_.team));
  if (t_.along_rows && t_.team > kWarp) t_.team = std::max(kWarp, team_of(divide_up(share, t_.unroll)));
  return true;
}

/// A larger row waits in shared memory, of as few blocks as still leave room for two on a
/// multiprocessor: one loads while the other stores.
bool Tiler::fits_shared(int side_by_side, int most_cluster) {
  const int64_t row_bytes = packs_ * held_pack_bytes() * side_by_side;
  const int64_t for_states = t_.along_rows ? 0 : device_.shared_bytes / 8;
  const int64_t nearly_half = device_.shared_bytes * 15 / 32;
  t_.cluster = std::min(power_above(divide_up(row_bytes, nearly_half - for_states)), most_cluster);
  t_.blocks_per_core = static_cast<int>(
      std::clamp<int64_t>(device_.shared_bytes / (divide_up(row_bytes, t_.cluster) + for_states), 1, 3));

  const bool needs_registers =
      shifts_weights() || (!t_.along_rows && !kept_packs_.is_constant() && has_wide_accesses());
  if (needs_registers) t_.blocks_per_core = std::min(t_.blocks_per_core, 2);

  // Few blocks need more threads. Those share the registers, so each then has fewer packs in flight.
  const bool is_alone = t_.blocks_per_core == 1;
  const bool is_large = is_alone || (t_.blocks_per_core == 2 && t_.along_rows) || t_.lanes.count == 1;
  t_.team = std::max(1, device_.block_threads * (is_large ? 2 : 1) / side_by_side);
  int unroll = packs_in_flight(group_, t_.lanes.count, facts_);
  if (is_large && !is_alone) unroll = std::max(1, unroll / 2);
  else if ((is_alone && !shifts_weights()) || !t_.along_rows) unroll *= 2;
  t_.prefetches = !is_alone && held_pack_bytes() >= kGranule;

  const int64_t each = divide_up(packs_, t_.team * t_.cluster);
  t_.rounds = divide_up(each, unroll);
  t_.unroll = static_cast<int>(divide_up(each, t_.rounds));
  const bool fits =
      t_.rounds * t_.unroll * t_.team * side_by_side * held_pack_bytes() + for_states <= device_.shared_bytes * 7 / 8;
  t_.hold = fits && phases_.held_bytes > 0 ? Hold::shared : Hold::cache;
  return fits;
}

/// Whether equal parts of so many tiles, one to a multiprocessor, leave few of those idle.
bool Tiler::divides_device(const Size& tiles) {
  if (!tiles.is_constant()) return !facts_.less(device_.cores, tiles * 8);
  return nearly_fills_device(device_.cores / tiles.offset() * tiles.offset());
}

/// Few rows: enough blocks to fill the device take a part each, and the last to finish combines them.
void Tiler::split_over_grid() {
  const int batch = t_.team * t_.unroll;
  const bool fills_device = !facts_.less(t_.tiles, device_.cores);
  if (facts_.less(row_packs_, (fills_device ? kLeastBatchesIfFull : kLeastSplitBatches) * batch)) return;
  int64_t threads = busy_threads();
  if (!has_wide_accesses() && t_.slots <= kWarp && (t_.along_rows || !only_reads())) threads *= 2;
  // The states of wide packs of columns take so many registers that more threads would have to wait their turn.
  if (has_wide_accesses() && only_reads() && !t_.along_rows && !has_light_columns()) threads = threads * 3 / 4;
  Size splits = floor_div(threads / t_.threads(), t_.tiles);
  // A kernel that only reads needs no more than one block on each multiprocessor, and fewer parts combine sooner.
  if (has_wide_accesses() && only_reads() && (t_.tiles.is_constant() || !t_.along_rows) && divides_device(t_.tiles))
    splits = floor_div(device_.cores, t_.tiles);
  splits = min(splits, ceil_div(row_packs_, batch));
  if (facts_.less(1, splits)) t_.splits = splits;
  const Size each = ceil_div(row_packs_, t_.splits * t_.team);
  if (each.is_constant() &&
      each.offset() <= std::max(t_.unroll, std::min(3 * std::min(t_.unroll, in_flight_), kMostPacksAtOnce)))
    t_.unroll = static_cast<int>(each.offset());
}

GpuTiling choose_tiling(const Group& group, const Device& device, Facts& facts) {
  return Tiler(group, device, facts).choose();
}

std::string describe(const GpuTiling& tiling, const Phases& phases) {
  std::string text = fmt::format("{}, {} threads each", tiling.along_rows ? "rows" : "columns", tiling.team);
  if (tiling.cluster > 1) text += fmt::format(" in a cluster of {} blocks", tiling.cluster);
  if (tiling.splits != 1) text += " in each of several blocks";
  text += fmt::format(", {} x {} elements at a time", tiling.unroll, tiling.lanes.count);
  if (tiling.lanes.fit == Lanes::Fit::window) text += " in aligned windows";
  if (!tiling.staged.empty()) text += ", staged in shared memory";
  if (phases.held_bytes > 0) {
    text += tiling.hold == Hold::cache
                ? ", read again from cache"
                : fmt::format(", held in {}", tiling.hold == Hold::shared ? "shared memory" : "registers");
  }
  return phases.column_sums > 0 ? text + ", with column sums" : text;
}

}  // namespace braze
