#include "schedule/sweeps.h"

namespace braze {
namespace {

/// Rounds that add into one accumulator. The error of a sum grows with this, not with its length.
constexpr std::int64_t kBlockOfRounds = 64;
/// A merge looks at its elements twice, so they all need a register. More of them share the cost of a rescale.
constexpr int kMostMergedElements = 16;
/// Each column has its own merge, whose cost so many rows share even if that takes more registers.
constexpr int kLeastMergedGpuRows = 4;
constexpr int kLeastMergedCpuRows = 8;
/// Partial results that one thread asks for at a time.
constexpr std::int64_t kPartsInFlight = 8;

States carry_through_loop(Lowering& l, const Reductions& reductions, int lanes, const Size& rounds, const Size& limit,
                          const Round& round) {
  if (rounds == 1) return round(0, {});
  const auto each_field = [](const States& states, const auto& function) {
    return map(states, [&](const State& state) { return map(state, function); });
  };
  const States variables =
      each_field(initial_states(l, reductions, lanes), [&](Reg field) { return l.b.variable(field); });
  const auto current = [&] {
    States states = each_field(variables, [&](Reg variable) { return l.b.get(variable); });
    // A GPU's lanes are columns here, which have all met equally many elements. One count saves registers and
    // divisions.
    for (int i = 0; i < count(states) && l.device.is_gpu; ++i) {
      if (reductions[i].kind == Reduction::Kind::moments) states[i][1] = l.b.lanes_of(states[i][1], 0, 1);
    }
    return states;
  };
  l.loop(rounds, limit, [&](const Size& index) {
    const States next = round(index, current());
    for (int i = 0; i < count(next); ++i) {
      for (int field = 0; field < count(next[i]); ++field) l.b.set(variables[i][field], next[i][field]);
    }
  });
  return current();
}

}  // namespace

void prepare_row(Lowering& l, const Sweep& sweep, Pack& row) {
  const auto is_per_row = [&](TermId id) { return (l.level[id] & kReduced) == 0; };
  const std::vector<bool> needed = reachable(l.group, sweep.roots, is_per_row);
  for (TermId id = 0; id < count(needed); ++id) {
    if (needed[id] && is_per_row(id)) l.value(id, row);
  }
}

void load_batch(Lowering& l, const Sweep& sweep, std::span<Pack> packs, bool with_weights) {
  const auto is_known = [&](TermId id) {
    return packs[0].values.contains(id) || (packs[0].row != nullptr && (l.level[id] & kReduced) == 0);
  };
  const std::vector<bool> needed = reachable(l.group, sweep.roots, is_known);
  const bool has_kept_axes = !l.group.axes_where(false).empty();
  for (TermId id = 0; id < count(needed); ++id) {
    const Term& term = l.group.terms[id];
    const bool is_weight = has_kept_axes && l.level[id] == kReduced;
    if (!needed[id] || term.kind != Term::Kind::load || (is_weight && !with_weights)) continue;
    if (find_scan(l.group) && !lookups_in(term.index).empty()) continue;  // its address may wait for the scan
    for (Pack& pack : packs) l.value(id, pack);
  }
}

States run_batch(Lowering& l, const Sweep& sweep, std::span<Pack> packs, const States& carried, bool fold_lanes) {
  Builder& b = l.b;
  std::vector<States> elements;
  for (Pack& pack : packs) {
    // Every value is computed before any is stored, in case a store overwrites an operand.
    for (const TermId root : sweep.roots) l.value(root, pack);
    for (const int store : sweep.stores) l.store_result(store, pack);
    // A row that does not exist stores nothing, so only the conditions within the row matter.
    std::vector<Size> inside = pack.conditions;
    if (pack.row != nullptr) inside.erase(inside.begin(), inside.begin() + count(pack.row->conditions));
    elements.push_back(map(sweep.reductions, [&](const Reduction& reduction) {
      std::vector<Reg> operands =
          map(reduction.operands, [&](TermId operand) { return b.splat(l.value(operand, pack), pack.lanes); });
      if (reduction.kind == Reduction::Kind::position) operands[1] = b.cast(operands[1], l.index_dtype);
      return element_state(b, reduction, operands, l.holds(inside));
    }));
  }
  const int lanes = packs[0].lanes;
  const Spread across_lanes = [&](ScalarOp op, Reg value) { return b.fold_lanes(op, b.splat(value, lanes)); };
  const int least_rows = l.device.is_gpu ? kLeastMergedGpuRows : kLeastMergedCpuRows;
  const int at_once = std::max(kMostMergedElements / lanes, fold_lanes ? 1 : least_rows);
  States states = carried;
  for (int first = 0; first < count(elements); first += at_once) {
    std::vector<States> parts(elements.begin() + first, elements.begin() + std::min(first + at_once, count(elements)));
    if (fold_lanes) parts = {merge_each(b, sweep.reductions, parts, across_lanes)};
    if (!states.empty()) parts.push_back(states);
    states = fold_lanes && parts.size() == 1 ? parts[0] : merge_each(b, sweep.reductions, parts);
  }
  return states;
}

void run_pointwise(Lowering& l, std::span<Pack> packs) {
  const Sweep sweep = make_phases(l.group, false).sweeps.at(0);
  load_batch(l, sweep, packs);
  run_batch(l, sweep, packs, {}, false);
}

void finish_reductions(Lowering& l, const Reductions& reductions, const States& states, Pack& row) {
  for (int i = 0; i < count(reductions); ++i) {
    const std::vector<Reg> results = finish(l.b, reductions[i], states[i]);
    for (int j = 0; j < count(results); ++j) row.values[reductions[i].results[j]] = results[j];
  }
}

void store_row_results(Lowering& l, const Phases& phases, Pack& row) {
  for (const int store : phases.row_stores) l.value(l.group.stores[store].value, row);
  for (const int store : phases.row_stores) l.store_result(store, row);
}

States merge_each(Builder& b, const Reductions& reductions, const std::vector<States>& parts, const Spread& spread) {
  return map(first_integers(count(reductions)), [&](int i) {
    std::vector<State> own;
    for (const States& part : parts) {
      if (!part.empty()) own.push_back(part[i]);
    }
    const bool is_merged =
        own.size() == 1 && !spread && !contains(own[0], kNone) && reductions[i].kind != Reduction::Kind::exponentials;
    return is_merged ? own[0] : merge(b, reductions[i], own, spread);
  });
}

States initial_states(Lowering& l, const Reductions& reductions, int lanes) {
  return map(reductions, [&](const Reduction& reduction) {
    return map(initial_state(l.b, reduction, l.index_dtype), [&](Reg field) { return l.b.splat(field, lanes); });
  });
}

States accumulate(Lowering& l, const Reductions& reductions, int lanes, const Size& count, const Size& limit,
                  const Round& round) {
  const bool rounds_off = std::ranges::any_of(reductions, [](const Reduction& reduction) {
    return is_float(reduction.dtype) &&
           (reduction.op == ReduceOp::sum || reduction.kind == Reduction::Kind::exponentials);
  });
  if (!rounds_off || provably_nonnegative(kBlockOfRounds - limit))
    return carry_through_loop(l, reductions, lanes, count, limit, round);
  return carry_through_loop(l, reductions, lanes, ceil_div(count, kBlockOfRounds), ceil_div(limit, kBlockOfRounds),
                            [&](const Size& outer, const States& carried) {
                              const Size first = outer * kBlockOfRounds;
                              const States block =
                                  carry_through_loop(l, reductions, lanes, min(count - first, kBlockOfRounds),
                                                     kBlockOfRounds, [&](const Size& inner, const States& states) {
                                                       return round(l.bind(l.emit(first + inner), limit), states);
                                                     });
                              return merge_each(l.b, reductions, {block, carried});
                            });
}

StateTable::StateTable(Lowering& l, const Reductions& reductions, const Size& parts, const Size& columns,
                       Memory::Use use)
    : l_(l), reductions_(reductions), columns_(columns) {
  memories_ = map(initial_states(l, reductions, 1), [&](const State& state) {
    return map(state, [&](Reg field) {
      const DType dtype = l.b.type(field).dtype;
      return use == Memory::Use::shared ? l.shared(dtype, (parts * columns).offset())
                                        : l.scratch(dtype, parts * columns, use).second;
    });
  });
}

void StateTable::write(const States& states, const Size& part, const Size& column, const std::vector<Size>& conditions,
                       int lanes, Reg peer) {
  for (int i = 0; i < count(states); ++i) {
    for (int field = 0; field < count(states[i]); ++field) {
      l_.store(memories_[i][field], part * columns_ + column, conditions, l_.b.splat(states[i][field], lanes), peer);
    }
  }
}

States StateTable::read(const Size& part, const Size& column, const std::vector<Size>& conditions, int lanes) {
  States states = initial_states(l_, reductions_, lanes);
  for (int i = 0; i < count(states); ++i) {
    for (int field = 0; field < count(states[i]); ++field) {
      const Reg stored = l_.load(memories_[i][field], part * columns_ + column, conditions, lanes);
      states[i][field] = l_.b.select(l_.holds(conditions), stored, states[i][field]);
    }
  }
  return states;
}

States StateTable::gather(const Size& first, int stride, const Size& end, const Size& column, int lanes) {
  const Size each = ceil_div(end, stride);
  const std::int64_t most = std::max<std::int64_t>(kPartsInFlight * (lanes == 1 ? 2 : 1) / std::max(1, lanes / 4), 1);
  const int batch = static_cast<int>(each.is_constant() ? std::min(each.offset(), most) : most);
  const Size rounds = ceil_div(each, batch);
  return accumulate(l_, reductions_, lanes, rounds, rounds, [&](const Size& round, const States& carried) {
    std::vector<States> parts{carried};
    for (int i = 0; i < batch; ++i) {
      const Size part = first + (round * batch + i) * stride;
      parts.push_back(read(part, column, {end - 1 - part}, lanes));
    }
    return merge_each(l_.b, reductions_, parts);
  });
}

void when_last_to_arrive(Lowering& l, const Size& tile, const Size& tiles, const Size& parts,
                         const std::function<void()>& body) {
  Builder& b = l.b;
  b.add({Code::barrier});
  b.branch(b.apply(ScalarOp::eq, {l.take_ticket(tile, tiles, parts, true), b.cast(l.emit(parts - 1), DType::i32)}),
           body);
}

Reg scan_identity(Builder& b, const Term& scan) {
  return b.constant(identity(static_cast<ReduceOp>(scan.function), scan.dtype), scan.dtype);
}

Reg scan_step(Builder& b, const Term& scan, Reg earlier, Reg later) {
  return b.apply(combiner(static_cast<ReduceOp>(scan.function)), {earlier, later});
}

Reg scan_lanes(Builder& b, const Term& scan, Reg value) {
  const auto op = static_cast<ReduceOp>(scan.function);
  const int lanes = b.type(value).lanes;
  const Reg nothing = b.splat(
      b.constant(op == ReduceOp::sum ? to_scalar(-0.0, scan.dtype) : identity(op, scan.dtype), scan.dtype), lanes);
  for (int distance = 1; distance < lanes; distance *= 2) {
    value = scan_step(
        b, scan,
        b.pick({nothing, value}, map(first_integers(lanes), [&](int lane) { return lanes + lane - distance; })), value);
  }
  return value;
}

Reg scan_input(Lowering& l, const Term& scan, Pack& pack) {
  return l.b.splat(l.b.select(l.holds(pack.conditions), l.value(scan.operands[0], pack), scan_identity(l.b, scan)),
                   pack.lanes);
}

std::optional<TermId> find_scan(const Group& group) {
  const auto found = std::ranges::find(group.terms, Term::Kind::scan, &Term::kind);
  return found == group.terms.end() ? std::nullopt : std::optional(static_cast<TermId>(found - group.terms.begin()));
}

}  // namespace braze
