// A scan with few rows cannot fill a GPU, since each row is serial. It is cut into chunks: one kernel
// totals them, one scans the totals, and the last scans each chunk on top of its predecessors' total.
#include "base/integers.h"
#include "fuse/axes.h"
#include "schedule/gpu_tiling.h"
#include "schedule/skeletons.h"
#include "schedule/sweeps.h"

namespace braze {
namespace {

using Kind = Term::Kind;

/// The totals of more chunks than this are laid out as rows, which a block scans faster than a thread does a column.
constexpr int kMostChunksInColumns = 64;
constexpr int kLeastColumnChunk = 32;
/// The columns that one block scans in a single pass.
constexpr int kStripBytes = 128;

/// Elements of the scanned axis for each chunk; nothing if the scan is parallel enough, or short.
std::optional<std::int64_t> chunk_length(const Group& group, const Size& length, const Device& device, Facts& facts) {
  const Size rows = product(group.extents(group.axes_where(false)));
  if (group.axes.back().reduced) {
    const std::int64_t chunk = 64LL * device.block_threads;
    return facts.less(rows * 3, device.cores * 2) && facts.less(8 * chunk, length) ? std::optional(chunk)
                                                                                   : std::nullopt;
  }
  const std::int64_t threads = static_cast<std::int64_t>(device.cores) * device.core_threads;
  const int lanes = choose_lanes(group, facts, false).count;
  const int strip = std::min(kWarp * lanes, kStripBytes / bytes(major_accesses(group, facts)[0].dtype));
  if (!facts.less(rows * 2, device.cores * strip) || !facts.less(8 * kLeastColumnChunk, length)) return std::nullopt;
  const std::int64_t filling = facts.ceiling(length) * facts.ceiling(rows) / (threads * lanes);
  // A narrow chunk is one run of memory, which a whole team should read together.
  const bool is_narrow = facts.ceiling(group.axes.back().extent) < strip;
  const int wanted = std::max(power_above(filling), kLeastColumnChunk) * (is_narrow ? kWarp / 2 : 1);
  return at_most(wanted, power_below(facts.ceiling(length) / 8));  // so that there are totals to scan
}

}  // namespace

std::optional<std::vector<Group>> scan_in_chunks(const Group& group, std::vector<Buffer>& buffers, const Device& device,
                                                 Facts& facts) {
  const std::optional<TermId> scan_id = find_scan(group);
  if (!scan_id || !device.is_gpu || group.end) return std::nullopt;
  const Term& scan = group.terms[*scan_id];
  const int axis = group.axes_where(true).at(0);
  const Size length = group.axes[axis].extent;
  const std::optional<std::int64_t> chunk = chunk_length(group, length, device, facts);
  if (!chunk) return std::nullopt;

  // Only the last chunk may be partial, and nobody needs its total.
  const Size totalled = ceil_div(length, *chunk) - 1;
  const auto in_chunks = [&](const Size& chunks) {
    Group split = split_axis(group, axis, chunks, *chunk);
    split.axes[axis].reduced = false;
    return split;
  };
  Group totals = in_chunks(totalled);
  std::vector<int> order = totals.axes_where(false);
  if (facts.less(kMostChunksInColumns, totalled))
    std::ranges::stable_partition(order, [&](int other) { return other != axis; });
  const Shape strides = row_major_strides(totals.extents(order));
  const auto place = [&](const Group& of) { return dot(map(order, [&](int i) { return of.position(i); }), strides); };
  const auto scratch = [&] {
    buffers.push_back({{scan.dtype, {product(totals.extents(order))}, group.place}, {1}});
    return count(buffers) - 1;
  };
  const BufferId each_total = scratch();
  const BufferId running_total = scratch();
  totals.stores = {{each_total, place(totals), find_scan(totals).value()}};
  totals.terms[totals.stores[0].value].kind = Kind::reduce;

  Group running{group.place,
                totals.axes,
                {{.kind = Kind::load, .dtype = scan.dtype, .index = place(totals), .buffer = each_total}, scan},
                {{running_total, place(totals), 1}},
                {}};
  running.terms[1].operands = {0};
  running.axes[axis].reduced = true;
  running.axes[axis + 1].extent = 1;

  const Group split = in_chunks(totalled + 1);
  Group last{group.place, split.axes, {},
             {},          {},         length - split.position(axis) * *chunk - split.position(axis + 1) - 1};
  TermTable table(last);
  copy_body(split, split.positions(), last, table, [&](Term& term, TermId) -> std::optional<TermId> {
    if (term.kind != Kind::scan) return std::nullopt;
    const auto op = static_cast<ReduceOp>(scan.function);
    const Size previous = last.position(axis) - 1;
    const TermId loaded = table.add({.kind = Kind::load,
                                     .dtype = scan.dtype,
                                     .index = substitute_variable(place(last), axis, previous),
                                     .guards = {previous},
                                     .buffer = running_total});
    const TermId before =
        table.apply(ScalarOp::select, {table.add({.kind = Kind::test, .dtype = DType::boolean, .index = previous}),
                                       loaded, table.add({.dtype = scan.dtype, .constant = identity(op, scan.dtype)})});
    return table.apply(combiner(op), {before, table.add(term)});
  });
  return std::vector{tidy_axes(without_unused_terms(totals), facts), tidy_axes(running, facts), last};
}

}  // namespace braze
