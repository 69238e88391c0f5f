// The cost model that fusion consults: bytes over bandwidth, plus launches.
#include <limits>

#include "schedule/cpu_tiling.h"
#include "schedule/gpu_tiling.h"
#include "schedule/skeletons.h"

namespace braze {
namespace {

/// The limits of one kernel. They keep its arguments within the driver's 4 KiB, and its compile time short.
constexpr int kMostTerms = 600;
constexpr int kMostAccesses = 96;
constexpr int kMostReductions = 12;
/// One core can pull this many times its even share of the bandwidth.
constexpr double kGpuCoreBurst = 2.5;
constexpr double kCpuCoreBurst = 4;
/// An access whose neighbouring lanes are far apart moves whole sectors for single elements.
constexpr double kScatteredPenalty = 4;
/// Rows that lie in short runs waste sectors on a GPU, and on a CPU defeat its prefetching too.
constexpr double kGpuScrapPenalty = 2;
constexpr double kCpuScrapPenalty = 4;
/// Column sums that fill the registers of a large cluster, or with narrow loads a large block, leave memory idle.
constexpr double kCrowdedPenalty = 3;
/// Separate kernels read as much as one that reads its rows again, but share the work more evenly.
constexpr double kRereadPenalty = 1.2;

double traffic(const Group& group, const Device& device, Facts& facts) {
  const int inner = count(group.axes) - 1;
  const bool can_transpose = group.axes_where(true).empty();
  std::map<std::pair<BufferId, bool>, double> moved;
  for (const Access& access : accesses(group)) {
    double bytes = footprint(group, access, facts);
    if (inner > 0 && bytes > static_cast<double>(device.cache_bytes) / device.cores &&
        !(can_transpose && transposed_axis(group, access, facts))) {
      const bool has_other_run = std::ranges::any_of(
          first_integers(inner), [&](int axis) { return stride_of(access.address, axis) == Size(1); });
      if (has_other_run && depends_on(access.address, inner)) bytes *= kScatteredPenalty;
    }
    // Several reads of one buffer mostly meet in the cache.
    double& total = moved[{access.buffer, access.is_store}];
    total = std::max(total, bytes);
  }
  double total = 0;
  for (const auto& [key, bytes] : moved) total += bytes;
  return total;
}

}  // namespace

double estimate_time(const Group& group, const Device& device, Facts& facts) {
  constexpr double kNever = std::numeric_limits<double>::infinity();
  if (count(group.terms) > kMostTerms || count(accesses(group)) > kMostAccesses ||
      std::ranges::count(group.terms, Term::Kind::reduce, &Term::kind) > kMostReductions) {
    return kNever;
  }
  double bytes = traffic(group, device, facts);
  double launches = group.reduces_across() ? 2 : 1;
  double busy_share = 1;
  const bool reduces = group.has(Term::Kind::reduce);
  const CpuTiling on_cpu = reduces && !device.is_gpu ? choose_cpu_tiling(group, device, facts) : CpuTiling{};
  if (!on_cpu.is_feasible) return kNever;
  const Phases phases = reduces && device.is_gpu ? make_phases(group, true) : on_cpu.phases;
  if (phases.sweeps.size() > 1 || phases.column_sums > 0) {
    // Such a kernel cannot split its rows freely, and may have to read them again.
    auto blocks = static_cast<double>(facts.ceiling(product(group.extents(group.axes_where(false)))));
    const auto row_elements = static_cast<double>(facts.ceiling(product(group.extents(group.axes_where(true)))));
    const double row_bytes = phases.held_bytes * row_elements;
    const double held = blocks * row_bytes;
    bool reads_again = on_cpu.reads_again;
    if (device.is_gpu) {
      const GpuTiling tiling = choose_tiling(with_known_alignment(group, facts), device, facts);
      if (!tiling.is_feasible) return kNever;
      blocks = static_cast<double>(facts.ceiling(tiling.tiles)) * tiling.cluster;
      reads_again = tiling.hold == Hold::cache;
      const double columns = row_elements * phases.column_sums * sizeof(float);
      bytes += 2 * columns * static_cast<double>(facts.ceiling(tiling.tiles));  // the partial sums, out and back
      // A cluster pays only where it holds the row for a second sweep.
      const bool is_crowded = tiling.cluster > (phases.held_bytes > 0 ? 2 : 1) ||
                              (tiling.lanes.count == 1 && tiling.team > device.block_threads);
      if (phases.column_sums > 0 && is_crowded) bytes *= kCrowdedPenalty;
    }
    if (reads_again) bytes += kRereadPenalty * held * (count(phases.sweeps) - 1);
    if (reads_scraps(group, facts)) bytes *= device.is_gpu ? kGpuScrapPenalty : kCpuScrapPenalty;
    busy_share = std::min(1.0, blocks * (device.is_gpu ? kGpuCoreBurst : kCpuCoreBurst) / device.cores);
  }
  return launches * device.launch_us + bytes / (device.bytes_per_us * busy_share);
}

}  // namespace braze
