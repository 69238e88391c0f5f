#include <numeric>

#include "base/integers.h"
#include "schedule/gpu_tiling.h"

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
  std::map<int, std::int64_t> multiples;  // what each symbol is a multiple of
  const auto ask = [&](const Size& size) {
    if (common_factor(size) % lanes == 0) return;
    std::map<int, std::int64_t> units;  // for s / 4 to be a multiple of the lanes, s must be one of 4 times as many
    for_each_atom(size, [&](const Atom& atom) {
      if (atom.kind == Atom::Kind::symbol) units.try_emplace(atom.id, 1);
      const Atom* divided =
          atom.kind == Atom::Kind::floor_div && atom.right.is_constant() ? sole_atom(atom.left) : nullptr;
      if (divided != nullptr && divided->kind == Atom::Kind::symbol) units[divided->id] = atom.right.offset();
    });
    for (const auto& [symbol, unit] : units) {
      for (int divisor = lanes; divisor >= std::max(2, lanes / 2); divisor /= 2) {
        if (!multiples.contains(symbol) && facts.divisible(Size::symbol(symbol), unit * divisor))
          multiples[symbol] = unit * divisor;
      }
    }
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
  const auto anchor =
      std::ranges::find_if(major, [&](const Access& access) { return stride_of(access.address, inner) == Size(1); });
  if (anchor == major.end()) return {};
  const std::int64_t extent = facts.ceiling(group.axes[inner].extent);
  const int full = full_lanes(major);
  const auto aligned = static_cast<int>(
      std::gcd(common_factor(substitute_variable(anchor->address, inner, 0)), std::min(full, power_above(extent))));
  if (aligned == full || !may_shift || !lookups_in(anchor->address).empty()) return {aligned};

  const std::vector<Access> all = accesses(group);
  const auto moves_along_row = [&](const Access& access) { return depends_on(access.address, inner); };
  const bool has_weights = std::ranges::count_if(all, moves_along_row) > count(major);
  const bool is_long = extent >= kLeastLongRowPacks * full;
  if (aligned * bytes(anchor->dtype) >= kWideEnough && (!is_long || has_weights)) return {aligned};

  const bool suits_window = extent >= kLeastWindowPacks * full;
  if (inner > 0 && group.axes_where(true).empty() && anchor->is_store && anchor->address == group.dense_position()) {
    // Flat lanes have no edges, but some span two rows, so what is constant along a row is no longer a scalar.
    const bool has_other_layouts =
        std::ranges::any_of(major, [&](const Access& access) { return varies(access.address - anchor->address); });
    const bool has_row_values = std::ranges::any_of(
        all, [&](const Access& access) { return varies(access.address) && !moves_along_row(access); });
    if (has_other_layouts ? !suits_window : !(is_long && has_row_values)) return {full, Lanes::Fit::flat};
  }
  return suits_window ? Lanes{full, Lanes::Fit::window, anchor->address} : Lanes{aligned};
}

int packs_in_flight(const Group& group, int lanes, Facts& facts) {
  int loaded = 0;
  for (const Access& access : major_accesses(group, facts)) loaded += access.is_store ? 0 : bytes(access.dtype);
  // A long body is bound by its arithmetic, and unrolling it only makes it slower to compile.
  constexpr int kMostLaneTerms = 4096;
  return power_below(std::min({kBytesInFlight / (std::max(loaded, 2) * lanes),
                               kMostLaneTerms / (count(group.terms) * lanes), kMostPacksInFlight}));
}

}  // namespace braze
