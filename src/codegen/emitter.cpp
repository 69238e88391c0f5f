#include "codegen/emitter.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>

#include "base/containers.h"
#include "base/errors.h"

namespace braze {

using llvm::Intrinsic::ID;

llvm::Type* Emitter::type_of(Type type) {
  llvm::Type* element = ir_.getIntNTy(type.dtype == DType::boolean ? 1 : 8 * bytes(type.dtype));
  if (type.dtype == DType::f32) element = ir_.getFloatTy();
  if (type.dtype == DType::f64) element = ir_.getDoubleTy();
  return type.lanes == 1 ? element : llvm::FixedVectorType::get(element, type.lanes);
}

int Emitter::lanes_of(Value value) {
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(value->getType());
  return vector == nullptr ? 1 : static_cast<int>(vector->getNumElements());
}

Emitter::Value Emitter::lane(Value value, int index) {
  return value->getType()->isVectorTy() ? ir_.CreateExtractElement(value, index) : value;
}

Emitter::Value Emitter::build(int lanes, const std::function<Value(int)>& make) {
  Value first = make(0);
  if (lanes == 1) return first;
  Value vector = llvm::PoisonValue::get(llvm::FixedVectorType::get(first->getType(), lanes));
  for (int i = 0; i < lanes; ++i) vector = ir_.CreateInsertElement(vector, i == 0 ? first : make(i), i);
  return vector;
}

Emitter::Value Emitter::to_memory(Value value) {
  return value->getType()->isIntOrIntVectorTy(1) ? ir_.CreateZExt(value, shaped(ir_.getInt8Ty(), value)) : value;
}

Emitter::Value Emitter::from_memory(Value value, DType dtype) {
  return dtype == DType::boolean ? ir_.CreateIsNotNull(value) : value;
}

Emitter::Value Emitter::when(Value condition, const std::function<Value()>& body, Value usual) {
  if (condition == nullptr) return body();
  llvm::BasicBlock* before = ir_.GetInsertBlock();
  llvm::BasicBlock* inside = new_block();
  llvm::BasicBlock* after = new_block();
  ir_.CreateCondBr(condition, inside, after,
                   usual == nullptr ? nullptr : llvm::MDBuilder(ir_.getContext()).createUnlikelyBranchWeights());
  ir_.SetInsertPoint(inside);
  Value value = body();
  inside = ir_.GetInsertBlock();
  if (inside->getTerminator() == nullptr) ir_.CreateBr(after);
  ir_.SetInsertPoint(after);
  if (value == nullptr || value->getType()->isVoidTy()) return nullptr;
  llvm::PHINode* result = ir_.CreatePHI(value->getType(), 2);
  result->addIncoming(value, inside);
  result->addIncoming(usual != nullptr ? usual : llvm::Constant::getNullValue(value->getType()), before);
  return result;
}

Emitter::Value Emitter::call(const std::string& name, llvm::Type* result, llvm::ArrayRef<Value> arguments) {
  const auto types = map(arguments, [](Value argument) { return argument->getType(); });
  return ir_.CreateCall(module_.getOrInsertFunction(name, llvm::FunctionType::get(result, types, false)), arguments);
}

Emitter::Value Emitter::stack_slot(llvm::Type* type, std::int64_t elements) {
  llvm::BasicBlock& entry = ir_.GetInsertBlock()->getParent()->getEntryBlock();
  llvm::AllocaInst* slot = llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type, ir_.getInt64(elements));
  if (elements > 1) slot->setAlignment(llvm::Align(device_.vector_bytes));
  return slot;
}

Emitter::Value Emitter::open_loop(Value begin, Value end) {
  llvm::BasicBlock* before = ir_.GetInsertBlock();
  llvm::BasicBlock* head = new_block();
  llvm::BasicBlock* body = new_block();
  ir_.CreateBr(head);
  ir_.SetInsertPoint(head);
  llvm::PHINode* counter = ir_.CreatePHI(begin->getType(), 2);
  counter->addIncoming(begin, before);
  scopes_.push_back({counter, new_block()});
  ir_.CreateCondBr(ir_.CreateICmpSLT(counter, end), body, scopes_.back().exit);
  ir_.SetInsertPoint(body);
  return counter;
}

void Emitter::close_scope() {
  const auto [counter, exit] = scopes_.back();
  scopes_.pop_back();
  if (counter == nullptr) {
    ir_.CreateBr(exit);
  } else {
    counter->addIncoming(ir_.CreateNSWAdd(counter, llvm::ConstantInt::get(counter->getType(), 1)),
                         ir_.GetInsertBlock());
    // The schedule has done the unrolling. This keeps ptxas from doing more.
    llvm::LLVMContext& context = ir_.getContext();
    llvm::MDNode* hints = llvm::MDNode::getDistinct(
        context, {nullptr, llvm::MDNode::get(context, llvm::MDString::get(context, "llvm.loop.unroll.disable"))});
    hints->replaceOperandWith(0, hints);
    ir_.CreateBr(counter->getParent())->setMetadata(llvm::LLVMContext::MD_loop, hints);
  }
  ir_.SetInsertPoint(exit);
}

void Emitter::emit_body() {
  std::vector<Value> values;
  for (const Instruction& next : kernel_.code) {
    Values operands;
    for (const Reg operand : next.operands) operands.push_back(operand == kNone ? nullptr : values[operand]);
    values.push_back(instruction(next, operands));
  }
}

Emitter::Value Emitter::instruction(const Instruction& instruction, const Values& operands) {
  const auto [dtype, lanes] = instruction.type;
  llvm::Type* type = type_of(instruction.type);
  const auto from_bits = [&](Value bits) {
    return ir_.CreateBitCast(ir_.CreateTrunc(bits, ir_.getIntNTy(type->getScalarSizeInBits())), type->getScalarType());
  };
  const auto source_dtype = [&] { return kernel_.code[instruction.operands.back()].type.dtype; };
  switch (instruction.code) {
    case Code::constant: {
      Value element = from_bits(ir_.getInt64(encode({instruction.immediate}, dtype)));
      return lanes == 1 ? element : ir_.CreateVectorSplat(lanes, element);
    }
    case Code::parameter:
      return from_bits(scalar(static_cast<int>(instruction.immediate), operands.empty() ? nullptr : operands[0]));
    case Code::ramp: return ir_.CreateStepVector(type);
    case Code::apply: return apply(instruction.op(), source_dtype(), operands);
    case Code::cast: return cast(operands[0], source_dtype(), dtype);
    case Code::bitcast: return ir_.CreateBitCast(operands[0], type);
    case Code::pick: return pick(instruction, operands);
    case Code::variable: {
      Value slot = stack_slot(type);
      ir_.CreateStore(operands[0], slot);
      return slot;
    }
    case Code::get: return ir_.CreateLoad(type, operands[0]);
    case Code::set: return ir_.CreateStore(operands[1], operands[0]);
    case Code::loop: return open_loop(llvm::ConstantInt::get(type, 0), operands[0]);
    case Code::branch: {
      llvm::BasicBlock* body = new_block();
      scopes_.push_back({nullptr, new_block()});
      ir_.CreateCondBr(operands[0], body, scopes_.back().exit);
      ir_.SetInsertPoint(body);
      return nullptr;
    }
    case Code::end: close_scope(); return nullptr;
    default: return target_instruction(instruction, operands);
  }
}

Emitter::Value Emitter::pick(const Instruction& instruction, const Values& operands) {
  const int lanes = instruction.type.lanes;
  const bool are_like_vectors = lanes_of(operands[0]) > 1 && std::ranges::all_of(operands, [&](Value operand) {
                                  return operand->getType() == operands[0]->getType();
                                });
  if (lanes > 1 && are_like_vectors) {
    return ir_.CreateShuffleVector(operands.size() == 1 ? operands[0] : llvm::concatenateVectors(ir_, operands),
                                   instruction.lanes);
  }
  if (lanes > 1 && operands.size() == 1) return ir_.CreateVectorSplat(lanes, operands[0]);
  return build(lanes, [&](int i) {
    int source = 0;
    for (i = instruction.lanes[i]; i >= lanes_of(operands[source]); ++source) i -= lanes_of(operands[source]);
    return lane(operands[source], i);
  });
}

Emitter::Value Emitter::apply(ScalarOp op, DType dtype, Values operands) {
  if (op == ScalarOp::select) return ir_.CreateSelect(operands[0], operands[1], operands[2]);
  if (!is_float(dtype)) return apply_integer(op, dtype, operands);
  if (!is_half(dtype)) {
    Value special = math(op, dtype, operands);
    return special != nullptr ? special : apply_float(op, operands);
  }
  llvm::Type* bits = operands[0]->getType();
  for (Value& operand : operands)
    operand = ir_.CreateBitCast(operand, shaped(dtype == DType::f16 ? ir_.getHalfTy() : ir_.getBFloatTy(), operand));
  return ir_.CreateBitCast(apply_float(op, operands), bits);
}

Emitter::Value Emitter::apply_float(ScalarOp op, const Values& operands) {
  Value a = operands[0];
  Value b = operands.back();
  const auto intrinsic = [&](ID id) { return ir_.CreateIntrinsic(a->getType(), id, operands); };
  // Written so that x86 finds its own max and min, and adds one blend for NaN.
  const auto unless_nan = [&](Value tested, Value first_wins) {
    return ir_.CreateSelect(ir_.CreateFCmpUNO(tested, tested), a, ir_.CreateSelect(first_wins, a, b));
  };
  switch (op) {
    case ScalarOp::neg: return ir_.CreateFNeg(a);
    case ScalarOp::abs: return intrinsic(llvm::Intrinsic::fabs);
    case ScalarOp::floor: return intrinsic(llvm::Intrinsic::floor);
    case ScalarOp::ceil: return intrinsic(llvm::Intrinsic::ceil);
    case ScalarOp::trunc: return intrinsic(llvm::Intrinsic::trunc);
    case ScalarOp::round: return intrinsic(llvm::Intrinsic::roundeven);
    case ScalarOp::sqrt: return intrinsic(llvm::Intrinsic::sqrt);
    case ScalarOp::copysign: return intrinsic(llvm::Intrinsic::copysign);
    case ScalarOp::fma: return intrinsic(llvm::Intrinsic::fma);
    case ScalarOp::rsqrt: return apply_float(ScalarOp::quick_reciprocal, {intrinsic(llvm::Intrinsic::sqrt)});
    case ScalarOp::quick_reciprocal: return ir_.CreateFDiv(llvm::ConstantFP::get(a->getType(), 1), a);
    case ScalarOp::add: return ir_.CreateFAdd(a, b);
    case ScalarOp::sub: return ir_.CreateFSub(a, b);
    case ScalarOp::mul: return ir_.CreateFMul(a, b);
    case ScalarOp::div: return ir_.CreateFDiv(a, b);
    case ScalarOp::rem: return ir_.CreateFRem(a, b);
    case ScalarOp::max: return unless_nan(a, ir_.CreateFCmpOGT(a, b));
    case ScalarOp::min: return unless_nan(a, ir_.CreateFCmpOLT(a, b));
    case ScalarOp::fmax: return unless_nan(b, ir_.CreateFCmpOGT(a, b));
    case ScalarOp::fmin: return unless_nan(b, ir_.CreateFCmpOLT(a, b));
    case ScalarOp::any_max: return ir_.CreateSelect(ir_.CreateFCmpOGT(a, b), a, b);
    case ScalarOp::any_min: return ir_.CreateSelect(ir_.CreateFCmpOLT(a, b), a, b);
    case ScalarOp::eq: return ir_.CreateFCmpOEQ(a, b);
    case ScalarOp::ne: return ir_.CreateFCmpUNE(a, b);
    case ScalarOp::lt: return ir_.CreateFCmpOLT(a, b);
    case ScalarOp::le: return ir_.CreateFCmpOLE(a, b);
    default: bug("{} has no instruction on floats", name(op));
  }
}

/// Never traps: division by 0, and of the lowest value by -1, divide by 1 instead.
Emitter::Value Emitter::divide_integers(ScalarOp op, bool is_signed, Value a, Value b) {
  Value one = llvm::ConstantInt::get(b->getType(), 1);
  b = ir_.CreateFreeze(b);
  if (!is_signed)
    return ir_.CreateBinOp(op == ScalarOp::div ? llvm::Instruction::UDiv : llvm::Instruction::URem, a,
                           ir_.CreateSelect(ir_.CreateIsNull(b), one, b));
  Value negates = ir_.CreateICmpEQ(b, llvm::Constant::getAllOnesValue(b->getType()));
  Value divisor = ir_.CreateSelect(ir_.CreateOr(negates, ir_.CreateIsNull(b)), one, b);
  return op == ScalarOp::div ? ir_.CreateSelect(negates, ir_.CreateNeg(a), ir_.CreateSDiv(a, divisor))
                             : ir_.CreateSRem(a, divisor);
}

Emitter::Value Emitter::apply_integer(ScalarOp op, DType dtype, const Values& operands) {
  Value a = operands[0];
  Value b = operands.back();
  const bool sign = is_signed(dtype);
  const auto last_bit = [&] { return llvm::ConstantInt::get(a->getType(), 8 * bytes(dtype) - 1); };
  const auto or_zero = [&](Value shifted) {
    return ir_.CreateSelect(ir_.CreateICmpULE(b, last_bit()), shifted, llvm::Constant::getNullValue(a->getType()));
  };
  switch (op) {
    case ScalarOp::neg: return ir_.CreateNeg(a);
    case ScalarOp::abs: return sign ? ir_.CreateBinaryIntrinsic(llvm::Intrinsic::abs, a, ir_.getFalse()) : a;
    case ScalarOp::bit_not: return ir_.CreateNot(a);
    case ScalarOp::add: return ir_.CreateAdd(a, b);
    case ScalarOp::sub: return ir_.CreateSub(a, b);
    case ScalarOp::mul: return ir_.CreateMul(a, b);
    case ScalarOp::div:
    case ScalarOp::rem: return divide_integers(op, sign, a, b);
    case ScalarOp::max: return ir_.CreateBinaryIntrinsic(sign ? llvm::Intrinsic::smax : llvm::Intrinsic::umax, a, b);
    case ScalarOp::min: return ir_.CreateBinaryIntrinsic(sign ? llvm::Intrinsic::smin : llvm::Intrinsic::umin, a, b);
    case ScalarOp::bit_and: return ir_.CreateAnd(a, b);
    case ScalarOp::bit_or: return ir_.CreateOr(a, b);
    case ScalarOp::bit_xor: return ir_.CreateXor(a, b);
    case ScalarOp::shl: return or_zero(ir_.CreateShl(a, b));
    case ScalarOp::shr:
      return sign ? ir_.CreateAShr(a, ir_.CreateBinaryIntrinsic(llvm::Intrinsic::umin, b, last_bit()))
                  : or_zero(ir_.CreateLShr(a, b));
    case ScalarOp::eq: return ir_.CreateICmpEQ(a, b);
    case ScalarOp::ne: return ir_.CreateICmpNE(a, b);
    case ScalarOp::lt: return sign ? ir_.CreateICmpSLT(a, b) : ir_.CreateICmpULT(a, b);
    case ScalarOp::le: return sign ? ir_.CreateICmpSLE(a, b) : ir_.CreateICmpULE(a, b);
    default: bug("{} has no instruction on integers", name(op));
  }
}

Emitter::Value Emitter::widen_bfloat16(Value bits) {
  return ir_.CreateBitCast(ir_.CreateShl(ir_.CreateZExt(bits, shaped(ir_.getInt32Ty(), bits)), 16),
                           shaped(ir_.getFloatTy(), bits));
}

Emitter::Value Emitter::narrow_to_bfloat16(Value value) {
  llvm::Type* words = shaped(ir_.getInt32Ty(), value);
  Value bits = ir_.CreateBitCast(value, words);
  Value to_even = ir_.CreateAdd(ir_.CreateAnd(ir_.CreateLShr(bits, 16), 1), llvm::ConstantInt::get(words, 0x7fff));
  Value rounded = ir_.CreateSelect(ir_.CreateFCmpUNO(value, value), llvm::ConstantInt::get(words, 0x7fc00000),
                                   ir_.CreateAdd(bits, to_even));
  return ir_.CreateTrunc(ir_.CreateLShr(rounded, 16), shaped(ir_.getInt16Ty(), value));
}

Emitter::Value Emitter::cast(Value value, DType from, DType to) {
  llvm::Type* target = type_of({to, lanes_of(value)});
  if (from == DType::bf16) return widen_bfloat16(value);
  if (to == DType::bf16) return narrow_to_bfloat16(value);
  if (from == DType::f16) return ir_.CreateFPExt(ir_.CreateBitCast(value, shaped(ir_.getHalfTy(), value)), target);
  if (to == DType::f16) return ir_.CreateBitCast(ir_.CreateFPTrunc(value, shaped(ir_.getHalfTy(), value)), target);
  if (!is_float(from)) {
    if (to == DType::boolean) return ir_.CreateIsNotNull(value);
    if (!is_float(to)) return ir_.CreateIntCast(value, target, is_signed(from));
    return is_signed(from) ? ir_.CreateSIToFP(value, target) : ir_.CreateUIToFP(value, target);
  }
  if (is_float(to)) return ir_.CreateFPCast(value, target);
  if (to == DType::boolean) return ir_.CreateFCmpUNE(value, llvm::ConstantFP::get(value->getType(), 0));
  // As in eager, a negative float wraps around in a narrow unsigned type. Out of range, any value will do.
  llvm::Type* wide = shaped(ir_.getIntNTy(bytes(to) == 8 || to == DType::u32 ? 64 : 32), value);
  return ir_.CreateTrunc(
      ir_.CreateFreeze(to == DType::u64 ? ir_.CreateFPToUI(value, wide) : ir_.CreateFPToSI(value, wide)), target);
}

}  // namespace braze
