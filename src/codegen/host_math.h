#pragma once

#include <llvm/IR/IRBuilder.h>

#include "base/device.h"
#include "base/scalar.h"

namespace braze {

/// The hot float32 functions as straight code, since a call spills every vector register. Null for the others.
llvm::Value* inline_math(llvm::IRBuilder<>& ir, const Device& device, ScalarOp op, llvm::Value* x);

}  // namespace braze
