#pragma once

#include "braze/host.h"

namespace braze {

/// braze's own host, for programs without library calls. It uses the default stream and oneTBB.
class NativeHost : public Host {
 public:
  Tensor allocate(const Layout& layout) override;
  Tensor view(const Tensor& base, const Layout& layout, std::int64_t offset) override;
  Tensor share(const Tensor& tensor) override;
  void* stream(int /*gpu*/) override { return nullptr; }
  void parallel_for(std::int64_t count, std::int64_t grain, Task task, void* context) override;
  std::vector<Tensor> call(int function, std::span<const Tensor* const> operands, Integers integers,
                           std::span<const Layout> expected) override;
};

}  // namespace braze
