#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/IR/Module.h>
#include <llvm/Linker/Linker.h>

#include "base/errors.h"
#include "codegen/emitter.h"

// NOLINTNEXTLINE(hicpp-no-assembler)
asm(".pushsection .rodata\n.balign 16\nbraze_libdevice_begin:\n.incbin \"" BRAZE_LIBDEVICE
    "\"\nbraze_libdevice_end:\n.popsection");
extern "C" [[gnu::visibility("hidden")]] const char braze_libdevice_begin[],
    braze_libdevice_end[];  // NOLINT(modernize-avoid-c-arrays)

namespace braze {

void link_libdevice(llvm::Module& module) {
  if (llvm::none_of(module, [](const llvm::Function& function) { return function.getName().starts_with("__nv_"); }))
    return;
  const llvm::StringRef bitcode(braze_libdevice_begin, braze_libdevice_end - braze_libdevice_begin);
  // Lazily: reading only the functions that are needed is twenty times faster.
  std::unique_ptr<llvm::Module> library =
      llvm::cantFail(llvm::getLazyBitcodeModule({bitcode, "libdevice"}, module.getContext()));
  library->setTargetTriple(module.getTargetTriple());
  library->setDataLayout(module.getDataLayout());
  invariant(!llvm::Linker::linkModules(module, std::move(library), llvm::Linker::LinkOnlyNeeded), "libdevice links");
  for (llvm::Function& function : module) {
    if (!function.isDeclaration() && function.getCallingConv() != llvm::CallingConv::PTX_Kernel)
      function.setLinkage(llvm::GlobalValue::InternalLinkage);
  }
}

}  // namespace braze
