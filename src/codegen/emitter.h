#pragma once

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include "kernel/kernel.h"

namespace braze {

/// Kernel IR to LLVM IR. A target supplies memory, threads and math; all else is here.
/// 16-bit floats are held as integers, and get a float type only for the instructions that exist.
class Emitter {
 public:
  Emitter(const Kernel& kernel, const Device& device, llvm::Module& module)
      : kernel_(kernel), device_(device), module_(module), ir_(module.getContext()) {}
  Emitter(const Emitter&) = delete;
  Emitter& operator=(const Emitter&) = delete;
  virtual ~Emitter() = default;

  virtual void emit() = 0;

 protected:
  using Value = llvm::Value*;
  using Values = llvm::SmallVector<Value, 4>;

  /// The 64 bits of a scalar argument: this one, or unless `further` is null the one that many after it.
  virtual Value scalar(int position, Value further) = 0;
  /// Loads, stores and the instructions that concern threads.
  virtual Value target_instruction(const Instruction& instruction, const Values& operands) = 0;
  /// A float function that has no instruction of its own, or a better one on this target; null for the rest.
  virtual Value math(ScalarOp op, DType dtype, const Values& operands) = 0;
  virtual Value widen_bfloat16(Value bits);
  virtual Value narrow_to_bfloat16(Value value);

  /// Emits the kernel's code at the insertion point.
  void emit_body();
  llvm::Type* type_of(Type type);
  /// `element`, with as many lanes as `model`.
  static llvm::Type* shaped(llvm::Type* element, Value model) { return model->getType()->getWithNewType(element); }
  static int lanes_of(Value value);
  Value lane(Value value, int index);
  /// A vector of what `make` gives for each lane, or a scalar for one lane.
  Value build(int lanes, const std::function<Value(int)>& make);
  Value to_memory(Value value);
  Value from_memory(Value value, DType dtype);
  /// Emits `body` under a condition, which may be null. Where that fails its value is `usual`, or else zero.
  Value when(Value condition, const std::function<Value()>& body, Value usual = nullptr);
  Value call(const std::string& name, llvm::Type* result, llvm::ArrayRef<Value> arguments);
  llvm::BasicBlock* new_block() {
    return llvm::BasicBlock::Create(ir_.getContext(), "", ir_.GetInsertBlock()->getParent());
  }
  Value stack_slot(llvm::Type* type, std::int64_t elements = 1);
  /// Starts a loop over [begin, end), which `close_scope` ends.
  Value open_loop(Value begin, Value end);
  void close_scope();

  const Kernel& kernel_;
  const Device& device_;
  llvm::Module& module_;
  llvm::IRBuilder<> ir_;

 private:
  struct Scope {
    llvm::PHINode* counter;  // null for a branch
    llvm::BasicBlock* exit;
  };

  Value instruction(const Instruction& instruction, const Values& operands);
  Value apply(ScalarOp op, DType dtype, Values operands);
  Value apply_float(ScalarOp op, const Values& operands);
  Value apply_integer(ScalarOp op, DType dtype, const Values& operands);
  Value divide_integers(ScalarOp op, bool is_signed, Value a, Value b);
  Value cast(Value value, DType from, DType to);
  Value pick(const Instruction& instruction, const Values& operands);

  std::vector<Scope> scopes_;
};

std::unique_ptr<Emitter> make_ptx_emitter(const Kernel& kernel, const Device& device, llvm::Module& module);
std::unique_ptr<Emitter> make_host_emitter(const Kernel& kernel, const Device& device, llvm::Module& module);
/// Defines the libdevice functions that the module calls.
void link_libdevice(llvm::Module& module);

}  // namespace braze
