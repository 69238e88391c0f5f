// This process as a target: its CPU, and loading code into it.
#include <dlfcn.h>
#include <llvm/ExecutionEngine/Orc/ExecutionUtils.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/TargetParser/Host.h>

#include <mutex>

#include "base/errors.h"
#include "codegen/codegen.h"

// sleef.h gives this function C++ linkage by mistake.
extern "C" std::uint64_t Sleef_currentTimeMicros();  // NOLINT(readability-identifier-naming)

namespace braze {
namespace {

template <typename Result>
Result unwrap(llvm::Expected<Result> result) {
  if (!result) bug("cannot load a kernel: {}", llvm::toString(result.takeError()));
  if constexpr (std::is_reference_v<Result>) return *result;
  else return std::move(*result);
}

/// A wheel bundles SLEEF under another name, so it is found by the address of one of its functions.
std::unique_ptr<llvm::orc::LLJIT> make_jit() {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  std::unique_ptr<llvm::orc::LLJIT> jit =
      unwrap(llvm::orc::LLJITBuilder().setPlatformSetUp(llvm::orc::setUpInactivePlatform).create());
  Dl_info sleef{};
  invariant(dladdr(reinterpret_cast<void*>(&Sleef_currentTimeMicros), &sleef) != 0, "SLEEF is loaded");
  jit->getMainJITDylib().addGenerator(unwrap(llvm::orc::DynamicLibrarySearchGenerator::Load(sleef.dli_fname, 0)));
  return jit;
}

}  // namespace

const Device& host_cpu() {
  static const Device cpu = [] {
    std::vector<std::string> features;
    for (const auto& [feature, present] : llvm::sys::getHostCPUFeatures())
      features.push_back((present ? "+" : "-") + feature.str());
    std::ranges::sort(features);
    return describe_cpu(llvm::sys::getProcessTriple(), llvm::sys::getHostCPUName().str(), llvm::join(features, ","));
  }();
  return cpu;
}

HostFunction load_object(const std::string& object) {
  static llvm::orc::LLJIT* const jit = make_jit().release();  // kernels may run while the process exits
  static std::mutex mutex;
  static int loaded = 0;
  const std::scoped_lock lock(mutex);
  llvm::orc::JITDylib& library = unwrap(jit->createJITDylib(std::to_string(loaded++)));
  library.setLinkOrder({{&jit->getMainJITDylib(), llvm::orc::JITDylibLookupFlags::MatchAllSymbols},
                        {jit->getProcessSymbolsJITDylib().get(), llvm::orc::JITDylibLookupFlags::MatchAllSymbols}});
  if (llvm::Error error = jit->addObjectFile(library, llvm::MemoryBuffer::getMemBufferCopy(object)))
    bug("{}", llvm::toString(std::move(error)));
  return unwrap(jit->lookup(library, kHostEntry)).toPtr<HostFunction>();
}

}  // namespace braze
