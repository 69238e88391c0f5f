#include "schedule/staging.h"

namespace braze {
namespace {

constexpr int kMostLanes = kGranule / 2;

/// A tile starts this many elements before its run, where wide accesses can.
Size lead_of(const Staging::Run& run) { return mod(run.start, kMostLanes); }

}  // namespace

Staging::Staging(Lowering& l, const GpuTiling& tiling, const Phases& phases, Size thread)
    : l_(l), t_(tiling), thread_(std::move(thread)) {
  const auto new_tile = [&](const Access& access) { return l.shared(access.dtype, t_.staged_elements + kMostLanes); };
  for (const Access& access : t_.staged) {
    if (!access.is_store) loads_.emplace_back(access, new_tile(access));
  }
  // A store of the last sweep can reuse the tile of a load, since one thread has each element.
  std::vector<std::pair<Access, int>> spare = loads_;
  for (const Access& access : t_.staged) {
    if (!access.is_store) continue;
    const auto reusable = std::ranges::find(spare, access.dtype, [](const auto& load) { return load.first.dtype; });
    const bool reuses = contains(phases.sweeps.back().stores, access.id) && reusable != spare.end();
    stores_.emplace_back(access, reuses ? reusable->second : new_tile(access));
    if (reuses) spare.erase(reusable);
  }
}

std::vector<Staging::Piece> Staging::pieces(const Access& access, const Run& run) const {
  const int lanes = std::min(kMostLanes, kGranule / bytes(access.dtype));
  const Size start = origin_of(l_.group).place(access.address) + run.start;
  const Size lead = lead_of(run);
  const std::int64_t places = t_.staged_elements + (lead == 0 ? 0 : kMostLanes);
  std::vector<Piece> all;
  for (std::int64_t first = 0; first < places; first += static_cast<std::int64_t>(t_.threads()) * lanes) {
    const Size place = first + thread_ * lanes + lane_of(lanes);
    const Size element = place - lead;
    all.push_back({place, start + element, {run.elements - 1 - element, run.available - 1 - element, element}, lanes});
  }
  return all;
}

void Staging::around(const Run& run, const std::function<void()>& body) {
  const auto in_tile = [&](const Pack& pack) {
    return pack.place(l_.group.dense_position()) - run.start + lead_of(run);
  };
  std::vector<std::function<void()>> writes;  // after all the loads, so that they are in flight together
  for (const auto& [access, tile] : loads_) {
    l_.load_detours[access.id] = {tile, in_tile};
    for (const Piece& piece : pieces(access, run)) {
      const Reg value = l_.load(l_.memory_of(access.buffer), piece.address, piece.conditions, piece.lanes);
      writes.emplace_back([=, this] { l_.store(tile, piece.place, {piece.conditions[0]}, value); });
    }
  }
  for (const auto& [access, tile] : stores_) l_.store_detours[access.id] = {tile, in_tile};
  for (const auto& write : writes) write();
  if (!loads_.empty()) l_.b.add({Code::barrier});
  body();
  if (!stores_.empty()) l_.b.add({Code::barrier});
  for (const auto& [access, tile] : stores_) {
    for (const Piece& piece : pieces(access, run)) {
      l_.store(l_.memory_of(access.buffer), piece.address, piece.conditions,
               l_.load(tile, piece.place, piece.conditions, piece.lanes));
    }
  }
  l_.load_detours.clear();
  l_.store_detours.clear();
}

void Staging::prefetch(const Run& run) {
  for (const Access& access : std::views::keys(loads_)) {
    for (const Piece& piece : pieces(access, run))
      l_.prefetch(l_.memory_of(access.buffer), piece.address, piece.conditions);
  }
}

}  // namespace braze
