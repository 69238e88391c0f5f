// The CPU's skeleton: a block is one thread that runs real loops over the reduced axes.
#include "base/integers.h"
#include "schedule/cpu_prefetch.h"
#include "schedule/cpu_transposes.h"
#include "schedule/skeletons.h"
#include "schedule/sweeps.h"
#include "schedule/walk.h"

namespace braze {
namespace {

/// A block that sums columns takes at least this many rows, to outweigh its partial sums.
constexpr int kLeastSummedRows = 16;

class CpuSkeleton {
 public:
  explicit CpuSkeleton(Lowering& l)
      : l_(l),
        b_(l.b),
        group_(l.group),
        t_(choose_cpu_tiling(l.group, l.device, l.facts)),
        phases_(t_.phases),
        kept_(group_.axes_where(false)),
        reduced_(group_.axes_where(true)),
        prefetcher_(l, t_),
        rows_(group_, kept_, t_.along_rows ? Lanes{} : Lanes{t_.lanes}) {}

  Launch build(ColumnPartials& partials) {
    const bool sums_columns = phases_.column_sums > 0;
    rows_each_ = sums_columns ? max(ceil_div(rows_.packs(), 2 * l_.device.cores), kLeastSummedRows) : t_.strip;
    tiles_ = ceil_div(rows_.packs(), rows_each_);
    // Column tiles of one part are neighbours in memory, and so are the parts of one row.
    const std::vector<Size> digits =
        unflatten(l_.block(tiles_ * parts_), along_rows_ ? Shape{tiles_, parts_} : Shape{parts_, tiles_});
    tile_ = l_.bind(l_.emit(digits[along_rows_ ? 0 : 1]), tiles_);
    part_ = l_.bind(l_.emit(digits[along_rows_ ? 1 : 0]), parts_);
    if (sums_columns) start_column_sums(partials);
    if (t_.strip > 1) run_strip();
    else each_row([&](Pack& row, const Size&) { run_row(row); });
    Launch launch = l_.finish(tiles_ * parts_, describe(t_, group_));
    launch.blocks_per_task =
        std::max<std::int64_t>(1, l_.device.task_bytes / (t_.block_bytes * (sums_columns ? kLeastSummedRows : 1)));
    return launch;
  }

 private:
  /// The block's rows, or packs of columns, each with its place among all of them.
  void each_row(const std::function<void(Pack&, const Size&)>& body) {
    const Size left = rows_each_ == 1 ? 1 : min(rows_.packs() - tile_ * rows_each_, rows_each_);
    l_.loop(left, rows_each_, [&](const Size& round) {
      const Size number = l_.bind(l_.emit(tile_ * rows_each_ + round), rows_.packs());
      Pack row = origin_of(group_);
      rows_.enter(row, number);
      body(row, number * row.lanes + lane_of(row.lanes));
    });
  }

  /// Wide columns are read a few whole rows at a time, and not down one strip after another.
  void run_strip() {
    const Sweep& sweep = phases_.sweeps[0];
    StateTable table(l_, sweep.reductions, parts_, rows_.packs() * lanes_, Memory::Use::exchanged);
    each_row([&](Pack&, const Size& column) {
      table.write(initial_states(l_, sweep.reductions, lanes_), part_, column, {}, lanes_);
    });
    nest({}, origin_of(group_), 0, [&](std::span<Pack> places, const States&) {
      each_row([&](Pack& row, const Size& column) {
        prepare_row(l_, sweep, row);
        std::vector<Pack> packs = map(places, [&](const Pack& place) {
          Pack pack = within(row);
          for (const int axis : reduced_) pack.at[axis] = place.at[axis];
          return pack;
        });
        prefetcher_.below_strip(packs);
        table.write(run_batch(l_, sweep, packs, table.read(part_, column, {}, lanes_), false), part_, column, {},
                    lanes_);
      });
      return States{};
    });
    finish_across_parts(table, [&](const auto& body) { each_row(body); });
  }

  void run_row(Pack& row) {
    std::optional<ShortRows> staging;
    if (!along_rows_ && !reduced_.empty() && group_.axes.back().reduced) prefetcher_.after_short_rows(row);
    if (!t_.staged.empty()) staging.emplace(l_, t_, row);
    for (const Sweep& sweep : phases_.sweeps) {
      if (reduced_.empty()) {
        run_batch(l_, sweep, {&row, 1}, {}, false);
        return;
      }
      prepare_row(l_, sweep, row);
      if (const std::optional<TermId> scan = find_scan(group_)) {
        carry_ = b_.variable(b_.splat(scan_identity(b_, group_.terms[*scan]), row.lanes));
      }
      States states = nest(sweep.reductions, within(row), 0,
                           [&](std::span<Pack> packs, const States& carried) { return step(sweep, packs, carried); });
      if (along_rows_)
        states = merge_each(b_, sweep.reductions, {states},
                            [&](ScalarOp op, Reg value) { return b_.fold_lanes(op, b_.splat(value, lanes_)); });
      if (parts_ != 1 && !sweep.reductions.empty()) {
        const Size column = tile_ * row.lanes + lane_of(row.lanes);
        StateTable table(l_, sweep.reductions, parts_, tiles_ * row.lanes, Memory::Use::exchanged);
        table.write(states, part_, column, {}, row.lanes);
        return finish_across_parts(table, [&](const auto& body) { body(row, column); });
      }
      finish_reductions(l_, sweep.reductions, states, row);
    }
    if (staging) staging->flush();
    store_row_results(l_, phases_, row);
  }

  using Step = std::function<States(std::span<Pack>, const States&)>;

  /// The loops over the reduced axes from `depth` on. The innermost has whole batches, single vectors and a masked
  /// rest.
  States nest(const Reductions& reductions, const Pack& outer, int depth, const Step& step) {
    const int axis = reduced_[depth];
    const bool is_cut = depth == 0 && parts_ != 1;
    const Size extent = group_.axes[axis].extent;
    const Size start = is_cut ? part_ * t_.part_length : 0;
    const Size limit = is_cut ? Size(t_.part_length) : extent;
    const Size length = is_cut ? min(extent - start, limit) : extent;
    const auto at = [&](const Size& position) {
      Pack pack = outer;
      pack.at[axis] = start + position;
      return pack;
    };
    if (depth + 1 < count(reduced_)) {
      return accumulate(l_, reductions, lanes_, length, limit, [&](const Size& i, const States& carried) {
        return merge_each(b_, reductions, {nest(reductions, at(i), depth + 1, step), carried});
      });
    }
    const int width = along_rows_ ? lanes_ : 1;
    const int batch = unroll_ * width;
    const auto run = [&](const Size& rounds, const Size& most_rounds, const Size& first, int unroll, bool is_masked) {
      if (rounds == 0) return States{};
      return accumulate(l_, reductions, lanes_, rounds, most_rounds, [&](const Size& round, const States& carried) {
        std::vector<Pack> packs = map(first_integers(unroll), [&](int i) {
          const Size position = first + (round * unroll + i) * width + lane_of(width);
          Pack pack = at(position);
          pack.lanes = lanes_;
          if (is_masked) pack.conditions.push_back(length - 1 - position);
          return pack;
        });
        return step(packs, carried);
      });
    };
    const Size batches = floor_div(length, batch);
    const Size vectors = floor_div(length, width);
    const States whole = run(batches, floor_div(limit, batch), 0, unroll_, false);
    // The hardware does not fetch ahead of masked loads, so a short row must have as few of them as can be.
    const Size singles = vectors - batches * unroll_;
    const States rest = run(singles, singles.is_constant() ? singles : unroll_, batches * batch, 1, false);
    const States tail = run(ceil_div(length, width) - vectors, 1, vectors * width, 1, true);
    return merge_each(b_, reductions, {whole, rest, tail});
  }

  States step(const Sweep& sweep, std::span<Pack> packs, const States& carried) {
    if (const std::optional<TermId> id = find_scan(group_)) {
      const Term& scan = group_.terms[*id];
      const Reg input = scan_input(l_, scan, packs[0]);
      const Reg result = scan_step(b_, scan, b_.get(carry_), along_rows_ ? scan_lanes(b_, scan, input) : input);
      b_.set(carry_, along_rows_ ? b_.lanes_of(result, lanes_ - 1, 1) : result);
      packs[0].values[*id] = result;
    }
    prefetcher_.ahead_of(sweep, packs);
    hold(sweep, packs);
    const States states = run_batch(l_, sweep, packs, carried, false);
    for (const TermId id : sweep.column_sums) {
      for (Pack& pack : packs) {
        const Reg sum = l_.load(column_sums_[id], column_place(pack), pack.conditions, lanes_);
        l_.store(column_sums_[id], column_place(pack), pack.conditions,
                 b_.apply(ScalarOp::add, {sum, l_.value(group_.terms[id].operands[0], pack)}));
      }
    }
    return states;
  }

  void hold(const Sweep& sweep, std::span<Pack> packs) {
    const auto number = &sweep - phases_.sweeps.data();
    for (const auto& [id, maker] : t_.held) {
      if (!held_.contains(id)) held_[id] = l_.shared(group_.terms[id].dtype, t_.held_elements);
      for (Pack& pack : packs) {
        const Size place = along_rows_ ? pack.at[reduced_[0]] : pack.at[reduced_[0]] * lanes_ + lane_of(lanes_);
        if (number == maker) l_.store(held_[id], place, {}, b_.splat(l_.value(id, pack), lanes_));
        if (number > maker) pack.values[id] = l_.load(held_[id], place, {}, lanes_);
      }
    }
  }

  Size column_place(const Pack& pack) const {
    return tile_ * product(group_.extents(reduced_)) + pack.place(group_.dense_position(reduced_));
  }

  void start_column_sums(ColumnPartials& partials) {
    partials.rows = tiles_;
    for (const Sweep& sweep : phases_.sweeps) {
      for (const TermId id : sweep.column_sums) {
        const DType dtype = group_.terms[id].dtype;
        std::tie(partials.buffers[id], column_sums_[id]) =
            l_.scratch(dtype, tiles_ * product(group_.extents(reduced_)), Memory::Use::exchanged);
        nest({}, origin_of(group_), 0, [&](std::span<Pack> packs, const States&) {
          for (const Pack& pack : packs)
            l_.store(column_sums_[id], column_place(pack), pack.conditions, b_.splat(b_.number(0, dtype), lanes_));
          return States{};
        });
      }
    }
  }

  template <typename EachRow>
  void finish_across_parts(StateTable& table, const EachRow& each) {
    const auto finish = [&] {
      each([&](Pack& row, const Size& column) {
        finish_reductions(l_, phases_.sweeps[0].reductions, table.gather(0, 1, parts_, column, row.lanes), row);
        store_row_results(l_, phases_, row);
      });
    };
    if (parts_ == 1) finish();
    else when_last_to_arrive(l_, tile_, tiles_, parts_, finish);
  }

  Lowering& l_;
  Builder& b_;
  const Group& group_;
  const CpuTiling t_;
  const Phases& phases_;
  const std::vector<int> kept_, reduced_;
  Prefetcher prefetcher_;
  const Walk rows_;
  const bool along_rows_ = t_.along_rows;
  const int lanes_ = t_.lanes, unroll_ = t_.unroll;
  const Size parts_ = t_.parts;
  Size rows_each_, tiles_, part_, tile_;
  Reg carry_ = kNone;
  std::map<TermId, int> column_sums_, held_;
};

}  // namespace

Launch cpu_loops(Lowering& l, ColumnPartials& partials) { return CpuSkeleton(l).build(partials); }

}  // namespace braze
