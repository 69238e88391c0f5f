// Tilings of columns in many narrow matrices, or ribbons. Neighbouring threads take the whole width of one, and then
// its next rows, and so move through consecutive memory.
#include "schedule/gpu_tiler.h"

namespace braze {
namespace {

using std::int64_t;

/// A ribbon that is only read takes about this many rounds, which share the cost of combining.
constexpr int kStreamedRounds = 4;
constexpr int kLeastPacksEach = 4;
/// A thread that asks for all of so small a matrix at once finds the rest of each line in the first cache.
constexpr int kMostCachedBytes = 256;

}  // namespace

bool Tiler::has_many_matrices() const { return kept_.size() > 1 && reduced_.back() == count(group_.axes) - 2; }

/// In packs, if it is less than `limit`.
std::optional<int> Tiler::width_below(int limit) {
  const Size& extent = group_.axes.back().extent;
  if (!facts_.less(ceil_div(extent, t_.lanes.count), limit)) return std::nullopt;
  return static_cast<int>(divide_up(facts_.ceiling(extent, 2), t_.lanes.count));
}

/// A team is at least so large that it covers a line.
void Tiler::share_ribbon(int width, int64_t wanted_team, int threads) {
  const int least_team =
      std::min(power_below(packs_ / kLeastPacksEach), power_above(divide_up(kLineBytes, width * access_bytes())));
  t_.lanes.padded_packs = width;
  count_packs();
  t_.team = std::min(power_below(threads / width), std::max(least_team, power_above(wanted_team)));
  const int64_t each = divide_up(packs_, t_.team);
  t_.unroll = static_cast<int>(divide_up(each, divide_up(each, in_flight_)));
}

bool Tiler::tile_streamed_ribbons(int64_t columns) {
  const std::optional<int> width = has_many_matrices() ? width_below(kLineBytes / access_bytes()) : std::nullopt;
  if (!width || packs_ * *width * access_bytes() <= kMostCachedBytes) return false;
  const int64_t spread = std::min(packs_, busy_threads() / columns);
  const int threads = device_.block_threads * (spread * *width > 2 * device_.block_threads ? 2 : 1);
  share_ribbon(*width, std::max(packs_ / (kStreamedRounds * in_flight_), spread), threads);
  t_.slots = *width * std::max(1, device_.block_threads / (t_.team * *width));
  return true;
}

/// Where rows are not whole sectors, strips would leave some half written. So even a wide matrix is held whole.
bool Tiler::tile_held_ribbons() {
  const int threads = device_.block_threads;
  const std::optional<int> width = has_many_matrices() ? width_below(threads) : std::nullopt;
  if (!width || packs_ * *width * access_bytes() <= kLeastRunBytes) return false;
  if (*width * access_bytes() >= kLineBytes &&
      facts_.divisible(group_.axes.back().extent * bytes(major_[0].dtype), kSectorBytes))
    return false;
  const GpuTiling before = t_;
  share_ribbon(*width, divide_up(packs_, in_flight_), threads);
  const bool fits = fits_registers(power_below(threads / *width)) ||
                    (fits_shared(*width, portable_cluster()) && t_.blocks_per_core > 1);
  if (!fits) {
    t_ = before;
    count_packs();
    return false;
  }
  t_.slots = *width * std::max(1, threads / (t_.team * *width));
  return true;
}

}  // namespace braze
