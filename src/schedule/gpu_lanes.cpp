#include <numeric>

#include "schedule/gpu_tiling.h"
#include "schedule/tuned.h"

namespace braze {
namespace {

/// An aligned access of this size is close enough to a full one that a window's masks do not pay.
constexpr int kWideEnough = 8;
/// A window wastes one pack of each row, so the row must have several.
constexpr int kLeastWindowPacks = 6;
/// From here on, few warps meet the edge of a row.
constexpr int kLeastLongRowPacks = 64;
/// Loads in flight for each thread. Fewer leave memory idle; more cost registers, and so threads.
constexpr int kBytesInFlight = 64;
constexpr int kMostPacksInFlight = 16;

/// The major accesses that move along the last axis: stores first, since a narrow store costs most.
std::vector<Access> streams(const Group& group, Facts& facts) {
  std::vector<Access> found = major_accesses(group, facts);
  std::erase_if(found, [&](const Access& access) { return !depends_on(access.address, count(group.axes) - 1); });
  std::ranges::stable_partition(found, &Access::is_store);
  return found;
}

/// Enough lanes for a full access to the narrowest stream, unless that would split a store.
int full_lanes(const std::vector<Access>& streams) {
  int narrowest = kGranule;
  int widest_store = 1;
  for (const Access& access : streams) {
    narrowest = std::min(narrowest, bytes(access.dtype));
    if (access.is_store) widest_store = std::max(widest_store, bytes(access.dtype));
  }
  return kGranule / std::max(narrowest, widest_store);
}

}  // namespace

Group with_known_alignment(const Group& group, Facts& facts) {
  if (group.axes.empty()) return group;
  const int inner = count(group.axes) - 1;
  const std::vector<Access> major = streams(group, facts);
  if (major.empty()) return group;
  // A window suits every length, as long as it suits every access. Asking nothing then saves a kernel.
  const bool can_shift = (group.axes[inner].reduced && !group.reduces_across()) || group.axes.size() == 1;
  if (can_shift && std::ranges::all_of(accesses(group), [&](const Access& access) {
        return !depends_on(access.address, inner) || access.address == major[0].address;
      })) {
    return group;
  }
  const int lanes = full_lanes(major);
  std::map<int, int> multiples;  // what each symbol is a multiple of
  const auto ask = [&](const Size& size) {
    if (common_factor(size) % lanes == 0) return;
    for_each_atom(size, [&](const Atom& atom) {
      if (atom.kind != Atom::Kind::symbol) return;
      for (int divisor = lanes; divisor >= std::max(2, lanes / 2); divisor /= 2) {
        if (!multiples.contains(atom.id) && facts.divisible(Size::symbol(atom.id), divisor)) multiples[atom.id] = divisor;
      }
    });
  };
  ask(group.axes[inner].extent);
  for (const Access& access : major) {
    if (inner > 0) ask(first_step(access.address, inner - 1));
  }
  if (multiples.empty()) return group;

  const Substitution rewrite = [&](const Atom& leaf) -> std::optional<Size> {
    if (leaf.kind != Atom::Kind::symbol || !multiples.contains(leaf.id)) return std::nullopt;
    return floor_div(Size::symbol(leaf.id), multiples[leaf.id]) * multiples[leaf.id];
  };
  Group result = group;
  for (Axis& axis : result.axes) axis.extent = substitute(axis.extent, rewrite);
  for (Term& term : result.terms) {
    term.index = substitute(term.index, rewrite);
    for (Size& guard : term.guards) guard = substitute(guard, rewrite);
  }
  for (Store& store : result.stores) store.address = substitute(store.address, rewrite);
  return without_unused_terms(result);
}

Lanes choose_lanes(const Group& group, Facts& facts, bool may_shift) {
  const int inner = count(group.axes) - 1;
  const std::vector<Access> major = inner < 0 ? std::vector<Access>{} : streams(group, facts);
  const auto anchor = std::ranges::find_if(major, [&](const Access& access) { return stride_of(access.address, inner) == Size(1); });
  if (anchor == major.end()) return {};
  const std::int64_t extent = facts.ceiling(group.axes[inner].extent);
  const int full = tuned("LANES", full_lanes(major));
  const int most = static_cast<int>(std::min<std::int64_t>(full, std::bit_ceil(static_cast<std::uint64_t>(extent))));
  const int aligned = static_cast<int>(std::gcd(common_factor(substitute_variable(anchor->address, inner, 0)), most));
  const bool can_shift = may_shift && lookups_in(anchor->address).empty();
  const bool has_weights = std::ranges::count_if(accesses(group), [&](const Access& access) { return depends_on(access.address, inner); }) > count(major);
  const int window_packs = tuned("WINDOW", kLeastWindowPacks);
  if (aligned == full || (aligned * bytes(anchor->dtype) >= kWideEnough && (!can_shift || extent < 64LL * full || has_weights))) return {aligned};
  if (can_shift && inner > 0 && group.axes_where(true).empty() && anchor->is_store) {
    // Flat lanes have no edges, but some span two rows, so what is constant along a row is no longer a scalar.
    const bool is_dense = anchor->address == dot(group.positions(), row_major_strides(group.extents(first_integers(inner + 1))));
    const bool has_other_layouts = std::ranges::any_of(major, [&](const Access& access) { return varies(access.address - anchor->address); });
    const bool has_row_values = std::ranges::any_of(accesses(group), [&](const Access& access) { return varies(access.address) && !depends_on(access.address, inner); });
    const int most_packs = has_other_layouts ? window_packs : tuned("FLATP", kLeastLongRowPacks);
    if (is_dense && (extent < static_cast<std::int64_t>(most_packs) * full || (!has_row_values && !has_other_layouts))) return {full, Lanes::Fit::flat};
  }
  if (can_shift && extent >= static_cast<std::int64_t>(window_packs) * full) return {full, Lanes::Fit::window, anchor->address};
  return {aligned};
}

int packs_in_flight(const Group& group, int lanes, Facts& facts) {
  int loaded = 0;
  for (const Access& access : major_accesses(group, facts)) loaded += access.is_store ? 0 : bytes(access.dtype);
  const auto packs = static_cast<unsigned>(tuned("FLIGHT", kBytesInFlight) / (std::max(loaded, 2) * lanes));
  // A long body is bound by its arithmetic, and unrolling it only makes it slower to compile.
  constexpr int kMostUnrolledTerms = 4096;
  const auto affordable = static_cast<unsigned>(kMostUnrolledTerms / (count(group.terms) * lanes));
  return std::clamp(static_cast<int>(std::bit_floor(std::min(packs, affordable))), 1, kMostPacksInFlight);
}

}  // namespace braze
