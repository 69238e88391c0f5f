#include "schedule/gpu_scan.h"
#include "schedule/skeletons.h"
#include "schedule/staging.h"

namespace braze {
namespace {

/// How far ahead of its loads a row that is held in shared memory is asked into L2.
constexpr int kRoundsAhead = 2;

class ReductionSkeleton {
 public:
  explicit ReductionSkeleton(Lowering& l)
      : l_(l),
        b_(l.b),
        group_(l.group),
        t_(choose_tiling(l.group, l.device, l.facts)),
        phases_(make_phases(l.group, !t_.holds_everything)),
        team_(l, t_),
        staging_(l, t_, phases_, team_.thread),
        rows_(group_, group_.axes_where(false), t_.along_rows ? Lanes{} : t_.lanes),
        within_row_(group_, group_.axes_where(true), t_.along_rows ? t_.lanes : Lanes{}) {}

  Launch build(ColumnPartials& partials) {
    prefetch_weights();
    l_.await_predecessor();
    start_column_sums();
    if (t_.row_rounds != 1) team_.await_cluster();
    if (phases_.column_sums > 0) l_.loop(t_.row_rounds, [&](const Size& round) { run_ahead(round); });
    else staging_.around(staged_run(0), [&] { l_.loop(t_.row_rounds, [&](const Size& round) { run_row(round); }); });
    finish_column_sums(partials);
    return l_.finish(t_.tiles * t_.parts(), (find_scan(group_) ? "scan along " : "") + describe(t_, phases_));
  }

 private:
  /// Long-lived blocks move through memory side by side; any other has consecutive rows.
  Size row_number(const Size& round) const {
    if (phases_.column_sums == 0) return (team_.tile * t_.row_rounds + round) * t_.slots + team_.slot;
    const int shifts = t_.lanes.shifts();  // a block keeps to one, so that its lanes keep their columns
    const Size set = round * floor_div(t_.tiles, shifts) + floor_div(team_.tile, shifts);
    return (set * t_.slots + team_.slot) * shifts + mod(team_.tile, shifts);
  }

  Pack row_at(const Size& round) const {
    Pack row = origin_of(group_);
    rows_.enter(row, row_number(round));
    return row;
  }

  Staging::Run staged_run(const Size& round) const {
    const Size width = group_.axes.back().extent;
    if (!t_.along_rows) {
      const Size height = within_row_.packs();
      if (t_.looks_back) {
        const Size first = team_.part * t_.team * t_.unroll;
        return {(team_.tile * height + first) * width, width * t_.team * t_.unroll, (height - first) * width};
      }
      const Size elements = t_.slots / t_.neighbouring_slots() * height * width;
      return {team_.tile * elements, elements,
              product(group_.extents(first_integers(count(group_.axes)))) - team_.tile * elements};
    }
    const Size first = row_number(round) - team_.slot;
    return {first * width, width * t_.slots * (phases_.column_sums > 0 ? 1 : t_.row_rounds),
            (rows_.packs() - first) * width};
  }

  Size rounds() const {
    if (t_.hold == Hold::registers || t_.looks_back) return 1;
    return ceil_div(within_row_.packs(), t_.parts() * t_.team * t_.unroll);
  }

  std::vector<Pack> batch(Pack& row, const Size& round) const {
    const bool scans_columns = !t_.along_rows && find_scan(group_);
    return map(first_integers(t_.unroll), [&](int i) {
      Pack pack = within(row);
      // Down a scanned column, a thread's packs follow each other, so that it can scan them by itself.
      const Size place = scans_columns ? team_.member * t_.unroll + i : i * t_.team + team_.member;
      within_row_.enter(pack, (round * t_.parts() + team_.part) * t_.unroll * t_.team + place);
      return pack;
    });
  }

  /// One round of a long-lived block, which asks for the next round's rows first.
  void run_ahead(const Size& round) {
    Pack next = row_at(round + 1);
    if (t_.staged.empty()) prefetch(batch(next, 0));
    else staging_.prefetch(staged_run(round + 1));
    staging_.around(staged_run(round), [&] { run_row(round); });
    if (!t_.staged.empty()) b_.add({Code::barrier});
  }

  void run_row(const Size& round) {
    Pack row = row_at(round);
    for (const Sweep& sweep : phases_.sweeps) {
      prepare_row(l_, sweep, row);
      if (const std::optional<TermId> scan = find_scan(group_)) return run_scan(*scan, sweep, row);
      const States states = team_.combine(sweep.reductions, run_rounds(sweep, row), round);
      if (t_.splits != 1) return finish_across_grid(sweep, states, row);
      finish_reductions(l_, sweep.reductions, states, row);
    }
    let_leader_store(row, {-team_.member, -team_.part});
  }

  /// Narrow packs, and columns that track positions, cannot afford a test each, so their whole rounds get a loop of
  /// their own.
  States run_rounds(const Sweep& sweep, Pack& row) {
    const auto run = [&](const Size& first, const Size& how_many, const Size& limit, bool is_whole) {
      if (how_many == 0) return States{};
      return accumulate(l_, sweep.reductions, row.lanes, how_many, limit,
                        [&](const Size& round, const States& carried) {
                          // From the end, which its writer has left in the cache, to the start, which its next reader
                          // wants first.
                          const Size next = t_.splits == 1 ? round : l_.bind(l_.emit(how_many - 1 - round), limit);
                          return run_round(sweep, row, first + next, carried, is_whole);
                        });
    };
    const bool cannot_test =
        t_.lanes.count == 1 ||
        (!t_.along_rows && std::ranges::count(sweep.reductions, Reduction::Kind::position, &Reduction::kind) > 0);
    if (t_.hold == Hold::registers || !cannot_test) return run(0, rounds(), rounds(), false);
    const Size whole = floor_div(within_row_.packs(), t_.parts() * t_.team * t_.unroll);
    const States most = run(0, whole, whole, true);
    const Size rest = rounds() - whole;
    return merge_each(b_, sweep.reductions, {most, run(whole, rest, rest.is_constant() ? rest : 2, false)});
  }

  States run_round(const Sweep& sweep, Pack& row, const Size& round, const States& carried, bool is_whole) {
    std::vector<Pack> packs = t_.holds_everything && !held_.empty() ? held_ : batch(row, round);
    for (Pack& pack : packs) {
      if (is_whole) pack.conditions = row.conditions;
    }
    const bool recalls = t_.hold != Hold::cache && !t_.holds_everything;
    for (const Sweep* earlier = phases_.sweeps.data(); recalls && earlier != &sweep; ++earlier) {
      for (const TermId id : earlier->keeps) {
        for (int i = 0; i < t_.unroll; ++i) packs[i].values[id] = recall(id, round, i);
      }
    }
    load_batch(l_, sweep, packs, t_.along_rows && t_.hold == Hold::shared);
    if (t_.prefetches && !sweep.keeps.empty()) prefetch(batch(row, round + kRoundsAhead));
    if (t_.skips_empty_packs && &sweep == &phases_.sweeps.back() && sweep.reductions.empty()) {
      for (Pack& pack : packs)
        l_.when(l_.in_any_lane(pack.conditions, pack.lanes), [&] { run_batch(l_, sweep, {&pack, 1}, {}, false); });
      return {};
    }
    const States states = run_batch(l_, sweep, packs, carried, t_.along_rows);
    for (int i = 0; i < t_.unroll; ++i) {
      for (const TermId id : recalls ? sweep.keeps : std::vector<TermId>{})
        remember(id, round, i, l_.value(id, packs[i]));
    }
    if (!sweep.column_sums.empty()) l_.when(row.conditions, [&] { add_to_column_sums(sweep, packs); });
    if (t_.holds_everything) held_ = packs;
    return states;
  }

  /// Each thread has its own places in shared memory, so holding data there needs no barrier.
  Size shared_place(const Size& round, int i) const {
    return ((round * t_.unroll + i) * t_.threads() + team_.thread) * t_.lanes.count + lane_of(t_.lanes.count);
  }

  void remember(TermId id, const Size& round, int i, Reg value) {
    if (t_.hold == Hold::registers) {
      kept_registers_[{id, i}] = value;
      return;
    }
    if (!kept_memories_.contains(id))
      kept_memories_[id] = l_.shared(b_.type(value).dtype, t_.rounds * t_.unroll * t_.threads() * t_.lanes.count);
    l_.store(kept_memories_[id], shared_place(round, i), {}, b_.splat(value, t_.lanes.count));
  }

  Reg recall(TermId id, const Size& round, int i) {
    if (t_.hold == Hold::shared) return l_.load(kept_memories_.at(id), shared_place(round, i), {}, t_.lanes.count);
    // Unpacking again is cheaper than keeping float32 copies alive.
    const Reg value = kept_registers_.at({id, i});
    return b_.add({Code::opaque, b_.type(value), {value}});
  }

  void let_leader_store(Pack& row, const std::vector<Size>& is_leader) {
    if (!phases_.row_stores.empty()) l_.when(is_leader, [&] { store_row_results(l_, phases_, row); });
  }

  /// The parts are combined in a fixed order, whichever block gets to do it.
  void finish_across_grid(const Sweep& sweep, const States& states, Pack& row) {
    const Size column = (team_.tile * t_.slots + team_.slot) * row.lanes + lane_of(row.lanes);
    StateTable table(l_, sweep.reductions, t_.splits, t_.tiles * t_.slots * row.lanes, Memory::Use::exchanged);
    table.write(states, team_.part, column, {-team_.member}, row.lanes);
    when_last_to_arrive(l_, team_.tile, t_.tiles, t_.splits, [&] {
      const States gathered = table.gather(team_.member, t_.team, t_.splits, column, row.lanes);
      finish_reductions(l_, sweep.reductions, team_.combine(sweep.reductions, gathered, 0), row);
      let_leader_store(row, {-team_.member});
    });
  }

  void run_scan(TermId id, const Sweep& sweep, Pack& row) {
    TeamScan scan(l_, team_, t_, id, row.lanes);
    l_.loop(rounds(), [&](const Size& round) {
      std::vector<Pack> packs = batch(row, round);
      load_batch(l_, sweep, packs);
      if (t_.prefetches && rounds() != 1) prefetch(batch(row, round + 1));
      scan.run(sweep, packs, round);
    });
  }

  /// Asks L2 for a later batch, which hides the latency that a barrier would expose, and takes no registers.
  void prefetch(const std::vector<Pack>& packs) {
    for (const Access& access : major_accesses(group_, l_.facts)) {
      if (access.is_store || !is_plain(group_.terms[access.id])) continue;
      for (const Pack& pack : packs)
        l_.prefetch(l_.memory_of(access.buffer), pack.place(access.address), pack.conditions);
    }
  }

  /// A matrix that meets the vector of an earlier kernel need not wait for it to come from memory.
  void prefetch_weights() {
    const auto is_ready = [&](const Access& access) { return access.is_store || l_.is_input(access.buffer); };
    const std::vector<Access> major = major_accesses(group_, l_.facts);
    if (!l_.device.overlaps_launches || t_.row_rounds != 1 || !std::ranges::all_of(major, is_ready) ||
        std::ranges::any_of(major, &Access::is_store) || std::ranges::all_of(accesses(group_), is_ready) ||
        footprint(group_, major[0], l_.facts) * count(major) > static_cast<double>(l_.device.cache_bytes)) {
      return;
    }
    Pack row = row_at(0);
    l_.loop(rounds(), [&](const Size& round) { prefetch(batch(row, round)); });
  }

  void start_column_sums() {
    for (const Sweep& sweep : phases_.sweeps) {
      for (const TermId id : sweep.column_sums) {
        for (int i = 0; i < t_.unroll; ++i)
          column_sums_[{id, i}] = b_.variable(b_.splat(b_.number(0, group_.terms[id].dtype), t_.lanes.count));
      }
    }
  }

  void add_to_column_sums(const Sweep& sweep, std::vector<Pack>& packs) {
    for (const TermId id : sweep.column_sums) {
      for (int i = 0; i < t_.unroll; ++i) {
        const Reg sum = column_sums_.at({id, i});
        b_.set(sum, b_.apply(ScalarOp::add, {b_.get(sum), l_.value(group_.terms[id].operands[0], packs[i])}));
      }
    }
  }

  void finish_column_sums(ColumnPartials& partials) {
    if (column_sums_.empty()) return;
    Reductions reductions;
    States sums;
    for (const auto& [key, variable] : column_sums_) {
      reductions.push_back({Reduction::Kind::plain, ReduceOp::sum, group_.terms[key.first].dtype, {}, {}});
      sums.push_back({b_.get(variable)});
    }
    sums = team_.combine_slots(reductions, sums);
    Pack anywhere = origin_of(group_);
    anywhere.at[0] = mod(team_.tile, t_.lanes.shifts());  // a row whose window is that of all the block's rows
    const std::vector<Pack> packs = batch(anywhere, 0);
    const std::vector<int> reduced = group_.axes_where(true);
    const Shape extents = group_.extents(reduced);
    partials.rows = t_.tiles;
    int memory = 0;
    auto sum = sums.begin();
    for (const auto& [id, i] : std::views::keys(column_sums_)) {
      if (i == 0)
        std::tie(partials.buffers[id], memory) =
            l_.scratch(group_.terms[id].dtype, t_.tiles * product(extents), Memory::Use::written);
      const Pack& pack = packs[i];
      std::vector<Size> conditions = pack.conditions;
      conditions.push_back(-team_.slot);
      const Size column = pack.place(group_.dense_position(reduced));
      l_.store(memory, team_.tile * product(extents) + column, conditions, (*sum++)[0]);
    }
  }

  Lowering& l_;
  Builder& b_;
  const Group& group_;
  const GpuTiling t_;
  const Phases phases_;
  Team team_;
  Staging staging_;
  const Walk rows_, within_row_;
  std::vector<Pack> held_;
  std::map<std::pair<TermId, int>, Reg> kept_registers_, column_sums_;
  std::map<TermId, int> kept_memories_;
};

}  // namespace

Launch gpu_reduction(Lowering& l, ColumnPartials& partials) { return ReductionSkeleton(l).build(partials); }

}  // namespace braze
