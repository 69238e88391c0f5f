// Tilings whose lanes and neighbouring threads run along the reduced axis.
#include "schedule/gpu_tiler.h"
#include "schedule/skeletons.h"

namespace braze {
namespace {

using std::int64_t;

/// Up to this many elements a thread keeps every intermediate of its row; fewer if it also has column sums.
constexpr int kMostLooseElements = 32;
constexpr int kMostLooseElementsWithSums = 8;
/// A row that is only read takes about this many rounds, which share the cost of combining.
constexpr int kStreamedRounds = 4;
/// A row with so many packs for each thread of a block, in a tensor with so many for each busy thread, repays a larger
/// block.
constexpr int kLongRowPacksEach = 32;
constexpr int kLargePacksEach = 16;
/// What a staged block should move for each thread of an ordinary block.
constexpr int kStagedBytesEach = 32;
constexpr int kLeastCrossedUnroll = 4;

}  // namespace

/// A symbolic number of rows is only "few" or "many", and only where rows are long: each class costs a kernel.
int64_t Tiler::typical_rows() {
  if (kept_packs_.is_constant()) return kept_packs_.offset();
  const bool are_few = packs_ > 8 * device_.block_threads && facts_.less(kept_packs_, device_.cores / 2);
  return are_few ? device_.cores / 8 : busy_threads();
}

/// Short rows whose length spoils wide accesses are copied flat through shared memory.
void Tiler::choose_staging() {
  if (reduced_.size() > 1 || kept_.empty()) return;
  const bool has_sums = phases_.column_sums > 0;
  const int64_t longest = this->longest(group_.axes.back().extent);
  // Column sums leave few registers for a copy, so any lanes that are wide and mostly busy do better.
  const int64_t lanes_in_row = team_of(divide_up(longest, t_.lanes.count) + 1) * t_.lanes.count;
  if (has_sums && has_wide_accesses() && (t_.lanes.fit == Lanes::Fit::along || 5 * longest >= 4 * lanes_in_row)) return;
  std::vector<Access> staged = dense_accesses();
  int widest = 0;
  int64_t row_bytes = 0;
  for (const Access& access : staged) {
    widest = std::max(widest, bytes(access.dtype));
    row_bytes += longest * bytes(access.dtype);
  }
  const bool is_wide_already = t_.lanes.fit == Lanes::Fit::along && t_.lanes.count * widest >= kGranule;
  const int elements_each = device_.held_bytes / (has_sums && longest <= kWarp / 2 ? 16 : 8);
  if (staged.empty() || is_wide_already || longest * widest > 2 * kWarp * elements_each) return;
  // A symbolic length may be a power of two, whose rows all start in one bank. Wider teams meet fewer of them at once.
  const bool may_conflict = !group_.axes.back().extent.is_constant() && longest <= 8 * elements_each;
  const int team = power_above(divide_up(longest, may_conflict ? elements_each / 2 : elements_each));
  const int least_slots = kGranule / 2;  // so that every tile starts aligned
  const int slots = std::max(least_slots, device_.block_threads / (has_sums ? 1 : 2) / team);
  if (slots * team > device_.most_block_threads || row_bytes * slots > device_.shared_bytes / 3) return;
  t_.staged = std::move(staged);
  t_.lanes = {};
  t_.hold = Hold::registers;
  t_.team = team;
  t_.slots = slots;
  t_.unroll = static_cast<int>(divide_up(longest, team));
  const int rounds = has_sums ? 1 : power_below(kStagedBytesEach * device_.block_threads / (row_bytes * slots));
  t_.row_rounds = rounds;
  t_.staged_elements = longest * slots * rounds;
}

/// Where another large load runs across the rows, a warp takes short pieces of many rows, and so few lines of either.
bool Tiler::tile_crossed_rows() {
  const auto crosses = [&](const Access& access) { return transposed_axis(group_, access, facts_) == kept_.back(); };
  if (kept_.empty() || !sweeps_once() || std::ranges::none_of(major_, crosses)) return false;
  if (t_.lanes.fit == Lanes::Fit::window) t_.lanes = {};
  count_packs();
  t_.team = power_below(at_most(packs_ / 2, kCrossedTeam));
  t_.slots = device_.block_threads / t_.team;
  t_.unroll = at_most(divide_up(packs_, t_.team), std::max(in_flight_, kLeastCrossedUnroll));
  return true;
}

void Tiler::tile_rows() {
  if (tile_crossed_rows()) return;
  choose_staging();
  count_packs();
  if (t_.staged.empty()) {
    // The masks of a window take registers too. But with nothing to store, more packs share the cost of combining.
    const bool only_combines =
        phases_.sweeps.size() > 1 && phases_.column_sums == 0 &&
        std::ranges::all_of(phases_.sweeps, [](const Sweep& sweep) { return sweep.stores.empty(); });
    const bool is_long_stream = sweeps_once() && packs_ >= 4 * device_.block_threads;
    if (t_.lanes.fit == Lanes::Fit::window && !scans_ && !is_long_stream)
      in_flight_ = only_combines ? 2 * in_flight_ : std::max(1, in_flight_ / 2);
    // With few rows, more threads each take fewer packs.
    const int64_t spread = std::max<int64_t>(std::min(packs_, busy_threads() / typical_rows()),
                                             std::min(power_below(packs_), kLeastRunBytes / kGranule));
    if (scans_) tile_scanned_rows(spread);
    else if (sweeps_once()) tile_streamed_rows(spread);
    else tile_held_rows(spread);
    t_.slots = t_.splits != 1 ? 1 : std::max(1, device_.block_threads / (t_.team <= kWarp ? 2 : 1) / t_.team);
  }
  if (t_.hold != Hold::registers) return;
  const int elements = t_.unroll * t_.lanes.count;
  t_.holds_everything = phases_.column_sums > 0 ? elements <= kMostLooseElementsWithSums
                                                : t_.team <= kWarp && elements <= kMostLooseElements;
  if (phases_.column_sums > 0) return;
  t_.skips_empty_packs = t_.staged.empty() && !row_packs_.is_constant();
  if (!t_.holds_everything) limit_registers();
}

void Tiler::tile_streamed_rows(int64_t spread) {
  const int64_t one_round = divide_up(packs_, in_flight_);
  const int enough = at_most(one_round, std::max(kWarp, power_below(one_round / kStreamedRounds)));
  t_.team = team_of(at_most(std::max<int64_t>(enough, spread), device_.block_threads));
  const bool is_large = packs_ >= kLongRowPacksEach * device_.block_threads &&
                        packs_ * typical_rows() >= kLargePacksEach * busy_threads();
  if (is_large) t_.team = 2 * device_.block_threads;
  if (is_large && nearly_fills_device(typical_rows())) {  // the largest block then saves splitting the rows
    t_.team = device_.most_block_threads;
    in_flight_ = std::min(2 * in_flight_, 8);
  }
  t_.unroll = at_most(divide_up(packs_, t_.team), in_flight_);
  if (row_packs_.is_constant() && t_.team > spread) spare_idle_threads();
}

/// A row just longer than a whole number of batches leaves most of its last one idle. A nearby batch may fit better.
void Tiler::spare_idle_threads() {
  const auto padded = [&](int team, int unroll) { return divide_up(packs_, team * unroll) * team * unroll; };
  const int usual_team = t_.team;
  const int usual_unroll = t_.unroll;
  for (const int team : {usual_team, usual_team > kWarp / 2 ? team_of(usual_team / 2) : usual_team}) {
    for (const int unroll : {usual_unroll, usual_unroll + 1, std::max(2, usual_unroll - 1)}) {
      if (8 * padded(team, unroll) < 7 * padded(t_.team, t_.unroll)) t_.team = team, t_.unroll = unroll;
    }
  }
}

void Tiler::tile_held_rows(int64_t spread) {
  const int most_team = device_.most_block_threads / 2;
  t_.team = team_of(at_most(std::max(divide_up(packs_, in_flight_), spread), device_.block_threads));
  if (phases_.column_sums > 0) {
    // The sums fill the registers, so one pack each is best where that leaves no thread idle.
    if (packs_ % kWarp == 0 && packs_ <= most_team / 2) t_.team = static_cast<int>(packs_);
    while (!fits_registers(most_team) && t_.cluster < portable_cluster() && t_.lanes.count > 2) t_.cluster *= 2;
    t_.is_feasible = t_.hold == Hold::registers;
    return;
  }
  if (spread >= 4 * device_.block_threads) {  // few long rows, for which latency is all that counts
    t_.cluster = std::min(power_below(spread / (2 * device_.block_threads)), portable_cluster());
    if (fits_registers(device_.most_block_threads)) return;
  }
  if (!fits_registers(most_team)) fits_shared(1, device_.most_cluster);
}

/// Long-lived blocks walk many rows, so that few partial column sums reach memory.
void Tiler::keep_blocks_alive() {
  const bool is_window = t_.lanes.fit == Lanes::Fit::window;
  // A window's masks take as many registers again.
  const int elements = t_.unroll * t_.lanes.count * (is_window ? 2 : 1);
  const bool has_few = elements <= kMostLooseElementsWithSums && (t_.unroll == 1 || !t_.staged.empty());
  t_.blocks_per_core = std::max(1, device_.core_threads / (has_few ? 2 : 4) / t_.threads());
  const int shifts = t_.lanes.shifts();
  const int resident = device_.cores * t_.blocks_per_core / t_.cluster;
  t_.tiles = shifts * min(ceil_div(t_.tiles, shifts), std::max(1, resident / shifts));
  t_.row_rounds = ceil_div(kept_packs_, t_.tiles * t_.slots);
}

/// Left alone, the assembler spends registers that would have bought another block.
void Tiler::limit_registers() {
  constexpr int kWorkingRegisters = 28;
  constexpr int kShiftingRegisters = 14;
  constexpr int kRegistersAtFullOccupancy = 32;
  constexpr int kMostBlocks = 16;
  if (!is_light()) return;
  const int needed =
      kWorkingRegisters + (shifts_weights() ? kShiftingRegisters : 0) + t_.unroll * held_pack_bytes() / 4;
  const auto allocated = static_cast<int>(divide_up(needed, 8) * 8);
  t_.blocks_per_core =
      std::clamp(device_.core_threads * kRegistersAtFullOccupancy / (allocated * t_.threads()), 1, kMostBlocks);
}

}  // namespace braze
