#pragma once

#include <functional>
#include <optional>
#include <unordered_map>

#include "kernel/kernel.h"

namespace braze {

/// Appends instructions to a kernel. It folds constants, computes equal values once, spreads scalars
/// over the lanes of vectors that they meet, and widens 16-bit arithmetic that the device lacks.
class Builder {
 public:
  explicit Builder(const Device& device) : device_(device) {}

  Reg add(Instruction instruction);
  Type type(Reg reg) const { return kernel.code[reg].type; }
  std::optional<Scalar> known(Reg reg) const;

  Reg constant(Scalar value, DType dtype) { return add({Code::constant, {dtype}, {}, value.integer}); }
  Reg number(Number value, DType dtype) { return constant(to_scalar(value, dtype), dtype); }
  /// A constant with the dtype of `model`.
  Reg like(Reg model, Number value) { return number(value, type(model).dtype); }
  Reg apply(ScalarOp op, std::vector<Reg> operands);
  Reg cast(Reg value, DType dtype);
  /// In these two, kNone is a condition that always holds.
  Reg select(Reg condition, Reg a, Reg b) {
    return condition == kNone ? a : apply(ScalarOp::select, {condition, a, b});
  }
  Reg both(Reg a, Reg b);

  Reg pick(const std::vector<Reg>& sources, const std::vector<int>& lanes);
  Reg lanes_of(Reg value, int first, int lanes);
  Reg splat(Reg value, int lanes);
  /// Combines the lanes pairwise into a scalar.
  Reg fold_lanes(ScalarOp op, Reg value);
  Reg shuffle(Reg value, Reg thread);

  Reg variable(Reg initial) { return add({Code::variable, type(initial), {initial}}); }
  Reg get(Reg variable) { return add({Code::get, type(variable), {variable}}); }
  void set(Reg variable, Reg value) { add({Code::set, {}, {variable, splat(value, type(variable).lanes)}}); }
  void loop(Reg count, const std::function<void(Reg)>& body);
  void branch(Reg condition, const std::function<void()>& body);

  int memory(Memory memory);
  /// The kernel, without instructions that nothing needs.
  Kernel finish();

  Kernel kernel;

 private:
  std::optional<Reg> simplify(ScalarOp op, const std::vector<Reg>& operands);
  bool may_be_negated(Reg value) const;
  Reg divide_halves(Reg a, Reg b, DType dtype);
  void scoped(Instruction opening, const std::function<void(Reg)>& body);

  const Device& device_;
  std::unordered_multimap<std::size_t, Reg> seen_;
};

}  // namespace braze
