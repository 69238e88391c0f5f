// Any DLPack producer as an array library, and the choice of a library for a type.
#include "array_library.h"

#include <nanobind/ndarray.h>

#include <unordered_map>

namespace braze::python {
namespace {

std::unique_ptr<ArrayLibrary> make_library(nb::object adapter) {
  const auto fast_path = nb::cast<std::string>(adapter.attr("fast_path"));
  if (fast_path == "numpy") return numpy_library(std::move(adapter));
  if (fast_path == "cupy") return cupy_library(std::move(adapter));
  if (fast_path == "torch") return torch_library(std::move(adapter));
  return std::make_unique<ArrayLibrary>(std::move(adapter));
}

}  // namespace

TypeRole role_of(nb::handle type) {
  // The GIL guards these. They are never destroyed, since Python may be gone by then.
  static auto& roles = *new std::unordered_map<PyObject*, TypeRole>;
  static auto& libraries = *new std::unordered_map<PyObject*, std::unique_ptr<ArrayLibrary>>;
  if (const auto known = roles.find(type.ptr()); known != roles.end()) return known->second;
  const nb::object adapter = nb::module_::import_("braze._jit.libraries").attr("adapter_for")(type);
  TypeRole role{nullptr, nb::hasattr(type, "_is_traced_by_braze")};
  if (!adapter.is_none()) {
    if (!libraries.contains(adapter.ptr())) libraries.emplace(adapter.ptr(), make_library(adapter));
    role.library = libraries[adapter.ptr()].get();
  }
  type.inc_ref();  // so that no other type takes its address
  return roles[type.ptr()] = role;
}

nb::capsule hold(std::shared_ptr<void> owner) {
  return {new std::shared_ptr<void>(std::move(owner)),
          [](void* held) noexcept { delete static_cast<std::shared_ptr<void>*>(held); }};
}

void ArrayLibrary::read(ArrayView& view) const {
  if (try_read(view.object, view)) return;
  view.keeps_alive = adapter.attr("repair")(view.object);
  if (!try_read(view.keeps_alive, view)) throw nb::type_error("braze cannot read this array's memory");
}

bool ArrayLibrary::try_read(nb::handle /*array*/, ArrayView& view) const {
  read_through_dlpack(view);
  return true;
}

void ArrayLibrary::read_through_dlpack(ArrayView& view) const {
  const nb::object capsule = adapter.attr("to_dlpack")(view.keeps_alive.is_valid() ? view.keeps_alive : view.object);
  const auto array = std::make_shared<nb::ndarray<nb::ro>>(nb::cast<nb::ndarray<nb::ro>>(capsule, false));
  view.dtype = from_dlpack(DLDataType{array->dtype().code, array->dtype().bits, array->dtype().lanes});
  view.place = from_dlpack(DLDevice{static_cast<DLDeviceType>(array->device_type()), array->device_id()});
  view.data = const_cast<void*>(array->data());
  view.shape.assign(array->shape_ptr(), array->shape_ptr() + array->ndim());
  view.strides.assign(array->stride_ptr(), array->stride_ptr() + array->ndim());
  view.keeps_alive = hold(array);
}

nb::object ArrayLibrary::wrap_through_dlpack(Array array, nb::handle like) const {
  const DLTensor tensor = to_dlpack(array);
  const std::vector<std::size_t> shape(array.shape.begin(), array.shape.end());
  const nb::ndarray<nb::array_api> exported(
      tensor.data, shape.size(), shape.data(), hold(std::move(array.memory.owner)), tensor.strides,
      {tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes}, tensor.device.device_type, tensor.device.device_id);
  return adapter.attr("from_dlpack")(nb::cast(exported, nb::rv_policy::reference), like);
}

NumPyDTypes::NumPyDTypes(nb::handle adapter) {
  for (const auto& [object, dtype] : nb::cast<nb::dict>(adapter.attr("dtypes"))) {
    const int number = static_cast<int>(nb::cast<DType>(dtype));
    numbers_[object] = number;
    objects_.at(number) = nb::borrow(object);
  }
}

bool NumPyDTypes::finish(nb::handle dtype, ArrayView& view) const {
  PyObject* number = PyDict_GetItem(numbers_.ptr(), dtype.ptr());
  if (number == nullptr) return false;
  view.dtype = static_cast<DType>(PyLong_AsLong(number));
  const int width = bytes(view.dtype);
  for (std::int64_t& stride : view.strides) {
    if (stride % width != 0) return false;
    stride /= width;
  }
  return reinterpret_cast<std::uintptr_t>(view.data) % width == 0;
}

}  // namespace braze::python
