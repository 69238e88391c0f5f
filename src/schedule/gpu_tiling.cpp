#include "schedule/gpu_tiling.h"

#include <fmt/core.h>

#include "schedule/tuned.h"

namespace braze {
namespace {

using std::int64_t;

/// Neighbouring threads should cover at least this much consecutive memory.
constexpr int kLeastRunBytes = 64;
/// Up to this many elements a thread keeps every intermediate of its row, as float32.
constexpr int kMostLooseElements = 32;
/// The float32 column sums that one thread can carry beside its row.
constexpr int kMostColumnSums = 48;
/// Rows shorter than this, whose length spoils wide accesses, are copied flat through shared memory.
constexpr int kMostStagedBytes = 1024;
constexpr int kMostHeldPacks = 16;
constexpr int kLeastSplitBatches = 4;
/// Larger clusters leave multiprocessors unused, since they do not divide the chip evenly.
constexpr int kPortableCluster = 8;

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
int power_above(int64_t n) { return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(std::clamp<int64_t>(n, 1, 1 << 30)))); }
int power_below(int64_t n) { return static_cast<int>(std::bit_floor(static_cast<std::uint64_t>(std::clamp<int64_t>(n, 1, 1 << 30)))); }
/// A team is part of a warp or whole warps.
int team_of(int64_t threads) { return threads <= kWarp ? power_above(threads) : static_cast<int>(divide_up(threads, kWarp) * kWarp); }

class Tiler {
 public:
  Tiler(const Group& group, const Device& device, Facts& facts)
      : group_(group), device_(device), facts_(facts), phases_(make_phases(group, true)), scans_(group.has(Term::Kind::scan)),
        kept_(group.axes_where(false)), reduced_(group.axes_where(true)) {}

  GpuTiling choose() {
    t_.along_rows = group_.axes.back().reduced;
    t_.lanes = choose_lanes(group_, facts_, t_.along_rows && phases_.column_sums == 0);
    if (t_.along_rows) choose_staging();
    else narrow_until_states_fit();
    const Lanes none;
    kept_packs_ = Walk(group_, kept_, t_.along_rows ? none : t_.lanes).packs();
    row_packs_ = Walk(group_, reduced_, t_.along_rows ? t_.lanes : none).packs();
    in_flight_ = packs_in_flight(group_, t_.lanes.count, facts_);
    if (t_.along_rows) tile_rows();
    else tile_columns();
    t_.tiles = ceil_div(kept_packs_, t_.row_rounds * t_.slots);
    if (phases_.column_sums > 0) keep_blocks_alive();
    else if (phases_.sweeps.size() == 1 && !scans_ && t_.staged.empty()) split_over_grid();
    const bool is_short = t_.hold == Hold::registers && t_.unroll * t_.lanes.count <= tuned("LOOSE", kMostLooseElements);
    t_.holds_everything = is_short && t_.along_rows && (phases_.column_sums == 0 ? t_.team <= kWarp : t_.unroll * t_.lanes.count <= tuned("LOOSECS", 8));
    if (phases_.column_sums == 0) limit_registers();
    t_.skips_empty_packs = t_.hold == Hold::registers && t_.along_rows && t_.staged.empty() && !row_packs_.is_constant() && phases_.column_sums == 0 && tuned("SKIPS", 1);
    t_.pairs = tuned("PAIRS", !t_.holds_everything) != 0;
    if (tuned("REGS", 0) > 0) t_.blocks_per_core = std::clamp(65536 / (tuned("REGS", 0) * t_.threads()), 1, std::min(32, 2048 / t_.threads()));
    return t_;
  }

 private:
  /// Enough threads to keep memory busy.
  int64_t busy_threads() const { return static_cast<int64_t>(device_.cores) * device_.core_threads / 2; }
  int pack_bytes() const { return std::max(phases_.held_bytes, 1) * t_.lanes.count; }
  bool must_hold() const { return phases_.held_bytes > 0 || phases_.column_sums > 0; }

  /// By the size class of the whole row, so that a window's extra pack does not start a new class.
  int64_t most_row_packs() {
    if (row_packs_.is_constant() || !t_.along_rows) return facts_.ceiling(row_packs_);
    const Shape extents = group_.extents(reduced_);
    const int64_t inner = divide_up(facts_.ceiling(extents.back()), t_.lanes.count) + (t_.lanes.fit == Lanes::Fit::window ? 1 : 0);
    return facts_.ceiling(product(std::span(extents).first(extents.size() - 1))) * inner;
  }

  /// A symbolic number of rows is only "few" or "many", and only where rows are long: each class costs a kernel.
  int64_t typical_rows(int64_t packs) {
    if (kept_packs_.is_constant()) return kept_packs_.offset();
    return packs > 8LL * device_.block_threads && facts_.less(kept_packs_, device_.cores / 2) ? device_.cores / 8 : busy_threads();
  }

  void choose_staging() {
    const Size length = group_.axes.back().extent;
    if (reduced_.size() > 1 || kept_.empty() || group_.end || phases_.column_sums > 0) return;
    const int64_t longest = facts_.ceiling(length);
    const Size dense = dot(map(kept_, [&](int axis) { return group_.position(axis); }), row_major_strides(group_.extents(kept_))) * length +
                       group_.position(reduced_[0]);
    std::vector<Access> staged;
    int widest = 1;
    for (const Access& access : major_accesses(group_, facts_)) {
      const bool is_plain = access.is_store || group_.terms[access.id].guards.empty();
      if (is_plain && !varies(access.address - dense)) staged.push_back(access), widest = std::max(widest, bytes(access.dtype));
    }
    const bool is_wide = t_.lanes.fit == Lanes::Fit::along && t_.lanes.count * widest >= kGranule;
    if (staged.empty() || is_wide || longest * widest > tuned("STAGE", kMostStagedBytes) * device_.held_bytes / 128) return;
    int row_bytes = 0;
    for (const Access& access : staged) row_bytes += static_cast<int>(longest) * bytes(access.dtype);
    const int each = tuned("EACH", device_.held_bytes / 8);
    const int team = power_above(divide_up(longest, each));
    const int slots = std::max(kGranule / 2, tuned("THREADS", device_.block_threads / 2) / team);
    if (slots * team > device_.most_block_threads || row_bytes * slots > device_.shared_bytes / 3) return;
    t_.staged = std::move(staged);
    t_.lanes = {};
    t_.team = team;
    t_.slots = slots;
    t_.row_rounds = power_below(static_cast<int64_t>(tuned("TILEB", 32)) * device_.block_threads / (static_cast<int64_t>(row_bytes) * slots));
  }

  void tile_rows() {
    const int64_t packs = most_row_packs();
    if (!t_.staged.empty()) return hold_in_registers(packs);
    const bool sweeps_once = phases_.sweeps.size() == 1 && !must_hold() && !scans_;
    // Masks take registers too.
    if (t_.lanes.fit == Lanes::Fit::window && !scans_ && (!sweeps_once || packs < 4LL * device_.block_threads)) in_flight_ = std::max(1, in_flight_ / tuned("WINDIV", 2));
    const int least = std::min(power_below(packs), kLeastRunBytes / kGranule);
    // With few rows, more threads each take fewer packs.
    const int64_t spread = std::min(packs, busy_threads() / typical_rows(packs));
    // A row that is only read takes several rounds, which share the cost of combining.
    const int64_t one_round = divide_up(packs, in_flight_);
    const int64_t enough = sweeps_once ? std::min<int64_t>(one_round, std::max(kWarp, power_below(one_round / tuned("ROUNDS", 4)))) : one_round;
    const int64_t wanted = std::max({enough, spread, static_cast<int64_t>(least)});
    t_.team = team_of(std::min<int64_t>(wanted, device_.block_threads));
    if (scans_) {
      t_.team = power_above(std::min<int64_t>(wanted, tuned("TEAM", spread > device_.block_threads || packs > 64LL * device_.block_threads ? device_.most_block_threads / 2 : device_.block_threads)));
      t_.unroll = static_cast<int>(std::min<int64_t>({divide_up(packs, t_.team), in_flight_, kWarp / divide_up(t_.team, kWarp)}));
    } else if (!sweeps_once) {
      hold_row(packs, spread);
    } else {
      if (packs >= 32LL * device_.block_threads && packs * typical_rows(packs) >= 16 * busy_threads()) t_.team = 2 * device_.block_threads;
      // About one row for each multiprocessor needs no splitting, if its block is as large as can be.
      const int64_t rows = typical_rows(packs);
      const bool is_one_each = t_.team > device_.block_threads && rows <= device_.cores && rows * 10 >= device_.cores * 9LL;
      if (is_one_each) t_.team = device_.most_block_threads, in_flight_ = std::min(2 * in_flight_, 8);
      t_.team = tuned("TEAM", t_.team);
      t_.unroll = static_cast<int>(std::min<int64_t>(divide_up(packs, t_.team), in_flight_));
    }
    t_.slots = std::max(1, tuned("THREADS", t_.team <= kWarp ? device_.block_threads / 2 : device_.block_threads) / t_.team);
  }

  int most_held_packs() const {
    // A narrow pack still takes whole registers, for its data and its address.
    const int by_sums = phases_.column_sums > 0 ? tuned("SUMS", kMostColumnSums) / (phases_.column_sums * std::max(t_.lanes.count, 3)) : kMostHeldPacks;
    return std::max(1, std::min({tuned("HELD", device_.held_bytes) / pack_bytes(), by_sums, kMostHeldPacks}));
  }

  void hold_in_registers(int64_t packs) {
    t_.hold = Hold::registers;
    t_.unroll = static_cast<int>(divide_up(packs, static_cast<int64_t>(t_.team) * t_.cluster));
  }

  /// Spreads a row over up to `most_team` threads of each block, if their registers can take it.
  bool fits_registers(int64_t packs, int most_team) {
    const int64_t needed = divide_up(packs, static_cast<int64_t>(most_held_packs()) * t_.cluster);
    if (needed > most_team) return false;
    t_.team = t_.along_rows ? team_of(std::max<int64_t>(t_.team, needed)) : power_above(std::max<int64_t>(t_.team, needed));
    hold_in_registers(packs);
    if (t_.along_rows && t_.team > kWarp) t_.team = std::max(kWarp, team_of(divide_up(packs, static_cast<int64_t>(t_.unroll) * t_.cluster)));
    return true;
  }

  /// A larger row waits in shared memory, of as few blocks as still leave room for two on a multiprocessor:
  /// one loads while the other stores. `columns` threads sit side by side.
  bool fits_shared(int64_t packs, int columns, int most_cluster) {
    const int64_t row_bytes = packs * pack_bytes() * columns;
    const int64_t states = t_.along_rows ? 0 : device_.shared_bytes / 8;
    t_.cluster = std::min(power_above(divide_up(row_bytes, tuned("SHAREDB", device_.shared_bytes * 15 / 32) - states)), most_cluster);
    const bool is_alone = row_bytes / t_.cluster + states > device_.shared_bytes / 2;
    const bool is_one_of_two = row_bytes / t_.cluster + states > device_.shared_bytes / 3;
    t_.blocks_per_core = is_alone ? 1 : (is_one_of_two ? 2 : 3);
    t_.team = std::max(1, tuned("STEAM", device_.block_threads * (is_alone || (is_one_of_two && t_.along_rows) || t_.lanes.count == 1 ? 2 : 1)) / columns);
    const int usual = packs_in_flight(group_, t_.lanes.count, facts_);
    t_.unroll = tuned("SUNROLL", is_alone ? std::min(2 * usual, 32) : std::max(1, t_.team * columns > device_.block_threads ? usual / 2 : (t_.along_rows ? usual : 2 * usual)));
    t_.prefetches = !is_alone && pack_bytes() >= kGranule;
    const int64_t each = divide_up(packs, static_cast<int64_t>(t_.team) * t_.cluster);
    t_.rounds = divide_up(each, t_.unroll);
    t_.unroll = static_cast<int>(divide_up(each, t_.rounds));
    const bool fits = t_.rounds * t_.unroll * t_.team * columns * pack_bytes() + states <= device_.shared_bytes * 7LL / 8;
    t_.hold = fits && phases_.held_bytes > 0 ? Hold::shared : Hold::cache;
    return fits;
  }

  void hold_row(int64_t packs, int64_t spread) {
    const int most_team = tuned("MOSTTEAM", device_.most_block_threads / 2);
    const int portable_cluster = tuned("MOSTCLUSTER", std::min(device_.most_cluster, kPortableCluster));
    t_.team = tuned("TEAM", t_.team);
    if (phases_.column_sums > 0) {
      // The sums fill the registers, so the team takes the fewest packs that leave no thread idle.
      if (packs % kWarp == 0 && packs <= most_team / 2 && tuned("THIN", 1)) t_.team = static_cast<int>(packs);
      while (!(t_.is_feasible = fits_registers(packs, most_team)) && t_.cluster < portable_cluster && t_.lanes.count > 2) t_.cluster *= 2;
      return;
    }
    if (spread >= 4LL * device_.block_threads) {  // few long rows, for which latency is all that counts
      t_.cluster = std::min(power_below(spread / (2LL * device_.block_threads)), portable_cluster);
      if (fits_registers(packs, device_.most_block_threads)) return;
    }
    if (!fits_registers(packs, most_team)) fits_shared(packs, 1, device_.most_cluster);
  }

  /// Left alone, the assembler spends registers that would have bought another block.
  void limit_registers() {
    constexpr int kMostLightTerms = 48;
    constexpr int kWorkingRegisters = 28;
    constexpr int kRegistersPerThreadSlot = 32;
    const bool shifts_weights = t_.lanes.fit == Lanes::Fit::window && accesses(group_).size() > major_accesses(group_, facts_).size();
    const bool is_light = count(group_.terms) <= kMostLightTerms && std::ranges::count(group_.terms, DType::f64, &Term::dtype) == 0;
    if (t_.hold != Hold::registers || t_.holds_everything || !t_.along_rows || !is_light) return;
    const int registers = static_cast<int>(divide_up(kWorkingRegisters * (shifts_weights ? 3 : 2) / 2 + t_.unroll * pack_bytes() / 4, 8) * 8);
    t_.blocks_per_core = std::clamp(device_.core_threads * kRegistersPerThreadSlot / (registers * t_.threads()), 1, 16);
  }

  void narrow_until_states_fit() {
    int state_bytes = 0;
    for (const Sweep& sweep : phases_.sweeps) {
      for (const Reduction& reduction : sweep.reductions) state_bytes += bytes(reduction.dtype) * (reduction.kind == Reduction::Kind::plain ? 1 : 3);
    }
    // Each lane has its own states, in registers and later in shared memory.
    while (t_.lanes.count > 1 && state_bytes * t_.lanes.count > device_.held_bytes) t_.lanes.count /= 2;
  }

  void tile_columns() {
    const int64_t packs = most_row_packs();
    const int64_t columns = facts_.ceiling(kept_packs_);
    const int threads = tuned("THREADS", device_.block_threads);
    const int element_bytes = bytes(major_accesses(group_, facts_)[0].dtype);
    const int run = static_cast<int>(std::min<int64_t>(power_above(columns), std::min(kWarp, tuned("RUN", 2 * kLeastRunBytes) / (element_bytes * t_.lanes.count))));
    t_.unroll = static_cast<int>(std::min<int64_t>(packs, in_flight_));
    if (scans_) {
      t_.slots = std::clamp(power_above(columns / device_.cores), kWarp, threads);
    } else if (phases_.sweeps.size() > 1) {
      // A block should hold enough to be worth its barriers, so short columns go many side by side.
      const int64_t side_by_side = std::min<int64_t>(power_above(columns / device_.cores), device_.shared_bytes / tuned("SIDE", 3) / (packs * pack_bytes()));
      t_.slots = std::clamp(power_below(side_by_side), std::max(run, 1), threads);
      if (!fits_registers(packs, threads / t_.slots)) {
        if (t_.slots == run && run * t_.lanes.count * element_bytes > kLeastRunBytes) t_.slots /= 2;
        const bool is_wide = t_.lanes.count * element_bytes >= kGranule / 2;
        t_.is_feasible = fits_shared(packs, t_.slots, is_wide ? std::min(device_.most_cluster, kPortableCluster) : 1) && (is_wide || t_.blocks_per_core > 1);
      }
      t_.slots = std::max(t_.slots, threads / t_.team);
    } else if (packs * run <= static_cast<int64_t>(tuned("STRIP", 16)) * threads && packs >= 4LL * in_flight_ && columns < 4LL * device_.cores * run) {
      // A small tensor is done sooner in narrow strips than with a second trip through memory.
      t_.slots = std::max(run, 1);
      t_.team = std::min(2 * threads / t_.slots, power_above(divide_up(packs, in_flight_)));
      t_.unroll = static_cast<int>(std::min<int64_t>(divide_up(packs, t_.team), 2LL * in_flight_));
    } else {
      const int64_t useful = std::min(divide_up(packs, in_flight_), divide_up(busy_threads(), columns));
      const int block = tuned("CTHREADS", useful * kWarp > threads ? 2 * threads : threads);
      // Narrow tensors take whole rows, so that a block reads one consecutive run.
      // Where blocks share a strip, the last one gathers a partial result from each: narrow strips keep that short.
      const bool is_shared = columns < static_cast<int64_t>(device_.cores) * kWarp;
      const int widest = tuned("COLS", is_shared ? std::max(kWarp / 4, (phases_.sweeps[0].stores.empty() ? 2 : 4) * kLeastRunBytes / (element_bytes * t_.lanes.count)) : kWarp);
      t_.slots = columns < 2LL * widest && columns <= block ? static_cast<int>(columns) : widest;
      t_.slots = std::min(t_.slots, block);
      t_.team = std::min(block / t_.slots, power_above(useful));
      if (columns > t_.slots) t_.slots = std::max(t_.slots, block / t_.team);
      t_.unroll = tuned("CUNROLL", static_cast<int>(std::min<int64_t>(packs, std::max(in_flight_, 4))));
    }
  }

  /// Few rows: enough blocks to fill the device take a part each, and the last to finish combines them.
  void split_over_grid() {
    const int64_t batch = static_cast<int64_t>(t_.team) * t_.unroll;
    // A part must be worth the trip through memory.
    if (facts_.less(row_packs_, kLeastSplitBatches * batch)) return;
    const Size batches = ceil_div(row_packs_, batch);
    const bool is_wide = t_.lanes.count * bytes(major_accesses(group_, facts_)[0].dtype) >= kGranule / 2;
    Size splits = min(floor_div(busy_threads() * tuned("FILL", is_wide || t_.slots > kWarp ? 100 : 200) / 100 / t_.threads(), t_.tiles), batches);
    // A kernel that only reads needs no more than one block on nearly every multiprocessor, and fewer parts end sooner.
    const Size one_each = floor_div(device_.cores, t_.tiles);
    if (t_.tiles.is_constant() && is_wide && phases_.sweeps[0].stores.empty() && tuned("ONE", 1) && (one_each * t_.tiles).offset() * 10 >= device_.cores * 9LL) splits = min(one_each, batches);
    if (facts_.less(1, splits)) t_.splits = splits;
    if (const int cluster = tuned("CLUSTER", 1); cluster > 1) t_.splits = 1, t_.cluster = cluster;
    if (const Size each = ceil_div(row_packs_, t_.parts() * t_.team); each.is_constant() && each.offset() <= std::min(3 * t_.unroll, 12) && tuned("ONCE", 1)) t_.unroll = static_cast<int>(each.offset());
  }

  /// Long-lived blocks walk many rows, so that few partial column sums reach memory.
  void keep_blocks_alive() {
    t_.blocks_per_core = std::max(1, tuned("ALIVE", device_.core_threads / (t_.unroll == 1 ? 2 : 4)) / t_.threads());
    t_.tiles = min(t_.tiles, std::max(1, device_.cores * t_.blocks_per_core / t_.cluster));
    t_.row_rounds = ceil_div(kept_packs_, t_.tiles * t_.slots);
  }

  const Group& group_;
  const Device& device_;
  Facts& facts_;
  const Phases phases_;
  const bool scans_;
  const std::vector<int> kept_, reduced_;
  GpuTiling t_;
  Size kept_packs_, row_packs_;
  int in_flight_ = 1;
};

}  // namespace

GpuTiling choose_tiling(const Group& group, const Device& device, Facts& facts) { return Tiler(group, device, facts).choose(); }

std::string describe(const GpuTiling& tiling, const Phases& phases) {
  std::string text = fmt::format("{}, {} threads each", tiling.along_rows ? "rows" : "columns", tiling.team);
  if (tiling.cluster > 1) text += fmt::format(" in a cluster of {} blocks", tiling.cluster);
  if (tiling.splits != 1) text += " in each of several blocks";
  text += fmt::format(", {} x {} elements at a time", tiling.unroll, tiling.lanes.count);
  if (tiling.lanes.fit == Lanes::Fit::window) text += " in aligned windows";
  if (!tiling.staged.empty()) text += ", staged in shared memory";
  if (phases.held_bytes > 0) {
    text += tiling.hold == Hold::cache ? ", read again from cache" : fmt::format(", held in {}", tiling.hold == Hold::shared ? "shared memory" : "registers");
  }
  return phases.column_sums > 0 ? text + ", with column sums" : text;
}

}  // namespace braze
