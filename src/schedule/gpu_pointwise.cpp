#include <fmt/format.h>

#include "schedule/gpu_tiling.h"
#include "schedule/skeletons.h"
#include "schedule/sweeps.h"

namespace braze {
namespace {

constexpr int kPacksSharingWeights = 4;

/// Whether reading the values that differ only along the last axis, for every pack, would outweigh the data.
bool has_heavy_weights(const Group& group, const Lanes& lanes) {
  const int inner = count(group.axes) - 1;
  int weight_bytes = 0;
  for (const Access& access : accesses(group)) {
    if (inner > 0 && depends_on(access.address, inner) && !depends_on(access.address, 0))
      weight_bytes += bytes(access.dtype) * lanes.count;
  }
  return weight_bytes > (lanes.fit == Lanes::Fit::flat ? 0 : kPacksSharingWeights * kGranule);
}

/// A thread's packs are `apart` from each other.
struct Share {
  Size blocks, first, apart;
  std::optional<Size> last{};  // that it may take
};

/// Whether a load takes short runs from the planes of the first axis in turn.
bool interleaves_planes(const Group& group, Facts& facts) {
  const Size& run = group.axes.back().extent;
  return std::ranges::any_of(major_accesses(group, facts), [&](const Access& access) {
    return stride_of(access.address, 0) == run && facts.less(run * bytes(access.dtype), kLineBytes);
  });
}

/// Neighbouring warps take the same part of neighbouring planes, and so find in the first cache what the others left.
Share share_across_planes(Lowering& l, const Size& packs, int unroll) {
  const int warps = l.b.kernel.threads / kWarp;
  const Size planes = l.group.axes[0].extent;
  const Size together = min(planes, warps);
  const Size plane_packs = ceil_div(packs, planes);
  const Shape counts{ceil_div(planes, together), ceil_div(plane_packs, kWarp * unroll), together};
  const Size blocks = ceil_div(product(counts), warps);
  const Size thread = l.thread();
  const Size warp = l.bind(l.emit(l.block(blocks) * warps + floor_div(thread, kWarp)), blocks * warps);
  const std::vector<Size> digits = unflatten(warp, counts);
  const Size plane = l.bind(l.emit(digits[0] * together + digits[2]), planes + blocks * warps);
  const Size place = l.bind(l.emit(digits[1] * kWarp * unroll + mod(thread, kWarp)), counts[1] * kWarp * unroll);
  const Size start = l.bind(l.emit(min(plane, planes) * plane_packs), planes * plane_packs + 1);
  return {blocks, start + place, kWarp, start + plane_packs - 1};
}

Share share_in_strips(Lowering& l, const Size& packs, int unroll, const Size& apart) {
  const int threads = l.b.kernel.threads;
  const Size blocks = ceil_div(ceil_div(packs, apart * unroll) * apart, threads);
  const Size number = l.block(blocks) * threads + l.thread();
  const Size strip = floor_div(number, apart);
  return {blocks,
          l.bind(l.emit(strip), bounds(strip).value().high + 1) * unroll * apart +
              l.bind(l.emit(mod(number, apart)), apart),
          apart};
}

}  // namespace

Launch gpu_pointwise(Lowering& l) {
  if (std::optional<Launch> tiled = gpu_transposed(l)) return std::move(*tiled);
  l.await_predecessor();
  const Lanes lanes = choose_lanes(l.group, l.facts, true);
  const Walk walk(l.group, l.group.axes_where(false), lanes);
  const int threads = l.b.kernel.threads = l.device.block_threads;
  const bool shares_weights = has_heavy_weights(l.group, lanes);
  // With no barrier to wait at, many light threads hide latency as well as fewer heavy ones.
  const int sharing =
      kPacksSharingWeights * (lanes.fit == Lanes::Fit::flat ? 2 : 1);  // flat lanes gather their weights
  int unroll = shares_weights ? sharing : std::max(1, packs_in_flight(l.group, lanes.count, l.facts) / 2);
  // A small tensor is fastest spread over all of the device.
  const int enough_threads = l.device.cores * l.device.core_threads / (shares_weights ? 2 : 1);
  while (unroll > 1 && provably_negative(walk.packs() - enough_threads * unroll)) unroll /= 2;
  // A thread's packs lie a whole number of rows apart, if they are to share their weights.
  Size apart = threads;
  if (unroll > 1 && shares_weights && lanes.fit != Lanes::Fit::window) {
    const Size row = l.group.axes.back().extent;
    const Size period = lanes.fit == Lanes::Fit::flat ? row : ceil_div(row, lanes.count);
    if (l.facts.less(period * unroll * 4, walk.packs()))
      apart = period * std::max<std::int64_t>(1, threads / l.facts.ceiling(period));
  }
  const Share share = l.group.axes.size() >= 3 && !shares_weights && interleaves_planes(l.group, l.facts)
                          ? share_across_planes(l, walk.packs(), unroll)
                          : share_in_strips(l, walk.packs(), unroll, apart);
  std::vector<Pack> packs = map(first_integers(unroll), [&](int i) {
    const Size position = share.first + i * share.apart;
    Pack pack = origin_of(l.group);
    if (share.last) pack.conditions.push_back(*share.last - position);
    walk.enter(pack, position);
    return pack;
  });
  run_pointwise(l, packs);
  return l.finish(share.blocks, fmt::format("pointwise, {} x {} elements at a time{}", unroll, lanes.count,
                                            lanes.fit == Lanes::Fit::window ? " in aligned windows" : ""));
}

}  // namespace braze
