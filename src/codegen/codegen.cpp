#include "codegen/codegen.h"

#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>

#include <mutex>

#include "base/errors.h"
#include "codegen/emitter.h"

namespace braze {
namespace {

/// Newer GPUs assemble this themselves. For them LLVM would emit f32x2, whose multiply and add ptxas contracts.
constexpr int kNewestTarget = 90;

/// The schedule has already vectorized, unrolled and shared what it can, so little is left to do.
constexpr std::string_view kPasses =
    "always-inline,globaldce,function({}sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm),"
    "adce)";

std::unique_ptr<llvm::TargetMachine> target_machine(const Device& device) {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  const llvm::Triple triple(device.is_gpu ? "nvptx64-nvidia-cuda" : device.triple);
  std::string problem;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, problem);
  if (target == nullptr) refuse("cannot generate code for {}: {}", device.name, problem);
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  const std::string processor =
      device.is_gpu ? fmt::format("sm_{}", std::min(device.capability, kNewestTarget)) : device.processor;
  return std::unique_ptr<llvm::TargetMachine>(
      target->createTargetMachine(triple, processor, device.is_gpu ? "+ptx80" : device.features, options,
                                  llvm::Reloc::PIC_, std::nullopt, llvm::CodeGenOptLevel::Less));
}

void optimize(llvm::Module& module, llvm::TargetMachine& machine, bool is_gpu) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager call_graph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(call_graph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, call_graph, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(
      passes, (is_gpu ? "nvvm-reflect," : "") + fmt::format(kPasses, is_gpu ? "nvvm-intr-range," : "")));
  passes.run(module, modules);
}

struct OptimizedModule {
  OptimizedModule(const Kernel& kernel, const Device& device) : machine(target_machine(device)) {
    context.setDiscardValueNames(true);
    module.setTargetTriple(machine->getTargetTriple());
    module.setDataLayout(machine->createDataLayout());
    (device.is_gpu ? make_ptx_emitter : make_host_emitter)(kernel, device, module)->emit();
    std::string problems;
    llvm::raw_string_ostream stream(problems);
    if (llvm::verifyModule(module, &stream)) bug("invalid LLVM IR: {}", problems);
    if (device.is_gpu) link_libdevice(module);
    optimize(module, *machine, device.is_gpu);
  }

  std::unique_ptr<llvm::TargetMachine> machine;
  llvm::LLVMContext context;
  llvm::Module module{"braze", context};
};

}  // namespace

std::string generate(const Kernel& kernel, const Device& device) {
  OptimizedModule optimized(kernel, device);
  llvm::SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  llvm::legacy::PassManager passes;
  const auto format = device.is_gpu ? llvm::CodeGenFileType::AssemblyFile : llvm::CodeGenFileType::ObjectFile;
  invariant(!optimized.machine->addPassesToEmitFile(passes, stream, nullptr, format), "the target emits code");
  passes.run(optimized.module);
  return std::string(code);
}

std::string to_llvm_text(const Kernel& kernel, const Device& device) {
  std::string text;
  llvm::raw_string_ostream(text) << OptimizedModule(kernel, device).module;
  return text;
}

}  // namespace braze
