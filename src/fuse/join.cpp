#include "fuse/join.h"

#include <array>

#include "fuse/axes.h"

namespace braze {
namespace {

using Kind = Term::Kind;

constexpr std::string_view kOtherElements = "it is read at other positions than it is written";
constexpr std::string_view kOtherSpace = "its reader loops over a different number of elements";
constexpr std::string_view kOtherAxes = "its writer and its reader reduce along different axes";

/// Part of an axis: the axis is the sum of its digits, each times its `unit`.
struct Digit {
  int axis;
  Size extent, unit, stride;
};

/// An axis of the joined group, as a digit of either group or of both.
using Pairing = std::array<std::optional<Digit>, 2>;

/// Pairs two lists of digits from the innermost on, and splits digits until their extents agree.
/// For [6, 20] and [30, 4] that gives [6, 5, 4].
bool pair_digits(std::array<std::vector<Digit>, 2> lists, bool by_stride, std::vector<Pairing>& pairings) {
  while (!lists[0].empty() && !lists[1].empty()) {
    const std::array digits{lists[0].back(), lists[1].back()};
    if (by_stride && digits[0].stride != digits[1].stride) return false;
    const Size extent = exact_div(digits[0].extent, digits[1].extent) ? digits[1].extent : digits[0].extent;
    Pairing& pairing = pairings.emplace_back();
    for (const int side : {0, 1}) {
      const Digit& digit = digits.at(side);
      const std::optional<Size> rest = exact_div(digit.extent, extent);
      if (!rest) return false;
      pairing.at(side) = {digit.axis, extent, digit.unit, digit.stride};
      lists.at(side).pop_back();
      if (*rest != 1) lists.at(side).push_back({digit.axis, *rest, digit.unit * extent, digit.stride * extent});
    }
  }
  return lists[0].empty() && lists[1].empty();
}

/// Lines up the axes that two accesses step along, so that both reach an element at the same point.
/// The axes that are left over pair up in order, or all belong to one group.
std::optional<std::vector<Pairing>> align(const std::array<const Group*, 2>& groups,
                                          const std::array<Size, 2>& addresses, Facts& facts) {
  std::array<std::vector<Digit>, 2> linked;
  std::array<std::vector<Digit>, 2> left_over;
  for (const int side : {0, 1}) {
    for (int axis = 0; axis < count(groups.at(side)->axes); ++axis) {
      const std::optional<Size> stride = stride_of(addresses.at(side), axis);
      if (!stride) return std::nullopt;
      (*stride == 0 ? left_over : linked).at(side).push_back({axis, groups.at(side)->axes[axis].extent, 1, *stride});
    }
    std::ranges::stable_sort(linked.at(side),
                             [&](const Digit& a, const Digit& b) { return facts.less(b.stride, a.stride); });
  }
  std::vector<Pairing> pairings;
  if (!pair_digits(linked, true, pairings)) return std::nullopt;
  if (!left_over[0].empty() && !left_over[1].empty()) {
    if (!pair_digits(left_over, false, pairings)) return std::nullopt;
  } else {
    for (const Digit& digit : left_over[0]) pairings.push_back({digit, std::nullopt});
    for (const Digit& digit : left_over[1]) pairings.push_back({std::nullopt, digit});
  }
  const int larger = left_over[0].empty() && !left_over[1].empty() ? 1 : 0;
  std::ranges::reverse(pairings);
  std::ranges::stable_sort(pairings, {}, [&](const Pairing& pairing) { return pairing.at(larger).value().axis; });
  return pairings;
}

struct Link {
  std::array<Size, 2> addresses;
  bool passes_values;
  double bytes;
};

/// The accesses that the groups have in common, those that matter most first.
std::vector<Link> links(const Group& first, const Group& second, Facts& facts) {
  std::vector<Link> found;
  const std::vector<Access> later = accesses(second);
  for (const Access& a : accesses(first)) {
    for (const Access& b : later) {
      if (a.buffer != b.buffer || !lookups_in(a.address).empty() || !lookups_in(b.address).empty()) continue;
      found.push_back(
          {{a.address, b.address}, a.is_store, std::min(footprint(first, a, facts), footprint(second, b, facts))});
    }
  }
  std::ranges::stable_sort(found, std::greater(),
                           [](const Link& link) { return std::pair(link.passes_values, link.bytes); });
  return found;
}

/// Which axes are reduced, and whose reductions then run across the others.
struct Roles {
  std::vector<bool> reduced;
  int crosses = -1;
};

std::variant<Roles, std::string_view> assign_roles(const std::array<const Group*, 2>& groups,
                                                   const std::vector<Pairing>& pairings) {
  std::array<std::vector<bool>, 2> reduced;
  std::array<std::vector<bool>, 2> missing;
  for (const int side : {0, 1}) {
    reduced.at(side) =
        map(pairings, [&](const Pairing& p) { return p.at(side) && groups.at(side)->axes[p.at(side)->axis].reduced; });
    missing.at(side) = map(pairings, [&](const Pairing& p) { return !p.at(side); });
    if (groups.at(side)->has(Kind::scan) &&
        (std::ranges::count(reduced.at(side), true) != 1 || !groups.at(1 - side)->axes_where(true).empty())) {
      return "a scan joins only pointwise ops that keep its axis whole";
    }
  }
  const auto flipped = [](std::vector<bool> bits) { return bits.flip(), bits; };
  for (const int side : {0, 1}) {
    if (!contains(missing.at(side), true)) continue;
    // The smaller group must run once for each result of the larger one's reductions.
    const Group& larger = *groups.at(1 - side);
    const bool fits = missing.at(side) == reduced.at(1 - side) ||
                      (larger.reduces_across() && missing.at(side) == flipped(reduced.at(1 - side)));
    const bool scatters = std::ranges::any_of(groups.at(side)->stores, &Store::scatters);
    if (contains(reduced.at(side), true)) return "it is reduced again, over the results of many rows";
    if (!fits || scatters || larger.has(Kind::scan)) return kOtherSpace;
    return Roles{reduced.at(1 - side)};
  }
  if (!contains(reduced[0], true) || reduced[0] == reduced[1]) return Roles{reduced[1]};
  if (!contains(reduced[1], true)) return Roles{reduced[0]};
  if (reduced[0] != flipped(reduced[1])) return kOtherAxes;
  const int crosses = reduced[0].back() ? 1 : 0;
  const bool only_sums = std::ranges::all_of(groups.at(crosses)->terms, [](const Term& term) {
    return term.kind != Kind::reduce || (term.reduces(ReduceOp::sum) && !term.across);
  });
  if (!only_sums) return kOtherAxes;
  return Roles{reduced.at(1 - crosses), crosses};
}

/// A sum across the rows is complete only after the kernel, so nothing in a row may wait for it.
bool uses_column_sums_too_early(const Group& group, const std::vector<int>& level) {
  for (TermId id = 0; id < count(group.terms); ++id) {
    const Term& term = group.terms[id];
    if ((level[id] & kAfterAcross) != 0 && (level[id] & kKept) != 0) return true;
    if (term.kind == Kind::reduce && (level[term.operands[0]] & kAfterAcross) != 0) return true;
  }
  return std::ranges::any_of(group.stores, [&](const Store& store) {
    return group.reduces_across() && (level_of(group, store) == kReduced) != ((level[store.value] & kAfterAcross) != 0);
  });
}

/// An input is updated in place only if the thread that writes an element is the one that uses its old value.
bool overwrites_what_it_needs(const Group& group) {
  std::vector<TermId> shared_roots;  // what every thread of a row computes from
  for (const Term& term : group.terms) {
    if (term.kind == Kind::reduce) shared_roots.push_back(term.operands[0]);
  }
  for (const Store& store : group.stores) {
    if ((level_of(group, store) & kReduced) != 0) std::ranges::copy(inputs_of(store), std::back_inserter(shared_roots));
  }
  const std::vector<bool> shared = reachable(group, shared_roots);
  for (const Store& store : group.stores) {
    const bool is_per_row = (level_of(group, store) & kReduced) == 0;
    for (TermId id = 0; id < count(group.terms); ++id) {
      const Term& load = group.terms[id];
      if (load.buffer != store.buffer) continue;
      if (store.scatters || load.index != store.address || (is_per_row && shared[id]) || group.reduces_across())
        return true;
    }
  }
  return false;
}

Joined join_along(const std::array<const Group*, 2>& groups, const std::vector<Pairing>& pairings, Facts& facts) {
  const auto assigned = assign_roles(groups, pairings);
  if (const auto* reason = std::get_if<std::string_view>(&assigned)) return *reason;
  const auto& roles = std::get<Roles>(assigned);

  Group joined{groups[0]->place, {}, {}, {}, {}};
  std::array positions{std::vector<Size>(groups[0]->axes.size()), std::vector<Size>(groups[1]->axes.size())};
  for (int axis = 0; axis < count(pairings); ++axis) {
    const Pairing& pairing = pairings[axis];
    joined.axes.push_back({(pairing[0] ? pairing[0] : pairing[1]).value().extent, roles.reduced[axis]});
    for (const int side : {0, 1}) {
      if (const std::optional<Digit>& digit = pairing.at(side)) {
        positions.at(side)[digit->axis] = positions.at(side)[digit->axis] + joined.position(axis) * digit->unit;
      }
    }
  }

  TermTable table(joined);
  bool reads_other_elements = false;
  for (const int side : {0, 1}) {
    copy_body(*groups.at(side), positions.at(side), joined, table, [&](Term& term, TermId) -> std::optional<TermId> {
      if (term.kind == Kind::reduce && side == roles.crosses) term.across = true;
      const auto store = std::ranges::find(joined.stores, term.buffer, &Store::buffer);
      if (store == joined.stores.end()) return std::nullopt;
      reads_other_elements |= store->address != term.index;
      return store->value;
    });
  }
  if (reads_other_elements) return kOtherElements;
  if (uses_column_sums_too_early(joined, levels(joined))) return kOtherAxes;
  if (overwrites_what_it_needs(joined)) return "an input would be overwritten while it is still being read";
  Group tidy = tidy_axes(std::move(joined), facts);
  if (tidy.reduces_across() && !tidy.axes.back().reduced) return kOtherAxes;  // column sums need lanes along the rows
  return tidy;
}

}  // namespace

Joined join(const Group& first, const Group& second, const std::function<bool(BufferId)>& is_written_once,
            Facts& facts) {
  if (first.place != second.place) return "its reader runs on another device";
  for (const Access& access : accesses(second)) {
    const auto store = std::ranges::find(first.stores, access.buffer, &Store::buffer);
    if (store != first.stores.end() && (store->scatters || !is_written_once(access.buffer)))
      return "it is written in several parts";
  }
  const std::vector<Link> shared = links(first, second, facts);
  for (const Link& link : shared) {
    if (link.passes_values != shared[0].passes_values || link.bytes < shared[0].bytes) break;
    if (const auto pairings = align({&first, &second}, link.addresses, facts))
      return join_along({&first, &second}, *pairings, facts);
  }
  return kOtherElements;
}

}  // namespace braze
