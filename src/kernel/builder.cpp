#include "kernel/builder.h"

#include "base/containers.h"

namespace braze {
namespace {

/// Ops whose 16-bit instruction gives the same bits as computing in float32 and rounding.
bool is_exact_in_half(ScalarOp op) { return op == ScalarOp::add || op == ScalarOp::sub || op == ScalarOp::mul; }

bool is_extreme(ScalarOp op) { return op == ScalarOp::max || op == ScalarOp::min; }

}  // namespace

bool Builder::may_be_negated(Reg value) const {
  const Instruction& source = kernel.code[value];
  if (source.code == Code::apply) return !is_extreme(source.op());
  const bool only_moves = source.code == Code::pick || source.code == Code::cast || source.code == Code::bitcast;
  return only_moves && std::ranges::any_of(source.operands, [&](Reg operand) { return may_be_negated(operand); });
}

Reg Builder::add(Instruction instruction) {
  const Reg next = count(kernel.code);
  const bool reads_changing_memory =
      instruction.code == Code::load && kernel.memories[instruction.memory].use > Memory::Use::updated;
  if (instruction.code <= Code::load && !reads_changing_memory) {
    const std::size_t hash =
        hash_all(instruction.code, instruction.operands, instruction.immediate, instruction.lanes, instruction.memory);
    for (auto [entry, end] = seen_.equal_range(hash); entry != end; ++entry) {
      if (kernel.code[entry->second] == instruction) return entry->second;
    }
    seen_.emplace(hash, next);
  }
  kernel.code.push_back(std::move(instruction));
  return next;
}

std::optional<Scalar> Builder::known(Reg reg) const {
  return kernel.code[reg].code == Code::constant ? std::optional(Scalar{kernel.code[reg].immediate}) : std::nullopt;
}

std::optional<Reg> Builder::simplify(ScalarOp op, const std::vector<Reg>& operands) {
  const DType dtype = type(operands.back()).dtype;
  if (std::ranges::all_of(operands, [&](Reg operand) { return known(operand).has_value(); })) {
    auto values = map(operands, [&](Reg operand) { return Scalar{kernel.code[operand].immediate}; });
    values.resize(3);
    return constant(evaluate(op, dtype, values[0], values[1], values[2]), result_dtype(op, dtype));
  }
  if (op == ScalarOp::select) {
    if (const std::optional<Scalar> condition = known(operands[0])) return operands[condition->integer != 0 ? 1 : 2];
    if (operands[1] == operands[2]) return operands[1];
  }
  if (op == ScalarOp::div && known(operands[1]) == to_scalar(1, dtype)) return operands[0];
  if (op != ScalarOp::add && op != ScalarOp::mul) return std::nullopt;
  // -0 is the identity of addition: x + 0 turns -0 into +0.
  const Scalar neutral = to_scalar(op == ScalarOp::add ? -0.0 : 1.0, dtype);
  for (const int side : {0, 1}) {
    if (known(operands[side]) == neutral) return operands[1 - side];
  }
  return std::nullopt;
}

Reg Builder::apply(ScalarOp op, std::vector<Reg> operands) {
  const DType dtype = type(operands.back()).dtype;
  if (is_half(dtype) && op != ScalarOp::select && !(is_exact_in_half(op) && device_.computes_in(dtype))) {
    for (Reg& operand : operands) operand = cast(operand, DType::f32);
    if (op == ScalarOp::div && device_.is_gpu) return cast(divide_halves(operands[0], operands[1], dtype), dtype);
    return cast(apply(op, operands), result_dtype(op, dtype));
  }
  const int lanes = std::ranges::max(map(operands, [&](Reg operand) { return type(operand).lanes; }));
  if (const std::optional<Reg> simpler = simplify(op, operands)) return splat(*simpler, lanes);
  if (is_extreme(op) && is_integer(dtype) && bytes(dtype) <= 4 && device_.capability >= 90) {
    // ptxas 13.0 folds a negation into its three-way integer min and max, which then ignore it.
    for (Reg& operand : operands)
      operand = may_be_negated(operand) ? add({Code::opaque, type(operand), {operand}}) : operand;
  }
  for (int i = op == ScalarOp::select ? 1 : 0; i < count(operands); ++i) operands[i] = splat(operands[i], lanes);
  return add({Code::apply, {result_dtype(op, dtype), lanes}, std::move(operands), static_cast<int>(op)});
}

/// A float32 quotient that rounds to the same 16 bits as IEEE division, which on a GPU is a branchy
/// subroutine. No quotient of two bfloat16 values lies within 2^-17 of a tie, or of float16 within 2^-23.
Reg Builder::divide_halves(Reg a, Reg b, DType dtype) {
  const auto times = [&](Reg x, Reg y) { return apply(ScalarOp::mul, {x, y}); };
  if (dtype == DType::bf16) {  // the quick reciprocal flushes what is tiny or huge
    const Reg size = apply(ScalarOp::abs, {b});
    const Reg scale = select(apply(ScalarOp::lt, {size, like(b, 0x1p-100)}), like(b, 0x1p40),
                             select(apply(ScalarOp::lt, {like(b, 0x1p100), size}), like(b, 0x1p-40), like(b, 1)));
    b = times(b, scale);
    a = times(a, scale);
  }
  const Reg reciprocal = apply(ScalarOp::quick_reciprocal, {b});
  const Reg quotient = times(a, reciprocal);
  // One correction, which also settles exact ties. Zeros and infinities must come through it as they are.
  const Reg error = apply(ScalarOp::fma, {apply(ScalarOp::neg, {quotient}), b, a});
  const Reg corrected = apply(ScalarOp::fma, {error, reciprocal, quotient});
  return select(apply(ScalarOp::lt, {like(b, 0), apply(ScalarOp::abs, {corrected})}), corrected, quotient);
}

Reg Builder::cast(Reg value, DType dtype) {
  const Type from = type(value);
  if (from.dtype == dtype) return value;
  if (const std::optional<Scalar> scalar = known(value))
    return splat(constant(convert(*scalar, from.dtype, dtype), dtype), from.lanes);
  // As in eager, 16-bit floats convert by way of float32.
  if ((is_half(from.dtype) && dtype != DType::f32) || (is_half(dtype) && from.dtype != DType::f32))
    return cast(cast(value, DType::f32), dtype);
  const Instruction& source = kernel.code[value];
  if (source.code == Code::cast && is_half(dtype) && type(source.operands[0]).dtype == dtype) return source.operands[0];
  return add({Code::cast, {dtype, from.lanes}, {value}});
}

Reg Builder::both(Reg a, Reg b) {
  if (a == kNone || b == kNone || a == b) return std::max(a, b);
  return apply(ScalarOp::bit_and, {a, b});
}

Reg Builder::pick(const std::vector<Reg>& sources, const std::vector<int>& lanes) {
  const Type result{type(sources[0]).dtype, count(lanes)};
  if (sources.size() == 1) {
    const Instruction source = kernel.code[sources[0]];
    if (lanes == first_integers(source.type.lanes)) return sources[0];
    if (source.code == Code::constant) return add({Code::constant, result, {}, source.immediate});
    if (source.code == Code::pick && source.operands.size() == 1) {
      return pick(source.operands, map(lanes, [&](int lane) { return source.lanes[lane]; }));
    }
  }
  return add({Code::pick, result, sources, 0, -1, lanes});
}

Reg Builder::lanes_of(Reg value, int first, int lanes) {
  return pick({value}, map(first_integers(lanes), [&](int lane) { return first + lane; }));
}

Reg Builder::splat(Reg value, int lanes) {
  return type(value).lanes == lanes ? value : pick({value}, std::vector<int>(lanes, 0));
}

Reg Builder::fold_lanes(ScalarOp op, Reg value) {
  for (int half = type(value).lanes / 2; half > 0; half /= 2)
    value = apply(op, {lanes_of(value, 0, half), lanes_of(value, half, half)});
  return value;
}

Reg Builder::shuffle(Reg value, Reg thread) {
  if (known(value)) return value;
  const std::vector<int> lanes = first_integers(type(value).lanes);
  return pick(
      map(lanes,
          [&](int lane) { return add({Code::shuffle, {type(value).dtype}, {lanes_of(value, lane, 1), thread}}); }),
      lanes);
}

void Builder::scoped(Instruction opening, const std::function<void(Reg)>& body) {
  const Reg start = add(std::move(opening));
  body(start);
  add({Code::end});
  std::erase_if(seen_, [&](const auto& entry) { return entry.second > start; });
}

void Builder::loop(Reg count, const std::function<void(Reg)>& body) {
  scoped({Code::loop, type(count), {count}}, body);
}

void Builder::branch(Reg condition, const std::function<void()>& body) {
  if (condition == kNone) body();
  else scoped({Code::branch, {}, {condition}}, [&](Reg) { body(); });
}

int Builder::memory(Memory memory) {
  kernel.memories.push_back(memory);
  return count(kernel.memories) - 1;
}

Kernel Builder::finish() {
  std::vector<Instruction> all = std::move(kernel.code);
  std::vector<bool> needed(all.size());
  for (Reg reg = count(all) - 1; reg >= 0; --reg) {
    needed[reg] = needed[reg] || all[reg].has_effect();
    for (const Reg operand : all[reg].operands) {
      if (needed[reg] && operand != kNone) needed[operand] = true;
    }
  }
  kernel.code.clear();
  std::vector<Reg> renumbered(all.size());
  for (Reg reg = 0; reg < count(all); ++reg) {
    if (!needed[reg]) continue;
    for (Reg& operand : all[reg].operands) operand = operand == kNone ? kNone : renumbered[operand];
    renumbered[reg] = count(kernel.code);
    kernel.code.push_back(std::move(all[reg]));
  }
  return std::move(kernel);
}

}  // namespace braze
