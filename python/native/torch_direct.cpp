#include "torch_direct.h"

#include <dlfcn.h>

#include <algorithm>
#include <map>

namespace braze::python {

/// Gives each argument in the form that the C functions take.
struct DirectCall::Frame {
  void* function;
  const std::vector<Argument>& arguments;
  std::span<Aten> operands;
  Aten target;
  std::array<Aten, std::tuple_size_v<Results>> results{};
  std::int64_t unused_integer = 0;

  template <typename... Args>
  int call(Args... args) const {
    return reinterpret_cast<Shim<Args...>>(function)(args...);
  }
  Aten tensor(int i) const { return operands[arguments[i].operand]; }
  Aten* maybe_tensor(int i) const { return arguments[i].operand < 0 ? nullptr : &operands[arguments[i].operand]; }
  const double* maybe_real(int i) const {
    const std::optional<double>& number = arguments[i].number;
    return number ? &*number : nullptr;
  }
  double real(int i) const { return arguments[i].number.value_or(0); }
  std::int64_t integer(int i) const { return static_cast<std::int64_t>(real(i)); }
  std::int32_t flag(int i) const { return static_cast<std::int32_t>(real(i)); }
  const std::int64_t* list(int i) const { return arguments[i].integers.data(); }
  std::int64_t length(int i) const { return std::ssize(arguments[i].integers); }
  Aten* result(int i) { return &results.at(i); }
};

namespace {

using Frame = DirectCall::Frame;

int multiply(Frame& f) { return f.call(f.target, f.tensor(0), f.tensor(1)); }

int multiply_and_add(Frame& f) { return f.call(f.target, f.tensor(0), f.tensor(1), f.tensor(2), f.real(3), f.real(4)); }

int convolve(Frame& f) {
  return f.call(f.tensor(0), f.tensor(1), f.maybe_tensor(2), f.list(3), f.length(3), f.list(4), f.length(4), f.list(5),
                f.length(5), f.flag(6), f.list(7), f.length(7), f.integer(8), f.result(0));
}

int convolve_backward(Frame& f) {
  const std::int64_t* bias_shape = f.list(3);
  return f.call(f.tensor(0), f.tensor(1), f.tensor(2), bias_shape == nullptr ? nullptr : &bias_shape, f.length(3),
                f.list(4), f.length(4), f.list(5), f.length(5), f.list(6), f.length(6), f.flag(7), f.list(8),
                f.length(8), f.integer(9), f.arguments[10].flags.data(), f.length(10), f.result(0), f.result(1),
                f.result(2));
}

/// Flash's and cuDNN's attention give nine results, of which two are integers.
template <typename... Args>
int attend(Frame& f, Args... args) {
  return f.call(f.tensor(0), f.tensor(1), f.tensor(2), args..., f.result(0), f.result(1), f.result(2), f.result(3),
                &f.unused_integer, &f.unused_integer, f.result(6), f.result(7), f.result(8));
}

int attend_with_flash(Frame& f) { return attend(f, f.real(3), f.flag(4), f.flag(5), f.maybe_real(6)); }

int attend_with_cudnn(Frame& f) {
  return attend(f, f.maybe_tensor(3), f.flag(4), f.real(5), f.flag(6), f.flag(7), f.maybe_real(8));
}

int attend_efficiently(Frame& f) {
  return f.call(f.tensor(0), f.tensor(1), f.tensor(2), f.maybe_tensor(3), f.flag(4), f.real(5), f.flag(6),
                f.maybe_real(7), f.result(0), f.result(1), f.result(2), f.result(3));
}

int attend_on_cpu(Frame& f) {
  return f.call(f.tensor(0), f.tensor(1), f.tensor(2), f.real(3), f.flag(4), f.maybe_tensor(5), f.maybe_real(6),
                f.result(0), f.result(1));
}

}  // namespace

DirectCall::DirectCall(const std::string& op, bool is_gpu, const nb::list& arguments, bool is_random)
    : function_(dlsym(torch_abi().library, ((is_gpu ? "aoti_torch_cuda_" : "aoti_torch_cpu_") + op).c_str())),
      kind_(op.ends_with("_out") ? Host::CallKind::product : Host::CallKind::allocates) {
  static const std::map<std::string, int (*)(Frame&)> kInvokers{
      {"mm_out", multiply},
      {"bmm_out", multiply},
      {"addmm_out", multiply_and_add},
      {"baddbmm_out", multiply_and_add},
      {"convolution", convolve},
      {"convolution_backward", convolve_backward},
      {"_scaled_dot_product_flash_attention", attend_with_flash},
      {"_scaled_dot_product_cudnn_attention", attend_with_cudnn},
      {"_scaled_dot_product_efficient_attention", attend_efficiently},
      {"_scaled_dot_product_flash_attention_for_cpu", attend_on_cpu}};
  if (function_ == nullptr) throw std::runtime_error("braze cannot use this PyTorch: it has no C function for " + op);
  invoke_ = kInvokers.at(op);
  if (is_random) kind_ = Host::CallKind::unknown;
  for (const nb::handle given : arguments) {
    Argument& argument = arguments_.emplace_back();
    if (nb::isinstance<Slot>(given)) {
      argument.operand = nb::cast<Slot>(given).position;
    } else if (PySequence_Check(given.ptr()) != 0) {
      for (const nb::handle item : given) argument.integers.push_back(PyLong_AsLongLong(item.ptr()));
      argument.flags.assign(argument.integers.begin(), argument.integers.end());
    } else if (!given.is_none()) {
      argument.number = PyFloat_AsDouble(given.ptr());
    }
  }
}

std::optional<DirectCall::Results> DirectCall::run(std::span<Aten> operands, Aten target) const {
  Frame frame{function_, arguments_, operands, target};
  const int status = invoke_(frame);
  Results results;
  std::ranges::transform(frame.results, results.begin(), [](Aten made) { return Tensor{{made, release_aten}}; });
  return status == 0 ? std::optional(std::move(results)) : std::nullopt;
}

}  // namespace braze::python
