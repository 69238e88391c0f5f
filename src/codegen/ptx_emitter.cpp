#include <fmt/format.h>
#include <fmt/ranges.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/Module.h>

#include <numbers>

#include "base/containers.h"
#include "base/errors.h"
#include "codegen/emitter.h"

namespace braze {
namespace {

constexpr unsigned kSharedSpace = 3;

/// Accesses are inline PTX: a guard is then a predicate and not a branch, and loads stay in the order they were
/// scheduled in.
class PtxEmitter final : public Emitter {
 public:
  using Emitter::Emitter;

  void emit() override {
    const auto is_shared = [](const Memory& memory) { return memory.use == Memory::Use::shared; };
    pointers_ = count(kernel_.memories) - static_cast<int>(std::ranges::count_if(kernel_.memories, is_shared));
    auto* function = llvm::Function::Create(llvm::FunctionType::get(ir_.getVoidTy(), {ir_.getPtrTy()}, false),
                                            llvm::Function::ExternalLinkage, kernel_.name, module_);
    // All the arguments are one array, which a bundle's instances index.
    arguments_ = function->getArg(0);
    arguments_->addAttr(llvm::Attribute::getWithByValType(
        ir_.getContext(), llvm::ArrayType::get(ir_.getInt64Ty(), pointers_ + kernel_.scalars.size())));
    arguments_->addAttr(llvm::Attribute::getWithAlignment(ir_.getContext(), llvm::Align(8)));
    function->setCallingConv(llvm::CallingConv::PTX_Kernel);
    function->setConvergent();
    function->addFnAttr("nvvm.maxntid", std::to_string(kernel_.threads));
    if (kernel_.blocks_per_core > 0) function->addFnAttr("nvvm.minctasm", std::to_string(kernel_.blocks_per_core));
    if (kernel_.cluster > 1) function->addFnAttr("nvvm.cluster_dim", fmt::format("{},1,1", kernel_.cluster));
    ir_.SetInsertPoint(llvm::BasicBlock::Create(ir_.getContext(), "", function));

    auto* shared = new llvm::GlobalVariable(module_, llvm::ArrayType::get(ir_.getInt8Ty(), 0), false,
                                            llvm::GlobalValue::ExternalLinkage,
                                            nullptr,  // NOLINT(cppcoreguidelines-owning-memory)
                                            "shared_memory", nullptr, llvm::GlobalValue::NotThreadLocal, kSharedSpace);
    shared->setAlignment(llvm::Align(kGranule));
    const std::vector<std::int64_t> offsets = kernel_.shared_offsets();
    int pointer = 0;
    for (int i = 0; i < count(kernel_.memories); ++i) {
      positions_.push_back(pointer);
      bases_.push_back(is_shared(kernel_.memories[i])
                           ? ir_.CreateAdd(ir_.CreatePtrToInt(shared, ir_.getInt32Ty()), ir_.getInt32(offsets[i]))
                           : argument(pointer++, nullptr));
    }
    emit_body();
    ir_.CreateRetVoid();
  }

 private:
  Value argument(int position, Value further) {
    Value at = ir_.CreateConstGEP1_32(ir_.getInt64Ty(), arguments_, position);
    return ir_.CreateLoad(ir_.getInt64Ty(), further == nullptr ? at : ir_.CreateGEP(ir_.getInt64Ty(), at, further));
  }

  Value scalar(int position, Value further) override { return argument(pointers_ + position, further); }

  Value target_instruction(const Instruction& instruction, const Values& operands) override {
    switch (instruction.code) {
      case Code::thread_id: return ir_.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_tid_x, {});
      case Code::block_id:
        return ir_.CreateZExt(ir_.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x, {}),
                              type_of(instruction.type));
      case Code::load:
      case Code::store:
        return kernel_.memories[instruction.memory].use == Memory::Use::polled ? poll(instruction, operands)
                                                                               : access(instruction, operands);
      case Code::prefetch:
        return predicated("prefetch.global.L2 [$0];", "l", ir_.getVoidTy(),
                          {address(instruction, operands[kIndex], instruction.immediate)}, operands[kGuard]);
      case Code::opaque:  // ptxas cannot know that the grid is flat, and so that this changes nothing
        return each_word(operands[0], [&](Value word) {
          return assembly("{ .reg .b32 zero; mov.b32 zero, %ctaid.z; xor.b32 $0, $1, zero; }", "=r,r", word->getType(),
                          {word}, true);
        });
      case Code::shuffle:
        return each_word(operands[0], [&](Value word) {
          return ir_.CreateIntrinsic(llvm::Intrinsic::nvvm_shfl_sync_idx_i32,
                                     {ir_.getInt32(~0U), word, operands[1], ir_.getInt32(kWarp - 1)});
        });
      case Code::warp_extreme:
        return ir_.CreateIntrinsic(instruction.op() == ScalarOp::max ? llvm::Intrinsic::nvvm_redux_sync_max
                                                                     : llvm::Intrinsic::nvvm_redux_sync_min,
                                   {operands[0], ir_.getInt32(~0U)});
      case Code::follow:
        assembly("@$0 griddepcontrol.launch_dependents;", "b", ir_.getVoidTy(), {operands[0]}, true);
        return assembly("griddepcontrol.wait;", "~{memory}", ir_.getVoidTy(), {}, true);
      case Code::instance:
        for (const int memory : instruction.lanes) bases_[memory] = argument(positions_[memory], operands[0]);
        return nullptr;
      case Code::barrier:
        return ir_.CreateIntrinsic(llvm::Intrinsic::nvvm_barrier_cta_sync_aligned_all, {ir_.getInt32(0)});
      case Code::cluster_arrive:
        return ir_.CreateIntrinsic(instruction.immediate != 0 ? llvm::Intrinsic::nvvm_barrier_cluster_arrive
                                                              : llvm::Intrinsic::nvvm_barrier_cluster_arrive_relaxed,
                                   {});
      case Code::cluster_wait: return ir_.CreateIntrinsic(llvm::Intrinsic::nvvm_barrier_cluster_wait, {});
      case Code::ticket:
        return assembly(
            fmt::format("atom.{}.gpu.global.inc.u32 $0, [$1], $2;", instruction.immediate != 0 ? "acq_rel" : "relaxed"),
            "=r,l,r,~{memory}", ir_.getInt32Ty(), {address(instruction, operands[0], 0), operands[1]}, true);
      case Code::trap:
        return when(operands[0], [&]() -> Value {
          Value message = ir_.CreateGlobalString("index out of range");
          Value source = ir_.CreateGlobalString("braze");
          call("__assertfail", ir_.getVoidTy(), {message, source, ir_.getInt32(0), source, ir_.getInt64(1)});
          return ir_.CreateUnreachable();
        });
      default: bug("no PTX for instruction {}", static_cast<int>(instruction.code));
    }
  }

  Value math(ScalarOp op, DType dtype, const Values& operands) override {
    const bool is_single = dtype == DType::f32;
    llvm::Type* type = operands[0]->getType();
    const auto each_lane = [&](const std::function<Value(const std::vector<Value>&)>& function) {
      return build(lanes_of(operands[0]),
                   [&](int i) { return function(map(operands, [&](Value operand) { return lane(operand, i); })); });
    };
    const auto approximate = [&](std::string_view name, Value x) {
      return assembly(fmt::format("{}.approx.ftz.f32 $0, $1;", name), "=f,f", ir_.getFloatTy(), {x}, false);
    };
    if (op == ScalarOp::quick_exp && is_single) {
      return each_lane([&](const std::vector<Value>& x) {
        return approximate("ex2", ir_.CreateFMul(x[0], llvm::ConstantFP::get(x[0]->getType(), std::numbers::log2e)));
      });
    }
    if (op == ScalarOp::quick_reciprocal && is_single)
      return each_lane([&](const std::vector<Value>& x) { return approximate("rcp", x[0]); });
    if ((op == ScalarOp::max || op == ScalarOp::min) && is_single && device_.capability >= 80) {
      return ir_.CreateIntrinsic(type, op == ScalarOp::max ? llvm::Intrinsic::maximum : llvm::Intrinsic::minimum,
                                 operands);
    }
    if (op == ScalarOp::fmax || (op == ScalarOp::any_max && is_single))
      return ir_.CreateIntrinsic(type, llvm::Intrinsic::maxnum, operands);
    if (op == ScalarOp::fmin || (op == ScalarOp::any_min && is_single))
      return ir_.CreateIntrinsic(type, llvm::Intrinsic::minnum, operands);
    if (op == ScalarOp::quick_exp) op = ScalarOp::exp;
    if (info(op).sleef_accuracy.empty() && op != ScalarOp::rsqrt && op != ScalarOp::rem) return nullptr;
    const std::string function =
        fmt::format("__nv_{}{}", op == ScalarOp::rem ? "fmod" : name(op), is_single ? "f" : "");
    return each_lane([&](const std::vector<Value>& x) { return call(function, type->getScalarType(), x); });
  }

  /// One shift or one mask for each element of a packed pair.
  Value widen_bfloat16(Value bits) override {
    const int lanes = lanes_of(bits);
    if (lanes % 2 != 0) return Emitter::widen_bfloat16(bits);
    Value words = ir_.CreateBitCast(bits, type_of({DType::u32, lanes / 2}));
    return build(lanes, [&](int i) {
      return assembly(i % 2 == 0 ? "shl.b32 $0, $1, 16;" : "and.b32 $0, $1, 0xffff0000;", "=f,r", ir_.getFloatTy(),
                      {lane(words, i / 2)}, false);
    });
  }

  Value narrow_to_bfloat16(Value value) override {
    if (device_.capability < 80) return Emitter::narrow_to_bfloat16(value);
    return ir_.CreateBitCast(ir_.CreateFPTrunc(value, shaped(ir_.getBFloatTy(), value)),
                             shaped(ir_.getInt16Ty(), value));
  }

  Value assembly(const std::string& text, const std::string& constraints, llvm::Type* result,
                 llvm::ArrayRef<Value> arguments, bool has_effect) {
    const auto types = map(arguments, [](Value argument) { return argument->getType(); });
    llvm::CallInst* made = ir_.CreateCall(
        llvm::InlineAsm::get(llvm::FunctionType::get(result, types, false), text, constraints, has_effect), arguments);
    made->setDoesNotThrow();
    if (!has_effect) made->setDoesNotAccessMemory(), made->addFnAttr(llvm::Attribute::WillReturn);
    return made;
  }

  /// Where the guard fails, `setup` alone runs.
  Value predicated(const std::string& text, std::string constraints, llvm::Type* result, std::vector<Value> arguments,
                   Value guard, const std::string& setup = "") {
    if (guard == nullptr) return assembly(text, constraints, result, arguments, true);
    arguments.push_back(guard);
    const auto number = std::ranges::count(constraints, ',') + 1;
    return assembly(fmt::format("{}@${} {}", setup, number, text), constraints + ",b", result, arguments, true);
  }

  /// Applies `function` to each 32-bit word of a value. A smaller value stays as it is.
  Value each_word(Value value, const std::function<Value(Value)>& function) {
    const auto bits = value->getType()->getPrimitiveSizeInBits().getFixedValue();
    if (bits % 32 != 0 || value->getType()->isIntOrIntVectorTy(1)) return value;
    Value words = ir_.CreateBitCast(value, type_of({DType::u32, static_cast<int>(bits / 32)}));
    return ir_.CreateBitCast(build(lanes_of(words), [&](int i) { return function(lane(words, i)); }), value->getType());
  }

  Value address(const Instruction& instruction, Value index, std::int64_t offset) {
    Value base = bases_[instruction.memory];
    const auto constant = [&](std::int64_t value) { return llvm::ConstantInt::getSigned(base->getType(), value); };
    index = ir_.CreateAdd(ir_.CreateSExtOrTrunc(index, base->getType()), constant(offset));
    return ir_.CreateAdd(base, ir_.CreateMul(index, constant(bytes(kernel_.memories[instruction.memory].dtype))));
  }

  Value access(const Instruction& instruction, const Values& operands) {
    const bool is_store = instruction.code == Code::store;
    Value stored = is_store ? to_memory(operands[kStored]) : nullptr;
    Value peer = is_store ? operands[kPeer] : nullptr;
    if (lanes_of(operands[kIndex]) == 1)
      return transfer(instruction, instruction.type.lanes, operands[kIndex], operands[kGuard], stored, peer);
    const auto one_lane = [&](int i) {
      Value guard = operands[kMask] != nullptr ? lane(operands[kMask], i) : operands[kGuard];
      return transfer(instruction, 1, lane(operands[kIndex], i), guard, is_store ? lane(stored, i) : nullptr, peer);
    };
    if (!is_store) return build(instruction.type.lanes, one_lane);
    for (int i = 0; i < instruction.type.lanes; ++i) one_lane(i);
    return nullptr;
  }

  /// Each word is a 64-bit access of its own, which no other can tear.
  Value poll(const Instruction& instruction, const Values& operands) {
    const auto word = [&](int i) { return address(instruction, lane(operands[kIndex], i), instruction.immediate); };
    if (instruction.code == Code::store) {
      return predicated("st.relaxed.gpu.global.b64 [$0], $1;", "l,l", ir_.getVoidTy(), {word(0), operands[kStored]},
                        operands[kGuard]);
    }
    llvm::BasicBlock* again = new_block();
    llvm::BasicBlock* done = new_block();
    ir_.CreateBr(again);
    ir_.SetInsertPoint(again);
    Value is_missing = ir_.getFalse();
    Value words = build(instruction.type.lanes, [&](int i) {
      Value loaded =
          predicated("ld.relaxed.gpu.global.b64 $0, [$1];", "=&l,l", ir_.getInt64Ty(), {word(i)},
                     operands[kMask] != nullptr ? lane(operands[kMask], i) : operands[kGuard], "mov.b64 $0, -1; ");
      is_missing = ir_.CreateOr(is_missing, ir_.CreateIsNull(loaded));
      return loaded;
    });
    ir_.CreateCondBr(is_missing, again, done);
    ir_.SetInsertPoint(done);
    return words;
  }

  /// One load, or with `stored` one store, of consecutive elements.
  Value transfer(const Instruction& instruction, int lanes, Value index, Value guard, Value stored, Value peer) {
    const Memory& memory = kernel_.memories[instruction.memory];
    const int size = lanes * bytes(memory.dtype);
    const int words = std::max(1, size / 4);
    llvm::Type* word = size < 4 ? ir_.getInt16Ty() : ir_.getInt32Ty();
    llvm::Type* raw = size < 4 ? ir_.getIntNTy(8 * size) : type_of({DType::u32, words});
    const std::string word_constraint = size < 4 ? "h" : "r";
    const bool is_shared = memory.use == Memory::Use::shared;
    const std::string format = fmt::format("{}.{}", words > 1 ? fmt::format(".v{}", words) : "",
                                           size == 1 ? "u8" : (size == 2 ? "b16" : "b32"));
    const std::string registers =
        fmt::format("{{{}}}", fmt::join(map(first_integers(words), [](int i) { return fmt::format("${}", i); }), ", "));
    const std::string place = fmt::format("[${}+{}]", words, instruction.immediate * bytes(memory.dtype));
    Value at = address(instruction, index, 0);
    if (peer != nullptr)
      at = assembly("mapa.shared::cluster.u32 $0, $1, $2;", "=r,r,r", at->getType(), {at, peer}, false);

    std::string constraints;
    for (int i = 0; i < words; ++i) constraints += (stored != nullptr ? "" : "=&") + word_constraint + ",";
    constraints += is_shared ? "r" : "l";
    if (stored != nullptr) {
      Value bits = ir_.CreateBitCast(stored, raw);
      std::vector<Value> arguments =
          map(first_integers(words), [&](int i) { return ir_.CreateZExt(lane(bits, i), word); });
      arguments.push_back(at);
      const std::string_view space = peer != nullptr ? "shared::cluster" : (is_shared ? "shared" : "global");
      return predicated(fmt::format("st.{}{} {}, {};", space, format, place, registers), constraints, ir_.getVoidTy(),
                        arguments, guard);
    }
    std::string_view space = is_shared ? "shared" : "global";
    // ptxas would move a non-coherent load above the wait for the kernel that writes its data.
    if (memory.use == Memory::Use::read && !follows_) space = "global.nc";
    if (memory.use == Memory::Use::exchanged) space = "global.cg";
    // A register that a predicated load may leave alone would count as live from the start of the kernel.
    std::string zeros;
    for (int i = 0; i < words; ++i) zeros += fmt::format("mov.b{} ${}, 0; ", size < 4 ? 16 : 32, i);
    llvm::Type* result = words == 1 ? word : llvm::StructType::get(ir_.getContext(), std::vector(words, word));
    Value loaded = predicated(fmt::format("ld.{}{} {}, {};", space, format, registers, place), constraints, result,
                              {at}, guard, zeros);
    Value bits = words == 1 ? ir_.CreateTrunc(loaded, raw)
                            : build(words, [&](int i) { return ir_.CreateExtractValue(loaded, i); });
    return from_memory(
        ir_.CreateBitCast(bits, type_of({memory.dtype == DType::boolean ? DType::u8 : memory.dtype, lanes})),
        memory.dtype);
  }

  const bool follows_ = kernel_.follows();
  llvm::Argument* arguments_ = nullptr;
  int pointers_ = 0;
  std::vector<int> positions_;  // of each memory among the arguments
  std::vector<Value> bases_;
};

}  // namespace

std::unique_ptr<Emitter> make_ptx_emitter(const Kernel& kernel, const Device& device, llvm::Module& module) {
  return std::make_unique<PtxEmitter>(kernel, device, module);
}

}  // namespace braze
