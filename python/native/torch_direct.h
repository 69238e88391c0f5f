#pragma once

#include <optional>

#include "torch_abi.h"

namespace braze::python {

/// Stands, in a library call's arguments or a graph's outputs, for a tensor or an integer of the run.
struct Slot {
  bool is_integer;
  int position;
};

/// A hot library call, made through PyTorch's typed C function and not through Python.
class DirectCall {
 public:
  /// By their position in the op's result. Those that are not tensors are empty.
  using Results = std::array<Tensor, 9>;

  /// `arguments` are all of the op's, in order: slots of tensors, None, numbers and lists of numbers.
  DirectCall(const std::string& op, bool is_gpu, const nb::list& arguments, bool is_random);

  Host::CallKind kind() const { return kind_; }
  /// A call that `fills` writes into `target`. Nothing comes back if it fails.
  std::optional<Results> run(std::span<Aten> operands, Aten target) const;

  struct Argument {
    int operand = -1;
    std::optional<double> number;
    std::vector<std::int64_t> integers;
    std::vector<std::int32_t> flags;
  };
  struct Frame;

 private:
  int (*invoke_)(Frame&);
  void* function_;
  Host::CallKind kind_;
  std::vector<Argument> arguments_;
};

}  // namespace braze::python
