#include "schedule/lowering.h"

#include <cmath>

#include "base/errors.h"
#include "schedule/philox.h"

namespace braze {
namespace {

using Kind = Term::Kind;
using Use = Memory::Use;

/// Leaves room for the threads of the last block, which count past the end.
constexpr std::int64_t kMostNarrowIndex = (1LL << 31) - (1LL << 26);

/// A float that is not round may be a learning rate, which changes. As an argument it costs no new kernel.
bool is_setting(const Term& constant) {
  constexpr int kMostRoundBits = 8;
  if ((constant.dtype != DType::f32 && constant.dtype != DType::f64) || !std::isfinite(constant.constant.real()))
    return false;
  int exponent = 0;
  const double digits = std::ldexp(std::frexp(constant.constant.real(), &exponent), kMostRoundBits);
  return digits != std::floor(digits);
}

bool fits_32_bits(const Group& group, Facts& facts) {
  bool fits = facts.less(product(group.extents(first_integers(count(group.axes)))), kMostNarrowIndex);
  const auto check_one = [&](const Size& index) {
    const std::optional<Bounds> range = bounds(index);
    fits = fits && range && facts.less(range->high, kMostNarrowIndex) && facts.less(-range->low, kMostNarrowIndex);
  };
  const auto check = [&](const Size& index) {
    check_one(index);
    for_each_atom(index, [&](const Atom& atom) {
      if (atom.varies && !atom.is_leaf()) check_one(atom.left), check_one(atom.right);
    });
  };
  for (const Term& term : group.terms) {
    if (varies(term.index) || term.kind != Kind::index) check(term.index);
    std::ranges::for_each(term.guards, check);
  }
  for (const Store& store : group.stores) check(store.address);
  return fits;
}

}  // namespace

Lowering::Lowering(const Group& group, std::vector<Buffer>& buffers, const Device& device, Facts& facts)
    : Indexer(device, facts, device.is_gpu && fits_32_bits(group, facts) ? DType::i32 : DType::i64),
      group(group),
      level(levels(group)),
      buffers_(buffers) {}

void Lowering::await_predecessor() {
  if (device.overlaps_launches && !b.kernel.follows())
    b.add({Code::follow, {}, {argument({.kind = ScalarArgument::Kind::is_followed}, DType::boolean)}});
}

Reg Lowering::value(TermId id, Pack& pack) {
  Pack& owner = pack.row != nullptr && (level[id] & kReduced) == 0 ? *pack.row : pack;
  if (const auto known = owner.values.find(id); known != owner.values.end()) return known->second;
  const Reg result = compute(id, owner);
  return owner.values[id] = result;
}

Size Lowering::resolve(const Size& index, Pack& pack) {
  return substitute(index, [&](const Atom& leaf) -> std::optional<Size> {
    if (leaf.kind == Atom::Kind::lookup) return bind(value(leaf.id, pack), leaf.left);
    return leaf.varies ? std::optional(pack.at[leaf.id]) : std::nullopt;
  });
}

std::vector<Size> Lowering::conditions(const Term& term, Pack& pack) {
  std::vector<Size> all = pack.conditions;
  for (const Size& guard : term.guards) all.push_back(resolve(guard, pack));
  return all;
}

Reg Lowering::compute(TermId id, Pack& pack) {
  const Term& term = group.terms[id];
  const auto operands = [&] { return map(term.operands, [&](TermId operand) { return value(operand, pack); }); };
  switch (term.kind) {
    case Kind::constant:
      if (!is_setting(term)) return b.constant(term.constant, term.dtype);
      return argument({static_cast<std::int64_t>(encode(term.constant, term.dtype)), ScalarArgument::Kind::float_bits},
                      term.dtype);
    case Kind::index:
      if (term.index.is_constant()) return b.number(term.index.offset(), term.dtype);
      return varies(term.index) ? b.cast(emit(resolve(term.index, pack)), term.dtype)
                                : argument({term.index}, term.dtype);
    case Kind::test: {
      const Reg test = holds({resolve(term.index, pack)});
      return test == kNone ? b.number(1, DType::boolean) : test;
    }
    case Kind::load: return load_term(id, pack);
    case Kind::argument: return argument({term.index, ScalarArgument::Kind::element, term.buffer}, term.dtype);
    case Kind::apply: {
      const auto op = static_cast<ScalarOp>(term.function);
      if (op == ScalarOp::eq && group.terms[term.operands[0]].kind == Kind::index &&
          varies(group.terms[term.operands[0]].index)) {
        return is_at(resolve(group.terms[term.operands[0]].index, pack), value(term.operands[1], pack));
      }
      return b.apply(term.ignores_nan ? unchecked(op) : op, operands());
    }
    case Kind::cast: return b.cast(operands()[0], term.dtype);
    case Kind::bitcast: {
      const Reg source = operands()[0];
      return b.add({Code::bitcast, {term.dtype, b.type(source).lanes}, {source}});
    }
    case Kind::random:
      return random_bits(*this, operands()[0], argument({term.function}, DType::u32), resolve(term.index, pack),
                         pack.lanes);
    case Kind::check: return check(term, pack);
    default: bug("t{} is needed before its reduction has finished", id);
  }
}

Reg Lowering::load_term(TermId id, Pack& pack) {
  const Term& term = group.terms[id];
  if (const auto detour = load_detours.find(id); detour != load_detours.end())
    return load(detour->second.memory, detour->second.address(pack), conditions(term, pack), pack.lanes);
  const int memory = memory_of(term.buffer);
  const Size address = resolve(term.index, pack);
  const bool may_share = is_plain(term) && b.kernel.memories[memory].use == Use::read;
  const auto fewer = may_share ? conditions_of_broadcast(term.index, pack) : std::nullopt;
  return load(memory, address, fewer ? *fewer : conditions(term, pack), pack.lanes);
}

/// A broadcast value exists wherever its own axes do. Packs that differ only along the others then share its load.
std::optional<std::vector<Size>> Lowering::conditions_of_broadcast(const Size& address, const Pack& pack) const {
  std::vector<Size> own;
  for (int axis = 0; axis < count(group.axes); ++axis) {
    if (!depends_on(address, axis)) continue;
    for (const Size& condition : {pack.at[axis], group.axes[axis].extent - 1 - pack.at[axis]}) {
      if (provably_nonnegative(condition)) continue;
      if (!contains(pack.conditions, condition)) return std::nullopt;
      own.push_back(condition);
    }
  }
  return own;
}

/// Compares in the index type, so that a one-hot row costs one narrow comparison for each element.
Reg Lowering::is_at(const Size& position, Reg target) {
  const Reg narrow = b.cast(target, index_dtype);
  const Reg nowhere = b.constant(identity(ReduceOp::max, index_dtype), index_dtype);
  const Reg wanted = index_dtype == DType::i64
                         ? target
                         : b.select(b.apply(ScalarOp::eq, {b.cast(narrow, DType::i64), target}), narrow, nowhere);
  const Size start = at_lane(position, 0);
  return compare_lanes(ScalarOp::eq, position - start, b.apply(ScalarOp::sub, {wanted, emit(start)}));
}

Reg Lowering::check(const Term& term, Pack& pack) {
  const Reg checked = value(term.operands[0], pack);
  const Reg is_bad = static_cast<Fault>(term.function) == Fault::zero_division
                         ? b.apply(ScalarOp::eq, {checked, b.like(checked, 0)})
                         : b.apply(ScalarOp::le, {b.cast(emit(term.index), DType::u64), b.cast(checked, DType::u64)});
  if (b.known(is_bad) != Scalar{0}) {
    b.add({Code::trap,
           {},
           {b.fold_lanes(ScalarOp::bit_or, b.both(is_bad, holds(conditions(term, pack))))},
           term.function});
  }
  return checked;
}

void Lowering::store_result(int store_id, Pack& pack) {
  const Store& target = group.stores[store_id];
  const Reg result = b.splat(value(target.value, pack), pack.lanes);
  const auto detour = store_detours.find(store_id);
  if (detour != store_detours.end())
    store(detour->second.memory, detour->second.address(pack), pack.conditions, result);
  else store(memory_of(target.buffer), resolve(target.address, pack), pack.conditions, result);
}

Reg Lowering::load_global(const Access& access, Pack pack) {
  const Size address = resolve(access.address, pack);
  return b.splat(load(memory_of(access.buffer), address, conditions(group.terms[access.id], pack), pack.lanes),
                 pack.lanes);
}

void Lowering::store_global(const Access& access, const Pack& pack, Reg value) {
  store(memory_of(access.buffer), pack.place(access.address), pack.conditions, value);
}

int Lowering::memory_of(BufferId buffer) {
  if (const auto known = memories_.find(buffer); known != memories_.end()) return known->second;
  const auto store = std::ranges::find(group.stores, buffer, &Store::buffer);
  Use use = Use::read;
  if (store != group.stores.end()) use = store->scatters ? Use::scattered : Use::written;
  if (use == Use::written && std::ranges::count(group.terms, buffer, &Term::buffer) > 0) use = Use::updated;
  return memories_[buffer] = b.memory({use, buffers_[buffer].type.dtype});
}

std::pair<BufferId, int> Lowering::scratch(DType dtype, const Size& elements, Use use) {
  buffers_.push_back({{dtype, {elements}, group.place}, {1}});
  const BufferId buffer = count(buffers_) - 1;
  return {buffer, memories_[buffer] = b.memory({use, dtype})};
}

Reg Lowering::take_ticket(const Size& counter, const Size& how_many, const Size& takers, bool orders_memory) {
  counters_ = {how_many};
  const int memory = memories_[kCounters] = b.memory({Use::counters, DType::i32});
  const int drawn = shared(DType::i32, 1);
  const Reg last = b.cast(emit(takers - 1), DType::i32);
  when({-thread()}, [&] {
    store(drawn, 0, {}, b.add({Code::ticket, {DType::i32}, {emit(counter), last}, orders_memory ? 1 : 0, memory}));
  });
  b.add({Code::barrier});
  return load(drawn, 0, {}, 1);
}

Launch Lowering::finish(const Size& blocks, std::string description) {
  std::map<int, BufferId> by_memory;
  for (const auto& [buffer, memory] : memories_) by_memory[memory] = buffer;
  return {b.finish(),
          blocks,
          1,
          map(by_memory, [](const auto& entry) { return entry.second; }),
          scalars,
          counters_,
          std::move(description)};
}

}  // namespace braze
