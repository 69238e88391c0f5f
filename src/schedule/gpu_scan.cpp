#include "schedule/gpu_scan.h"

#include "schedule/look_back.h"

namespace braze {

TeamScan::TeamScan(Lowering& l, Team& team, const GpuTiling& tiling, TermId scan, int lanes)
    : l_(l),
      b_(l.b),
      team_(team),
      t_(tiling),
      id_(scan),
      scan_(l.group.terms[scan]),
      carry_(b_.variable(b_.splat(scan_identity(b_, scan_), lanes))) {}

void TeamScan::run(const Sweep& sweep, std::vector<Pack>& packs, const Size& round) {
  std::vector<Reg> totals;
  for (int i = 0; i < count(packs); ++i) {
    scan_within_thread(packs[i], i == 0);
    totals.push_back(running_);
  }
  const std::vector<Reg> before =
      t_.along_rows ? team_.scan_row(scan_, totals, round) : team_.scan_columns(scan_, totals);
  const Reg so_far = t_.looks_back ? look_back(l_, team_, t_, scan_, before.back()) : b_.get(carry_);
  if (!t_.looks_back) b_.set(carry_, then(so_far, before.back()));
  for (int i = 0; i < count(packs); ++i) {
    if (t_.looks_back) keep_only_loads(packs[i]);
    const Reg own = scan_within_thread(packs[i], i == 0);
    packs[i].values[id_] = then(then(so_far, before[i]), own);
    run_batch(l_, sweep, {&packs[i], 1}, {}, false);
  }
}

/// A thread's own run is the lanes of one pack along a row, and all of its packs down a column.
Reg TeamScan::scan_within_thread(Pack& pack, bool is_first) {
  const Reg input = scan_input(l_, scan_, pack);
  if (!t_.along_rows) return running_ = is_first ? input : then(running_, input);
  std::vector<Reg> lanes{running_ = b_.lanes_of(input, 0, 1)};
  for (int lane = 1; lane < pack.lanes; ++lane) lanes.push_back(running_ = then(running_, b_.lanes_of(input, lane, 1)));
  return b_.pick(lanes, first_integers(pack.lanes));
}

/// A block that waits holds its data in the narrowest form, and computes the rest again.
void TeamScan::keep_only_loads(Pack& pack) {
  std::erase_if(pack.values, [&](const auto& entry) {
    return l_.group.terms[entry.first].kind != Term::Kind::load || l_.load_detours.contains(entry.first);
  });
  for (Reg& value : std::views::values(pack.values)) value = b_.add({Code::opaque, b_.type(value), {value}});
}

}  // namespace braze
