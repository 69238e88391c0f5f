#pragma once

#include <initializer_list>

#include "braze/dlpack.h"
#include "braze/program.h"

namespace braze {

/// A graph as a function from DLPack tensors, with any strides, to arrays with memory of their own.
/// It compiles on the first call of each kind. Several threads may call it at once.
class Function {
 public:
  using Inputs = std::span<const DLTensor>;

  explicit Function(const Graph& graph, Options options = {});
  Function(Function&&) noexcept;
  Function& operator=(Function&&) noexcept;
  ~Function();

  /// GPU work is put on `stream`, a `cudaStream_t`, and not waited for.
  std::vector<Array> operator()(std::initializer_list<DLTensor> inputs, void* stream = nullptr) const;
  std::vector<Array> run(NativeHost& host, Inputs inputs, Integers integers = {}) const;
  /// Compiles for these layouts, and reads no data.
  Report explain(Inputs inputs, Integers integers = {}) const;
  /// Runs, and reports the time of each kernel too.
  Report measure(NativeHost& host, Inputs inputs, Integers integers = {}) const;

 private:
  class Programs;
  std::unique_ptr<Programs> programs_;
};

}  // namespace braze
