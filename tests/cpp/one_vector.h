#pragma once

#include "kernel/builder.h"

namespace braze::testing {

/// y = f(x) on one vector.
inline Kernel kernel_of(const Device& device, Type type, const std::function<Reg(Builder&, Reg)>& function) {
  Builder b(device);
  b.kernel.name = "test";
  const Reg index = b.number(0, DType::i64);
  const Reg y =
      function(b, b.add({Code::load, type, {index, kNone, kNone}, 0, b.memory({Memory::Use::read, type.dtype})}));
  b.add({Code::store, type, {index, kNone, kNone, y, kNone}, 0, b.memory({Memory::Use::written, type.dtype})});
  return b.finish();
}

}  // namespace braze::testing
