#pragma once

#include "schedule/gpu_team.h"

namespace braze {

/// A team's scan of one row, or of one strip of columns, a batch at a time.
class TeamScan {
 public:
  TeamScan(Lowering& l, Team& team, const GpuTiling& tiling, TermId scan, int lanes);

  /// Scans a batch whose loads have been issued, on top of all that precedes it, and does the sweep's stores.
  void run(const Sweep& sweep, std::vector<Pack>& packs, const Size& round);

 private:
  Reg then(Reg earlier, Reg later) { return scan_step(b_, scan_, earlier, later); }
  Reg scan_within_thread(Pack& pack, bool is_first);
  void keep_only_loads(Pack& pack);

  Lowering& l_;
  Builder& b_;
  Team& team_;
  const GpuTiling& t_;
  const TermId id_;
  const Term& scan_;
  Reg carry_;            // the total of the earlier batches
  Reg running_ = kNone;  // the last element that this thread has scanned
};

}  // namespace braze
