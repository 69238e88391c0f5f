#include "schedule/cpu_tiling.h"

#include <fmt/format.h>

#include "base/integers.h"
#include "fuse/axes.h"
#include "schedule/skeletons.h"
#include "schedule/sweeps.h"

namespace braze {
namespace {

using std::int64_t;

/// Vectors in one step of a loop, so that their dependency chains overlap.
constexpr int kVectorsAtOnce = 4;
/// Terms that one step may have once it is unrolled. A longer body has enough independent work.
constexpr int kMostTermsInStep = 96;
/// Up to this many vectors, a row is too short to pay for folding its lanes.
constexpr int kShortRowVectors = 2;
/// A wide strip's rows are runs that the hardware prefetches, while its states still fit the first cache.
constexpr int kStripColumns = 2048;
constexpr int kStripRowsAtOnce = 8;
/// The rows of a strip that one block takes: enough to outweigh its states, and few enough to sum accurately.
constexpr int64_t kLeastStripRows = 64;
constexpr int64_t kMostStripRows = 512;

/// Instructions from which a term is sooner read from the stack than computed again.
constexpr int kLeastHeldCost = 4;
constexpr int64_t kMostHeldBytes = 256 << 10;
constexpr int64_t kLeastHeldElements = 512;

class CpuTiler {
 public:
  CpuTiler(const Group& group, const Device& device, Facts& facts)
      : group_(group),
        device_(device),
        facts_(facts),
        kept_(group.axes_where(false)),
        reduced_(group.axes_where(true)),
        major_(major_accesses(group, facts)),
        native_(native_lanes(group, device)),
        scans_(group.has(Term::Kind::scan)) {
    for (const Access& access : major_) t_.point_bytes += bytes(access.dtype);
  }

  CpuTiling choose() {
    t_.phases = make_phases(group_, false);
    t_.unroll = std::clamp(power_below(kMostTermsInStep / count(group_.terms)), 1, kVectorsAtOnce);
    if (reduced_.empty()) return t_;  // a single element
    if (!group_.axes.back().reduced) tile_columns();
    else if (has_short_rows()) tile_short_rows();
    else tile_rows();
    if (scans_) t_.unroll = 1;
    choose_held();
    t_.block_bytes = step_bytes() * most(reduced_);
    if (sweeps_once()) cut_into_parts();
    return t_;
  }

 private:
  int64_t most(const std::vector<int>& axes) { return facts_.ceiling(product(group_.extents(axes))); }
  bool sweeps_once() const { return t_.phases.sweeps.size() == 1 && t_.phases.column_sums == 0 && !scans_; }
  int64_t step_bytes() const { return t_.point_bytes * (t_.along_rows ? 1 : t_.lanes * t_.strip); }

  bool has_short_rows() {
    if (kept_.empty() || t_.phases.column_sums > 0) return false;
    const int64_t length = most({reduced_.back()});
    // Without a reduction there are no lanes to fold, and only idle ones to avoid.
    const bool folds = reduced_.size() == 1 && (group_.has(Term::Kind::reduce) || scans_);
    return length <= (folds ? kShortRowVectors * native_ : native_ / 4) && most({kept_.back()}) > length / 2;
  }

  /// Data that is too large for the cache is read as few times as can be, at the price of more arithmetic.
  void pair_if_larger_than_cache(int64_t elements) {
    const bool fits = elements * t_.phases.held_bytes <= device_.cache_bytes / 2 && !reads_scraps(group_, facts_);
    if (t_.phases.sweeps.size() < 2 || fits) return;
    t_.phases = make_phases(group_, true);
    t_.reads_again = t_.phases.sweeps.size() > 1 && elements * t_.phases.held_bytes > device_.cache_bytes;
  }

  void tile_rows() {
    t_.along_rows = true;
    t_.lanes = std::min(power_above(most({reduced_.back()})), native_);
    pair_if_larger_than_cache(most(reduced_));
  }

  void tile_short_rows() {
    const int inner = reduced_.back();
    t_.lanes = std::min(power_above(most({kept_.back()})), native_);
    const Size length = group_.axes[inner].extent;
    t_.unroll = length.is_constant() && length.offset() <= kVectorsAtOnce ? static_cast<int>(length.offset())
                                                                          : std::min(t_.unroll, 2);
    if (reduced_.size() > 1 || t_.lanes == 1) return;
    for (const Access& access : major_) {
      const std::optional<Size> pitch = stride_of(access.address, kept_.back());
      if (is_plain(group_, access) && pitch && stride_of(access.address, inner) == Size(1) &&
          (access.is_store || !is_near(*pitch)))
        t_.staged.push_back(access);
    }
  }

  void tile_columns() {
    const int64_t columns = most({kept_.back()});
    const int64_t rows = most(reduced_);
    t_.lanes = std::min(power_above(columns), native_ * t_.unroll);
    // A block should take whole rows, if they are not much wider, so that memory is read in one run.
    if (columns <= 2 * t_.lanes) t_.lanes = power_above(columns);
    t_.unroll = std::min(t_.unroll, 2);
    const bool is_tall = rows > kLeastStripRows / 2;
    if (is_tall) pair_if_larger_than_cache(rows * columns);
    // Separate kernels stream whole rows, where one would walk down each narrow strip again.
    t_.is_feasible = !t_.reads_again || columns <= t_.lanes;
    if (!is_tall || !sweeps_once() || t_.phases.sweeps[0].reductions.empty()) return;
    // Merging other states costs several elements' work, which many rows at once must share.
    const bool has_simple_states = std::ranges::all_of(t_.phases.sweeps[0].reductions, [](const Reduction& reduction) {
      return reduction.kind == Reduction::Kind::plain;
    });
    if (has_simple_states && columns <= t_.lanes) return;
    t_.lanes = std::min(t_.lanes, native_);
    t_.strip = at_most(divide_up(columns, native_), kStripColumns / native_);
    t_.unroll = std::clamp(power_below(2 * kMostTermsInStep / count(group_.terms)), 1, kStripRowsAtOnce);
  }

  /// Loading cheap values again costs no more than keeping them. A function's result waits on the stack.
  void choose_held() {
    if (reduced_.size() > 1 || t_.phases.sweeps.size() < 2) return;
    const std::vector<int> level = levels(group_);
    const int64_t elements = divide_up(most(reduced_), t_.lanes) * t_.lanes * (t_.along_rows ? 1 : t_.lanes);
    int64_t held_bytes = 0;
    std::vector<int> first_sweep(group_.terms.size(), -1);
    const auto is_costly = [&](TermId id) {
      const Term& term = group_.terms[id];
      return term.kind == Term::Kind::random ||
             (term.kind == Term::Kind::apply && info(static_cast<ScalarOp>(term.function)).cost >= kLeastHeldCost);
    };
    for (int sweep = 0; sweep < count(t_.phases.sweeps); ++sweep) {
      const auto is_known = [&](TermId id) {
        return (level[id] & kReduced) == 0 || (first_sweep[id] >= 0 && is_costly(id));
      };
      const std::vector<bool> needed = reachable(group_, t_.phases.sweeps[sweep].roots, is_known);
      for (TermId id = 0; id < count(needed); ++id) {
        if (!needed[id] || (level[id] & kReduced) == 0) continue;
        const int64_t size = elements * bytes(group_.terms[id].dtype);
        if (first_sweep[id] < 0) first_sweep[id] = sweep;
        else if (is_costly(id) && held_bytes + size <= kMostHeldBytes &&
                 t_.held.try_emplace(id, first_sweep[id]).second)
          held_bytes += size;
      }
    }
    // All short size classes get the same room, and so share their kernel.
    t_.held_elements =
        group_.axes[reduced_[0]].extent.is_constant() ? elements : std::max(elements, kLeastHeldElements);
  }

  /// Cuts the outermost reduced axis into parts of about one task.
  void cut_into_parts() {
    const bool reduces = !t_.phases.sweeps[0].reductions.empty();
    if (!t_.staged.empty() ||
        (t_.along_rows && reduces && !facts_.less(product(group_.extents(kept_)), 2 * device_.cores)))
      return;
    const int64_t step = reduced_.size() == 1 ? static_cast<int64_t>(t_.unroll) * (t_.along_rows ? t_.lanes : 1) : 1;
    const int64_t inner = most({reduced_.begin() + 1, reduced_.end()});
    const int64_t slice_bytes = step_bytes() * inner;
    int64_t length = device_.task_bytes / slice_bytes;
    if (t_.strip > 1) {
      const int64_t filling = most(reduced_) * divide_up(most(kept_), t_.lanes * t_.strip) / device_.cores;
      length = std::max(length, std::clamp<int64_t>(power_below(filling), kLeastStripRows, kMostStripRows) / inner);
    }
    length = std::max<int64_t>(1, length / step) * step;
    const Size extent = group_.axes[reduced_[0]].extent;
    if (!facts_.less(2 * length, extent)) return;
    t_.part_length = length;
    t_.parts = ceil_div(extent, length);
    t_.block_bytes = length * slice_bytes;
  }

  const Group& group_;
  const Device& device_;
  Facts& facts_;
  const std::vector<int> kept_, reduced_;
  const std::vector<Access> major_;
  const int native_;
  const bool scans_;
  CpuTiling t_;
};

}  // namespace

int native_lanes(const Group& group, const Device& device) {
  return device.vector_bytes / (std::ranges::count(group.terms, DType::f64, &Term::dtype) > 0 ? 8 : 4);
}

Group sweep_pointwise(const Group& group, const Device& device, Facts& facts) {
  if (group.axes.empty() || !group.axes_where(true).empty()) return group;
  const int inner = count(group.axes) - 1;
  const Size length = group.axes[inner].extent;
  const int lanes = native_lanes(group, device);
  // Short rows that lie end to end are one row, if what tells them apart is fetched once for many such rows.
  const auto suits_columns = [&](const Access& access) {
    const bool is_dense = stride_of(access.address, inner) == Size(1) && stride_of(access.address, inner - 1) == length;
    return is_dense ||
           (!access.is_store && !depends_on(access.address, inner - 2) && lookups_in(access.address).empty());
  };
  const bool merges = inner >= 2 && facts.ceiling(length) <= kShortRowVectors * lanes && mod(length, lanes) != 0 &&
                      facts.ceiling(group.axes[inner - 2].extent) >= lanes &&
                      std::ranges::all_of(accesses(group), suits_columns);
  Group swept = merges ? merge_axes(group, inner - 1, inner) : group;
  swept.axes[merges ? inner - 2 : inner].reduced = true;
  return swept;
}

CpuTiling choose_cpu_tiling(const Group& group, const Device& device, Facts& facts) {
  return CpuTiler(group, device, facts).choose();
}

std::string describe(const CpuTiling& tiling, const Group& group) {
  const bool is_pointwise = !group.has(Term::Kind::reduce) && !group.has(Term::Kind::scan);
  const bool runs_across = !tiling.along_rows && !group.axes.empty() && group.axes.back().reduced;
  std::string text = fmt::format("{}, {} x {} elements at a time",
                                 is_pointwise ? "pointwise" : (group.axes.back().reduced ? "rows" : "columns"),
                                 tiling.unroll, tiling.lanes);
  if (runs_across) text += ", across short rows";
  if (tiling.strip > 1) text += fmt::format(", in strips of {}", tiling.strip * tiling.lanes);
  return tiling.phases.column_sums > 0 ? text + ", with column sums" : text;
}

}  // namespace braze
