#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/Module.h>

#include <numbers>

#include "base/containers.h"
#include "base/errors.h"
#include "codegen/codegen.h"
#include "codegen/emitter.h"

namespace braze {
namespace {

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
      case Code::store: return when(operands[kGuard], [&] { return access(instruction, operands); });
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

  Value access(const Instruction& instruction, const Values& operands) {
    const auto [dtype, lanes] = instruction.type;
    llvm::Type* type = stored_type(dtype, lanes);
    const llvm::Align alignment(1);
    Value base = ir_.CreateConstGEP1_64(type->getScalarType(), bases_[instruction.memory], instruction.immediate);
    Value at = ir_.CreateGEP(type->getScalarType(), base, operands[kIndex]);
    Value mask = operands[kMask];
    const bool gathers = lanes_of(at) > 1;
    if (instruction.code == Code::store) {
      Value value = to_memory(operands[kStored]);
      if (gathers) return ir_.CreateMaskedScatter(value, at, alignment, mask);
      return mask != nullptr ? static_cast<Value>(ir_.CreateMaskedStore(value, at, alignment, mask))
                             : ir_.CreateAlignedStore(value, at, alignment);
    }
    Value zero = llvm::Constant::getNullValue(type);
    if (gathers) return from_memory(ir_.CreateMaskedGather(type, at, alignment, mask, zero), dtype);
    return from_memory(mask != nullptr ? static_cast<Value>(ir_.CreateMaskedLoad(type, at, alignment, mask, zero))
                                       : ir_.CreateAlignedLoad(type, at, alignment),
                       dtype);
  }

  Value math(ScalarOp op, DType dtype, const Values& operands) override {
    if (op == ScalarOp::quick_exp) op = ScalarOp::exp;
    if (op == ScalarOp::exp && dtype == DType::f32) return inline_exp(operands[0]);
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

  /// exp(x) = 2^n exp(r) with |r| <= ln(2) / 2, by its Taylor series. A call would spill every vector register.
  Value inline_exp(Value x) {
    constexpr double kLowest = -104;  // below this the result is 0, and above the next infinite
    constexpr double kHighest = 89;
    constexpr double kRounder = 0x1.8p23;  // adding it leaves the nearest integer in the low bits
    constexpr auto kLn2High = static_cast<float>(std::numbers::ln2);
    constexpr int kDegree = 7;
    llvm::Type* type = x->getType();
    llvm::Type* integers = shaped(ir_.getInt32Ty(), x);
    const auto real = [&](double value) { return llvm::ConstantFP::get(type, value); };
    const auto fma = [&](Value a, Value b, Value c) {
      return ir_.CreateIntrinsic(type, llvm::Intrinsic::fma, {a, b, c});
    };
    // Tiny inputs take the path of 0, since arithmetic that underflows is slow on some processors.
    Value vanishes = ir_.CreateFCmpOLT(x, real(kLowest));
    x = ir_.CreateSelect(vanishes, real(0), ir_.CreateSelect(ir_.CreateFCmpOLT(real(kHighest), x), real(kHighest), x));
    Value shifted = fma(x, real(std::numbers::log2e), real(kRounder));
    Value n = ir_.CreateFSub(shifted, real(kRounder));
    Value r = fma(n, real(kLn2High - std::numbers::ln2), fma(n, real(-kLn2High), x));
    double coefficient = 1 / std::tgamma(kDegree + 1);
    Value series = real(coefficient);
    for (int power = kDegree; power > 0; --power) series = fma(series, r, real(coefficient *= power));
    // Two factors, since 2^n alone may be out of range.
    Value exponent = ir_.CreateSub(ir_.CreateBitCast(shifted, integers), ir_.CreateBitCast(real(kRounder), integers));
    Value half = ir_.CreateAShr(exponent, 1);
    const auto two_to = [&](Value power) {
      return ir_.CreateBitCast(ir_.CreateShl(ir_.CreateAdd(power, llvm::ConstantInt::get(integers, 127)), 23), type);
    };
    return ir_.CreateSelect(
        vanishes, real(0), ir_.CreateFMul(ir_.CreateFMul(series, two_to(half)), two_to(ir_.CreateSub(exponent, half))));
  }

  Value arguments_ = nullptr;
  Value block_ = nullptr;
  std::vector<Value> bases_, scalars_;
};

}  // namespace

std::unique_ptr<Emitter> make_host_emitter(const Kernel& kernel, const Device& device, llvm::Module& module) {
  return std::make_unique<HostEmitter>(kernel, device, module);
}

}  // namespace braze
