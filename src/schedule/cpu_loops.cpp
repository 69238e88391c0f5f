// The CPU's skeleton: a block is one thread that runs real loops over the reduced axes.
#include <fmt/format.h>

#include "base/integers.h"
#include "schedule/skeletons.h"
#include "schedule/sweeps.h"
#include "schedule/walk.h"

namespace braze {
namespace {

/// Vectors in one step of a loop, so that their dependency chains overlap.
constexpr int kVectorsAtOnce = 4;
/// Terms that one step may have once it is unrolled. A longer body has enough independent work.
constexpr int kMostUnrolledTerms = 96;

int native_lanes(const Group& group, const Device& device) {
  return device.vector_bytes / (std::ranges::count(group.terms, DType::f64, &Term::dtype) > 0 ? 8 : 4);
}

class CpuSkeleton {
 public:
  explicit CpuSkeleton(Lowering& l)
      : l_(l),
        b_(l.b),
        group_(l.group),
        phases_(make_phases(l.group, false)),
        kept_(group_.axes_where(false)),
        reduced_(group_.axes_where(true)) {
    choose_lanes();
    choose_parts();
  }

  Launch build(ColumnPartials& partials) {
    const Walk rows(group_, kept_,
                    along_rows_ ? Lanes{} : Lanes{lanes_, reduced_.empty() ? Lanes::Fit::flat : Lanes::Fit::along});
    const bool sums_columns = phases_.column_sums > 0;
    const Size rows_each = sums_columns ? max(ceil_div(rows.packs(), 2 * l_.device.cores), kLeastSummedRows) : 1;
    tiles_ = ceil_div(rows.packs(), rows_each);
    // Column tiles of one part are neighbours in memory, and so are the parts of one row.
    const std::vector<Size> digits = along_rows_ ? unflatten(l_.block(tiles_ * parts_), Shape{tiles_, parts_})
                                                 : unflatten(l_.block(tiles_ * parts_), Shape{parts_, tiles_});
    tile_ = l_.bind(l_.emit(digits[along_rows_ ? 0 : 1]), tiles_);
    part_ = l_.bind(l_.emit(digits[along_rows_ ? 1 : 0]), parts_);
    if (sums_columns) start_column_sums(partials);
    l_.loop(sums_columns ? min(rows.packs() - tile_ * rows_each, rows_each) : 1, rows_each, [&](const Size& round) {
      Pack row = origin_of(group_);
      rows.enter(row, sums_columns ? l_.bind(l_.emit(tile_ * rows_each + round), rows.packs()) : tile_);
      run_row(row);
    });
    const bool is_pointwise = !group_.has(Term::Kind::reduce) && !group_.has(Term::Kind::scan);
    Launch launch =
        l_.finish(tiles_ * parts_, fmt::format("{}, {} x {} elements at a time{}",
                                               is_pointwise ? "pointwise" : (along_rows_ ? "rows" : "columns"), unroll_,
                                               lanes_, sums_columns ? ", with column sums" : ""));
    launch.blocks_per_task = sums_columns ? 1 : std::max<std::int64_t>(1, l_.device.task_bytes / block_bytes_);
    return launch;
  }

 private:
  static constexpr int kLeastSummedRows = 16;
  static constexpr int kMostStrips = 8;

  std::int64_t most(const std::vector<int>& axes) { return l_.facts.ceiling(product(group_.extents(axes))); }

  void choose_lanes() {
    const int native = native_lanes(group_, l_.device);
    unroll_ = std::clamp(power_below(kMostUnrolledTerms / count(group_.terms)), 1, kVectorsAtOnce);
    along_rows_ = !group_.axes.empty() && group_.axes.back().reduced;
    // Rows that would leave most lanes idle are taken several at a time instead.
    if (along_rows_ && !kept_.empty() && phases_.column_sums == 0 && most({reduced_.back()}) <= native / 4)
      along_rows_ = false;
    const std::int64_t extent =
        along_rows_ ? most({reduced_.back()}) : most(reduced_.empty() ? kept_ : std::vector{kept_.back()});
    const bool is_consecutive = !along_rows_ && (reduced_.empty() || !group_.axes.back().reduced);
    lanes_ = std::min(power_above(extent), native * (is_consecutive && !reduced_.empty() ? unroll_ : 1));
    // A strip should take whole rows, if they are not much wider, so that memory is read in one run.
    if (is_consecutive && !reduced_.empty() && extent <= 2 * lanes_) lanes_ = power_above(extent);
    if (find_scan(group_)) unroll_ = 1;
    else if (!along_rows_) unroll_ = std::min(unroll_, 2);
  }

  /// Cuts the outermost reduced axis into parts of about one task. The cut depends on sizes alone.
  void choose_parts() {
    int point_bytes = 0;
    for (const Access& access : major_accesses(group_, l_.facts)) point_bytes += bytes(access.dtype);
    const std::int64_t row_bytes = point_bytes * (along_rows_ ? 1LL : lanes_);
    block_bytes_ = row_bytes * most(reduced_);
    if (reduced_.empty() || phases_.sweeps.size() > 1 || phases_.column_sums > 0 || find_scan(group_)) return;
    const bool has_enough_rows = along_rows_ && !phases_.sweeps[0].reductions.empty() &&
                                 !l_.facts.less(product(group_.extents(kept_)), 2 * l_.device.cores);
    if (has_enough_rows) return;
    const std::int64_t step =
        reduced_.size() == 1 ? static_cast<std::int64_t>(unroll_) * (along_rows_ ? lanes_ : 1) : 1;
    const std::int64_t slice_bytes = row_bytes * most({reduced_.begin() + 1, reduced_.end()});
    // A column tile is a narrow strip, whose pages and cache lines are best shared with the next tile soon.
    const std::int64_t strips =
        along_rows_ ? 1 : std::min<std::int64_t>(divide_up(most({kept_.back()}), lanes_), kMostStrips);
    const std::int64_t part_bytes = l_.device.task_bytes / strips;
    const std::int64_t length = std::max<std::int64_t>(1, part_bytes / slice_bytes / step) * step;
    const Size extent = group_.axes[reduced_[0]].extent;
    if (!l_.facts.less(2 * length, extent)) return;
    part_length_ = length;
    parts_ = ceil_div(extent, length);
    block_bytes_ = length * slice_bytes;
  }

  void run_row(Pack& row) {
    for (const Sweep& sweep : phases_.sweeps) {
      if (reduced_.empty()) {
        run_batch(l_, sweep, {&row, 1}, {}, false);
        return;
      }
      prepare_row(l_, sweep, row);
      if (const std::optional<TermId> scan = find_scan(group_)) {
        const Term& term = group_.terms[*scan];
        carry_ = b_.variable(
            b_.splat(b_.constant(identity(static_cast<ReduceOp>(term.function), term.dtype), term.dtype), row.lanes));
      }
      States states = nest(sweep.reductions, within(row), 0,
                           [&](std::span<Pack> packs, const States& carried) { return step(sweep, packs, carried); });
      if (along_rows_)
        states = merge_each(b_, sweep.reductions, {states},
                            [&](ScalarOp op, Reg value) { return b_.fold_lanes(op, b_.splat(value, lanes_)); });
      if (parts_ != 1 && !sweep.reductions.empty()) return finish_across_parts(sweep.reductions, states, row);
      finish_reductions(l_, sweep.reductions, states, row);
    }
    store_row_results(l_, phases_, row);
  }

  using Step = std::function<States(std::span<Pack>, const States&)>;

  /// The loops over the reduced axes from `depth` on. The innermost has whole batches, and then a masked rest.
  States nest(const Reductions& reductions, const Pack& outer, int depth, const Step& step) {
    const int axis = reduced_[depth];
    const bool is_cut = depth == 0 && parts_ != 1;
    const Size extent = group_.axes[axis].extent;
    const Size start = is_cut ? part_ * part_length_ : 0;
    const Size limit = is_cut ? Size(part_length_) : extent;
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
    const Size done = floor_div(length, batch) * batch;
    const States whole = run(floor_div(length, batch), floor_div(limit, batch), 0, unroll_, false);
    const Size rest = ceil_div(length - done, width);
    const States tail = run(rest, rest.is_constant() ? rest : unroll_, done, 1, width > 1);
    return merge_each(b_, reductions, {whole, tail});
  }

  States step(const Sweep& sweep, std::span<Pack> packs, const States& carried) {
    if (const std::optional<TermId> id = find_scan(group_)) {
      const Term& scan = group_.terms[*id];
      const Reg input = scan_input(l_, scan, packs[0]);
      const Reg result = b_.apply(combiner(static_cast<ReduceOp>(scan.function)),
                                  {b_.get(carry_), along_rows_ ? scan_lanes(b_, scan, input) : input});
      b_.set(carry_, along_rows_ ? b_.lanes_of(result, lanes_ - 1, 1) : result);
      packs[0].values[*id] = result;
    }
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

  Size column_place(const Pack& pack) const {
    const Shape extents = group_.extents(reduced_);
    return tile_ * product(extents) +
           dot(map(reduced_, [&](int axis) { return pack.at[axis]; }), row_major_strides(extents));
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

  void finish_across_parts(const Reductions& reductions, const States& states, Pack& row) {
    const Size column = tile_ * row.lanes + lane_of(row.lanes);
    StateTable table(l_, reductions, parts_, tiles_ * row.lanes, Memory::Use::exchanged);
    table.write(states, part_, column, {}, row.lanes);
    when_last_to_arrive(l_, tile_, tiles_, parts_, [&] {
      finish_reductions(l_, reductions, table.gather(0, 1, parts_, column, {}, row.lanes), row);
      store_row_results(l_, phases_, row);
    });
  }

  Lowering& l_;
  Builder& b_;
  const Group& group_;
  const Phases phases_;
  const std::vector<int> kept_, reduced_;
  bool along_rows_ = false;
  int lanes_ = 1, unroll_ = 1;
  std::int64_t part_length_ = 0, block_bytes_ = 1;
  Size parts_ = 1, tiles_ = 1, part_, tile_;
  Reg carry_ = kNone;
  std::map<TermId, int> column_sums_;
};

}  // namespace

Group sweep_last_axis(const Group& group, const Device& device, Facts& facts) {
  Group swept = group;
  if (group.axes.empty() || !group.axes_where(true).empty()) return swept;
  // A very short last axis stays, and the lanes run flat through all the axes.
  swept.axes.back().reduced =
      group.axes.size() == 1 || facts.ceiling(group.axes.back().extent) > native_lanes(group, device) / 4;
  return swept;
}

Launch cpu_loops(Lowering& l, ColumnPartials& partials) { return CpuSkeleton(l).build(partials); }

}  // namespace braze
