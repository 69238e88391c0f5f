#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/IR/Module.h>

#include "base/containers.h"
#include "base/errors.h"
#include "codegen/codegen.h"
#include "codegen/emitter.h"
#include "codegen/host_math.h"

namespace braze {
namespace {

constexpr int kSecondCache = 2;  // as a prefetch's locality

class HostEmitter final : public Emitter {
 public:
  using Emitter::Emitter;

  void emit() override {
    llvm::Type* word = ir_.getInt64Ty();
    auto* function =
        llvm::Function::Create(llvm::FunctionType::get(ir_.getVoidTy(), {word, word, ir_.getPtrTy()}, false),
                               llvm::Function::ExternalLinkage, llvm::StringRef(kHostEntry), module_);
    function->setDoesNotThrow();
    // Without these, LLVM would split 512-bit vectors, even those passed to SLEEF.
    function->addFnAttr("min-legal-vector-width", std::to_string(8 * device_.vector_bytes));
    function->addFnAttr("prefer-vector-width", std::to_string(8 * device_.vector_bytes));
    ir_.SetInsertPoint(llvm::BasicBlock::Create(ir_.getContext(), "", function));
    arguments_ = function->getArg(2);
    int slot = 0;
    const auto next_argument = [&](llvm::Type* type) {
      return ir_.CreateLoad(type, ir_.CreateConstGEP1_64(word, arguments_, ++slot));
    };
    for (const Memory& memory : kernel_.memories) {
      bases_.push_back(memory.use == Memory::Use::shared ? stack_slot(stored_type(memory.dtype, 1), memory.elements)
                                                         : next_argument(ir_.getPtrTy()));
    }
    while (scalars_.size() < kernel_.scalars.size()) scalars_.push_back(next_argument(word));
    block_ = open_loop(function->getArg(0), function->getArg(1));
    emit_body();
    close_scope();
    ir_.CreateRetVoid();
  }

 private:
  llvm::Type* stored_type(DType dtype, int lanes) {
    return type_of({dtype == DType::boolean ? DType::u8 : dtype, lanes});
  }

  Value scalar(int position, Value /*further*/) override { return scalars_[position]; }

  Value target_instruction(const Instruction& instruction, const Values& operands) override {
    switch (instruction.code) {
      case Code::thread_id: return ir_.getInt32(0);
      case Code::block_id: return block_;
      case Code::load:
      case Code::store: return when(operands[kGuard], [&] { return masked_access(instruction, operands); });
      case Code::prefetch:
        return ir_.CreateIntrinsic(
            llvm::Intrinsic::prefetch, {ir_.getPtrTy()},
            {address(instruction, operands[kIndex]), ir_.getInt32(0), ir_.getInt32(kSecondCache), ir_.getInt32(1)});
      case Code::barrier: return nullptr;
      case Code::ticket:  // the counters of a CPU launch are fresh, so they need not return to 0
        return ir_.CreateAtomicRMW(llvm::AtomicRMWInst::Add,
                                   ir_.CreateGEP(ir_.getInt32Ty(), bases_[instruction.memory], operands[0]),
                                   ir_.getInt32(1), llvm::Align(4), llvm::AtomicOrdering::AcquireRelease);
      case Code::trap:
        return when(operands[0], [&]() -> Value {
          ir_.CreateAlignedStore(ir_.getInt64(instruction.immediate), arguments_, llvm::Align(8))
              ->setAtomic(llvm::AtomicOrdering::Monotonic);
          return ir_.CreateRetVoid();
        });
      default: bug("no CPU code for instruction {}", static_cast<int>(instruction.code));
    }
  }

  Value address(const Instruction& instruction, Value index) {
    llvm::Type* element = stored_type(instruction.type.dtype, 1);
    return ir_.CreateGEP(element, ir_.CreateConstGEP1_64(element, bases_[instruction.memory], instruction.immediate),
                         index);
  }

  /// Before AVX-512 a masked access may go lane by lane, so whole vectors get a path of their own.
  Value masked_access(const Instruction& instruction, const Values& operands) {
    Value mask = operands[kMask];
    if (mask == nullptr || device_.has_avx512() || llvm::isa<llvm::Constant>(mask))
      return access(instruction, operands, mask);
    Value is_whole = ir_.CreateAndReduce(mask);
    Value whole = when(is_whole, [&] { return access(instruction, operands, nullptr); });
    return when(ir_.CreateNot(is_whole), [&] { return access(instruction, operands, mask); }, whole);
  }

  /// Where LLVM 22 sees that a truncating store has one lane, it writes that lane without truncating it.
  Value opaque_mask(Value mask) {
    if (!device_.has_avx512()) return mask;
    llvm::Type* word = ir_.getInt32Ty();
    llvm::CallInst* zero = ir_.CreateCall(
        llvm::InlineAsm::get(llvm::FunctionType::get(word, {word}, false), "", "=r,0", false), {ir_.getInt32(0)});
    zero->setDoesNotAccessMemory();
    zero->setDoesNotThrow();
    zero->addFnAttr(llvm::Attribute::WillReturn);
    return ir_.CreateOr(mask, ir_.CreateVectorSplat(lanes_of(mask), ir_.CreateIsNotNull(zero)));
  }

  Value access(const Instruction& instruction, const Values& operands, Value mask) {
    const auto [dtype, lanes] = instruction.type;
    llvm::Type* type = stored_type(dtype, lanes);
    const llvm::Align alignment(1);
    Value at = address(instruction, operands[kIndex]);
    const bool gathers = lanes_of(at) > 1;
    if (instruction.code == Code::store) {
      Value value = to_memory(narrowed_for_store(operands[kStored]));
      if (gathers) return ir_.CreateMaskedScatter(value, at, alignment, mask);
      return mask != nullptr ? static_cast<Value>(ir_.CreateMaskedStore(value, at, alignment, opaque_mask(mask)))
                             : ir_.CreateAlignedStore(value, at, alignment);
    }
    Value zero = llvm::Constant::getNullValue(type);
    if (gathers) return from_memory(ir_.CreateMaskedGather(type, at, alignment, mask, zero), dtype);
    return from_memory(mask != nullptr ? static_cast<Value>(ir_.CreateMaskedLoad(type, at, alignment, mask, zero))
                                       : ir_.CreateAlignedLoad(type, at, alignment),
                       dtype);
  }

  Value narrow_to_bfloat16(Value value) override {
    Value narrow = Emitter::narrow_to_bfloat16(value);
    unrounded_[narrow] = value;
    return narrow;
  }

  /// The processor's own conversion, unless a lane is subnormal. It gains nothing for a value that is widened again.
  Value narrowed_for_store(Value narrow) {
    constexpr int kLanes = 16;
    constexpr int kSubnormalClass = 0x20;
    Value wide = unrounded_.lookup(narrow);
    if (wide == nullptr || !device_.narrows_to_bfloat16 || lanes_of(wide) != kLanes) return narrow;
    Value is_flushed = ir_.CreateOrReduce(
        ir_.CreateIntrinsic(llvm::Intrinsic::x86_avx512_fpclass_ps_512, {wide, ir_.getInt32(kSubnormalClass)}));
    Value quick = ir_.CreateBitCast(ir_.CreateIntrinsic(llvm::Intrinsic::x86_avx512bf16_cvtneps2bf16_512, {wide}),
                                    narrow->getType());
    return when(is_flushed, [&] { return Emitter::narrow_to_bfloat16(wide); }, quick);
  }

  Value math(ScalarOp op, DType dtype, const Values& operands) override {
    if (Value inlined = dtype == DType::f32 ? inline_math(ir_, device_, op, operands[0]) : nullptr) return inlined;
    if (op == ScalarOp::quick_exp) op = ScalarOp::exp;
    if (info(op).sleef_accuracy.empty()) return nullptr;
    // SLEEF has each function for scalars and for whole registers.
    const int lanes = lanes_of(operands[0]);
    const int width = lanes == 1 ? 1 : std::clamp(lanes * bytes(dtype), kGranule, device_.vector_bytes) / bytes(dtype);
    const std::string_view precision = dtype == DType::f32 ? "f" : (lanes == 1 ? "" : "d");
    const std::string function = fmt::format("Sleef_{}{}{}_{}", name(op), precision,
                                             lanes == 1 ? "" : std::to_string(width), info(op).sleef_accuracy);
    const auto sleef = [&](const std::vector<Value>& arguments) {
      auto* made = llvm::cast<llvm::CallInst>(call(function, arguments[0]->getType(), arguments));
      made->setDoesNotAccessMemory();
      made->setDoesNotThrow();
      return made;
    };
    if (lanes == 1) return sleef({operands.begin(), operands.end()});
    Values pieces;
    for (int first = 0; first < lanes; first += width) {
      const std::vector<int> taken = map(first_integers(width), [&](int i) { return (first + i) % lanes; });
      pieces.push_back(sleef(map(operands, [&](Value operand) { return ir_.CreateShuffleVector(operand, taken); })));
    }
    return ir_.CreateShuffleVector(pieces.size() == 1 ? pieces[0] : llvm::concatenateVectors(ir_, pieces),
                                   first_integers(lanes));
  }

  Value arguments_ = nullptr;
  Value block_ = nullptr;
  llvm::DenseMap<Value, Value> unrounded_;
  std::vector<Value> bases_, scalars_;
};

}  // namespace

std::unique_ptr<Emitter> make_host_emitter(const Kernel& kernel, const Device& device, llvm::Module& module) {
  return std::make_unique<HostEmitter>(kernel, device, module);
}

}  // namespace braze
