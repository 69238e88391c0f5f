// The heuristics behind `choose_tiling`. Their constants were fitted to sweeps of shapes on an H100.
#pragma once

#include "base/integers.h"
#include "schedule/gpu_tiling.h"

namespace braze {

/// Neighbouring threads should cover at least this much consecutive memory.
inline constexpr int kLeastRunBytes = 64;

class Tiler {
 public:
  Tiler(const Group& group, const Device& device, Facts& facts);
  GpuTiling choose();

 private:
  // gpu_tiler_rows.cpp
  void choose_staging();
  void spare_idle_threads();
  bool tile_crossed_rows();
  void tile_rows();
  void tile_streamed_rows(std::int64_t spread);
  void tile_held_rows(std::int64_t spread);
  std::int64_t typical_rows();
  void keep_blocks_alive();
  void limit_registers();

  // gpu_tiler_columns.cpp
  void narrow_until_states_fit();
  void tile_columns();
  void limit_column_registers();
  void tile_streamed_columns(std::int64_t columns);
  void tile_held_columns(std::int64_t columns, int run);

  // gpu_tiler_ribbons.cpp
  bool has_many_matrices() const;
  std::optional<int> width_below(int limit);
  void share_ribbon(int width, std::int64_t wanted_team, int threads);
  bool tile_streamed_ribbons(std::int64_t columns);
  bool tile_held_ribbons();

  // gpu_tiler_scans.cpp
  void share_scan(int team, int slots, int unroll);
  void tile_scanned_rows(std::int64_t spread);
  void tile_scanned_columns(std::int64_t columns, int run);
  bool stage_scanned_columns(bool are_few);

  // gpu_tiler.cpp
  bool rows_keep_their_shift() const;
  std::vector<Access> dense_accesses() const;
  void count_packs();
  std::int64_t longest(const Size& length);
  bool fits_registers(int most_team);
  bool fits_shared(int side_by_side, int most_cluster);
  bool divides_device(const Size& tiles);
  void split_over_grid();

  /// A team is part of a warp, or whole warps.
  static int team_of(std::int64_t threads) {
    return threads <= kWarp ? power_above(threads) : static_cast<int>(divide_up(threads, kWarp) * kWarp);
  }
  /// Enough threads to keep memory busy.
  std::int64_t busy_threads() const { return device_.cores * device_.core_threads / 2; }
  /// So many blocks, one to a multiprocessor, get all the bandwidth.
  bool nearly_fills_device(std::int64_t blocks) const {
    return blocks <= device_.cores && 10 * blocks >= 9 * device_.cores;
  }
  /// Larger clusters leave multiprocessors unused, since they do not divide the chip evenly.
  int portable_cluster() const { return std::min(device_.most_cluster, 8); }
  int held_pack_bytes() const { return std::max(phases_.held_bytes, 1) * t_.lanes.count; }
  int access_bytes() const { return bytes(major_[0].dtype) * t_.lanes.count; }
  bool has_wide_accesses() const { return access_bytes() >= kGranule / 2; }
  bool only_reads() const { return phases_.sweeps[0].stores.empty(); }
  bool is_light() const {
    constexpr int kMostLightTerms = 48;
    return count(group_.terms) <= kMostLightTerms && std::ranges::count(group_.terms, DType::f64, &Term::dtype) == 0;
  }
  /// Wide packs of columns whose states take few registers.
  bool has_light_columns() const {
    return only_reads() && access_bytes() == kGranule && t_.lanes.count <= 4 && is_light();
  }
  bool shifts_weights() const { return t_.lanes.fit == Lanes::Fit::window && accesses(group_).size() > major_.size(); }
  bool sweeps_once() const { return phases_.sweeps.size() == 1 && phases_.column_sums == 0 && !scans_; }

  const Group& group_;
  const Device& device_;
  Facts& facts_;
  const Phases phases_;
  const bool scans_;
  const std::vector<int> kept_, reduced_;
  const std::vector<Access> major_;
  GpuTiling t_;
  Size kept_packs_, row_packs_;
  std::int64_t packs_ = 1;  // the most that a row of this size class has
  int in_flight_ = 1;
};

}  // namespace braze
