#include "fuse/group.h"

#include <fmt/format.h>

namespace braze {
namespace {

using Kind = Term::Kind;

int level_of(const Group& group, const Size& index, const std::vector<int>& term_levels) {
  int level = kUniform;
  for_each_atom(index, [&](const Atom& atom) {
    if (atom.kind == Atom::Kind::variable) level |= group.axes[atom.id].reduced ? kReduced : kKept;
    if (atom.kind == Atom::Kind::lookup) level |= term_levels[atom.id];
  });
  return level;
}

std::string describe(const Term& term) {
  constexpr std::array<std::string_view, 12> kNames{"constant", "index",   "test",   "load",  "argument", "",
                                                    "cast",     "bitcast", "random", "check", "reduce.",  "scan."};
  std::string text(kNames.at(static_cast<int>(term.kind)));
  if (term.kind == Kind::apply) text += name(static_cast<ScalarOp>(term.function));
  if (term.kind >= Kind::reduce) text += name(static_cast<ReduceOp>(term.function));
  if (term.across) text += ".across";
  if (term.ignores_nan) text += ".unchecked";
  if (term.kind == Kind::constant) text += " " + to_string(term.constant, term.dtype);
  for (const TermId operand : term.operands) text += fmt::format(" t{}", operand);
  if (term.buffer >= 0) text += fmt::format(" b{}", term.buffer);
  if (term.kind == Kind::load || term.index != 0)
    text += fmt::format("{}[{}]", term.buffer >= 0 ? "" : " ", to_string(term.index));
  if (!term.guards.empty()) text += " where " + to_string(term.guards) + " >= 0";
  return text;
}

}  // namespace

std::vector<Size> Group::positions() const {
  return map(first_integers(count(axes)), [&](int axis) { return position(axis); });
}

Size Group::dense_position(const std::vector<int>& which) const {
  return dot(map(which, [&](int axis) { return position(axis); }), row_major_strides(extents(which)));
}

std::vector<int> Group::axes_where(bool reduced) const {
  std::vector<int> which = first_integers(count(axes));
  std::erase_if(which, [&](int axis) { return axes[axis].reduced != reduced; });
  return which;
}

Shape Group::extents(const std::vector<int>& which) const {
  return map(which, [&](int axis) { return axes[axis].extent; });
}

bool Group::has(Kind kind) const { return std::ranges::count(terms, kind, &Term::kind) > 0; }
bool Group::reduces_across() const { return std::ranges::any_of(terms, &Term::across); }

TermId TermTable::add(Term term) {
  const std::size_t hash =
      hash_all(term.kind, term.operands, term.function, term.index, term.buffer, term.constant.integer);
  for (auto [entry, end] = seen_.equal_range(hash); entry != end; ++entry) {
    if (group_.terms[entry->second] == term) return entry->second;
  }
  group_.terms.push_back(std::move(term));
  return seen_.emplace(hash, count(group_.terms) - 1)->second;
}

TermId TermTable::apply(ScalarOp op, std::vector<TermId> operands) {
  const DType dtype = result_dtype(op, group_.terms[operands.back()].dtype);
  return add({.kind = Kind::apply, .dtype = dtype, .operands = std::move(operands), .function = static_cast<int>(op)});
}

std::vector<TermId> lookups_in(const Size& index) {
  std::vector<TermId> found;
  for_each_atom(index, [&](const Atom& atom) {
    if (atom.kind == Atom::Kind::lookup) add_once(found, atom.id);
  });
  return found;
}

std::vector<TermId> inputs_of(const Term& term) {
  std::vector<TermId> inputs = term.operands;
  std::ranges::copy(lookups_in(term.index), std::back_inserter(inputs));
  for (const Size& guard : term.guards) std::ranges::copy(lookups_in(guard), std::back_inserter(inputs));
  return inputs;
}

std::vector<TermId> inputs_of(const Store& store) {
  std::vector<TermId> inputs = lookups_in(store.address);
  inputs.push_back(store.value);
  return inputs;
}

std::vector<bool> reachable(const Group& group, const std::vector<TermId>& roots,
                            const std::function<bool(TermId)>& stop) {
  std::vector<bool> marked(group.terms.size());
  for (const TermId root : roots) marked[root] = true;
  for (TermId id = count(group.terms) - 1; id >= 0; --id) {
    if (!marked[id] || (stop && stop(id))) continue;
    for (const TermId input : inputs_of(group.terms[id])) marked[input] = true;
  }
  return marked;
}

std::vector<int> levels(const Group& group) {
  std::vector<int> result;
  for (const Term& term : group.terms) {
    int level = level_of(group, term.index, result);
    for (const Size& guard : term.guards) level |= level_of(group, guard, result);
    for (const TermId operand : term.operands) level |= result[operand];
    if (term.kind == Kind::reduce) level = (level & kAfterAcross) | (term.across ? kReduced | kAfterAcross : kKept);
    if (term.kind == Kind::scan) level |= kElement;
    result.push_back(level);
  }
  return result;
}

int level_of(const Group& group, const Store& store) {
  if (store.scatters) return group.axes_where(true).empty() ? kKept : kElement;
  return level_of(group, store.address, {});
}

std::vector<Access> accesses(const Group& group) {
  std::vector<Access> all;
  for (TermId id = 0; id < count(group.terms); ++id) {
    const Term& term = group.terms[id];
    if (term.buffer >= 0) all.push_back({term.buffer, term.index, term.dtype, false, id});
  }
  for (int id = 0; id < count(group.stores); ++id) {
    const Store& store = group.stores[id];
    all.push_back({store.buffer, store.address, group.terms[store.value].dtype, true, id});
  }
  return all;
}

double footprint(const Group& group, const Access& access, Facts& facts) {
  std::vector<Size> addresses{access.address};
  if (const std::vector<TermId> lookups = lookups_in(access.address); !lookups.empty()) {
    const std::vector<bool> feeds = reachable(group, lookups);
    for (TermId id = 0; id < count(feeds); ++id) {
      if (feeds[id]) addresses.push_back(group.terms[id].index);
    }
  }
  double total = bytes(access.dtype);
  for (int axis = 0; axis < count(group.axes); ++axis) {
    if (std::ranges::any_of(addresses, [&](const Size& address) { return depends_on(address, axis); })) {
      total *= static_cast<double>(facts.ceiling(group.axes[axis].extent));
    }
  }
  return total;
}

void copy_body(const Group& source, const std::vector<Size>& positions, Group& target, TermTable& table,
               const std::function<std::optional<TermId>(Term&, TermId)>& replace) {
  std::vector<TermId> roots;
  for (const Store& store : source.stores) std::ranges::copy(inputs_of(store), std::back_inserter(roots));
  const std::vector<bool> needed = reachable(source, roots);
  std::vector<TermId> copies(source.terms.size(), -1);
  const Substitution move = [&](const Atom& leaf) -> std::optional<Size> {
    if (leaf.kind == Atom::Kind::lookup) return lookup(copies[leaf.id], leaf.left);
    if (leaf.kind == Atom::Kind::symbol) return std::nullopt;
    const Atom* same = sole_atom(positions[leaf.id]);
    const bool stays = same != nullptr && same->hash == leaf.hash && same->id == leaf.id && same->left == leaf.left;
    return stays ? std::nullopt : std::optional(positions[leaf.id]);
  };
  for (TermId id = 0; id < count(source.terms); ++id) {
    if (!needed[id]) continue;
    Term term = source.terms[id];
    for (TermId& operand : term.operands) operand = copies[operand];
    term.index = substitute(term.index, move);
    for (Size& guard : term.guards) guard = substitute(guard, move);
    const std::optional<TermId> replacement = replace ? replace(term, id) : std::nullopt;
    copies[id] = replacement ? *replacement : table.add(std::move(term));
  }
  for (const Store& store : source.stores) {
    target.stores.push_back({store.buffer, substitute(store.address, move), copies[store.value], store.scatters});
  }
  target.nodes.insert(target.nodes.end(), source.nodes.begin(), source.nodes.end());
}

Group with_axes(const Group& group, std::vector<Axis> axes, const std::vector<Size>& positions) {
  Group result{group.place, std::move(axes), {}, {}, {}};
  TermTable table(result);
  copy_body(group, positions, result, table);
  return result;
}

Group without_unused_terms(const Group& group) { return with_axes(group, group.axes, group.positions()); }

std::string to_text(const Group& group) {
  std::string text = "group on " + name(group.place);
  for (int i = 0; i < count(group.axes); ++i) {
    text +=
        fmt::format(", {} i{} < {}", group.axes[i].reduced ? "reduced" : "kept", i, to_string(group.axes[i].extent));
  }
  for (TermId id = 0; id < count(group.terms); ++id) {
    text += fmt::format("\n  t{} = {} : {}", id, describe(group.terms[id]), name(group.terms[id].dtype));
  }
  for (const Store& store : group.stores)
    text += fmt::format("\n  b{}[{}] = t{}", store.buffer, to_string(store.address), store.value);
  return text + "\n";
}

}  // namespace braze
