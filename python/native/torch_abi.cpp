#include "torch_abi.h"

#include <dlfcn.h>

#include <algorithm>

namespace braze::python {
namespace {

TorchAbi load() {
  const nb::module_ torch = nb::module_::import_("torch");
  // RTLD_DEFAULT does not see the shim, since Python loads extensions privately.
  void* library = dlopen(nb::cast<const char*>(torch.attr("_C").attr("__file__")), RTLD_NOW | RTLD_NOLOAD);
  const auto unsupported = [&](const std::string& why) {
    return std::runtime_error("braze needs PyTorch 2.11 or later, and cannot use " +
                              nb::cast<std::string>(nb::str(torch.attr("__version__"))) + ": " + why);
  };
  const auto find = [&]<typename Function>(Function& function, const std::string& name, bool is_required = true) {
    function = reinterpret_cast<Function>(dlsym(library, name.c_str()));
    if (function == nullptr && is_required) throw unsupported(name + " is missing");
  };
  const auto code = [&](const std::string& name) {
    std::int32_t (*function)() = nullptr;
    find(function, "aoti_torch_" + name);
    return function();
  };
  TorchAbi abi{};
  find(abi.data, "aoti_torch_get_data_ptr");
  find(abi.rank, "aoti_torch_get_dim");
  find(abi.sizes, "aoti_torch_get_sizes");
  find(abi.strides, "aoti_torch_get_strides");
  find(abi.dtype, "aoti_torch_get_dtype");
  find(abi.device_type, "aoti_torch_get_device_type");
  find(abi.device_index, "aoti_torch_get_device_index");
  find(abi.empty_strided, "aoti_torch_empty_strided");
  find(abi.reinterpret, "aoti_torch__reinterpret_tensor");
  find(abi.release, "aoti_torch_delete_tensor_object");
  find(abi.cuda_stream, "aoti_torch_get_current_cuda_stream", false);
  find(abi.enter_stream, "aoti_torch_create_cuda_stream_guard", false);
  find(abi.leave_stream, "aoti_torch_delete_cuda_stream_guard", false);
  abi.library = library;
  find(abi.parallel_for, "torch_parallel_for");
  find(abi.wrap, "_Z16THPVariable_WrapRKN2at10TensorBaseE");
  for (const int is_gpu : {0, 1}) {
    const std::string prefix = is_gpu != 0 ? "aoti_torch_cuda_" : "aoti_torch_cpu_";
    find(abi.randint.at(is_gpu), prefix + "randint_low_out", is_gpu == 0);
  }
  constexpr std::array kNames{"bool",     "uint8",   "int8",    "uint16",        "int16",
                              "uint32",   "int32",   "uint64",  "int64",         "float16",
                              "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2"};
  abi.dtype_codes.fill(-1);
  std::ranges::transform(kNames, abi.dtype_codes.begin(),
                         [&](const char* name) { return code(std::string("dtype_") + name); });
  abi.cpu = code("device_type_cpu");
  abi.cuda = code("device_type_cuda");
  abi.tensor_type = reinterpret_cast<PyTypeObject*>(nb::object(torch.attr("Tensor")).release().ptr());

  // `borrow` relies on a layout that PyTorch does not promise.
  const nb::object probe = torch.attr("_C").attr("_TensorBase").attr("__new__")(torch.attr("Tensor"));
  if (*static_cast<std::uintptr_t*>(TorchAbi::borrow(probe.ptr())) != nb::cast<std::uintptr_t>(probe.attr("_cdata"))) {
    throw unsupported("its tensor objects are laid out differently");
  }
  return abi;
}

}  // namespace

const TorchAbi& torch_abi() {
  static const TorchAbi abi = load();
  return abi;
}

Aten TorchAbi::allocate(const Layout& layout) const {
  Aten made = nullptr;
  const int status = empty_strided(std::ssize(layout.shape), layout.shape.data(), layout.strides.data(),
                                   dtype_codes.at(static_cast<int>(layout.dtype)), layout.place.is_gpu() ? cuda : cpu,
                                   layout.place.gpu, &made);
  return status == 0 ? made : nullptr;
}

void* TorchAbi::current_stream(int gpu) const {
  void* current = nullptr;
  if (cuda_stream(gpu, &current) != 0) throw std::runtime_error("PyTorch failed to find the current stream");
  return current;
}

void TorchAbi::run_in_parallel(std::int64_t count, std::int64_t grain, Host::Task task, void* context) const {
  if (parallel_for(0, count, grain, task, context) != 0)
    throw std::runtime_error("PyTorch failed to start its threads");
}

Layout TorchAbi::layout(Aten tensor) const {
  std::int64_t axes = 0;
  std::int64_t* shape = nullptr;
  std::int64_t* steps = nullptr;
  std::int32_t dtype_code = 0;
  std::int32_t device = 0;
  std::int32_t ordinal = -1;
  if ((rank(tensor, &axes) | sizes(tensor, &shape) | strides(tensor, &steps) | dtype(tensor, &dtype_code) |
       device_type(tensor, &device)) != 0 ||
      (device != cpu && (device != cuda || device_index(tensor, &ordinal) != 0))) {
    return {DType::opaque, {}, {}, {}};
  }
  const auto known = std::find(dtype_codes.begin(), dtype_codes.end() - 1, dtype_code) - dtype_codes.begin();
  const auto length = static_cast<std::size_t>(axes);
  return {static_cast<DType>(known), {ordinal}, {shape, length}, {steps, length}};
}

}  // namespace braze::python
