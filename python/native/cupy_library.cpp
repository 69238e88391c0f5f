// CuPy's arrays, its current stream and its memory pool. CuPy has no C API, but these attributes are compiled code.
#include "array_library.h"
#include "gil.h"

namespace braze::python {
namespace {

nb::object interned(const char* name) { return nb::steal(PyUnicode_InternFromString(name)); }

nb::object to_tuple(Integers values, std::int64_t scale) {
  nb::object tuple = nb::steal(PyTuple_New(std::ssize(values)));
  if (!tuple.is_valid()) throw nb::python_error();
  for (int i = 0; i < std::ssize(values); ++i)
    PyTuple_SetItem(tuple.ptr(), i, nb::int_(values[i] * scale).release().ptr());
  return tuple;
}

class CuPy final : public ArrayLibrary {
 public:
  explicit CuPy(nb::object python_side) : ArrayLibrary(std::move(python_side)), dtypes_(adapter) {}

  std::optional<void*> stream(int gpu) const override { return address(current_stream_(gpu)); }

  std::optional<Allocation> reserve(const Layout& layout) const override {
    if (!layout.place.is_gpu()) return std::nullopt;
    const std::int64_t size = std::max<std::int64_t>(span_bytes(layout), 1);
    const Locked locked;
    nb::object pointer = allocate_(size);
    if (nb::cast<int>(pointer.attr(device_id_)) != layout.place.gpu)
      pointer = adapter.attr("allocate_on")(layout.place.gpu, size);
    void* data = address(pointer);
    return Allocation{{pointer.release().ptr(),
                       [](PyObject* owner) {
                         const Locked relocked;
                         Py_DECREF(owner);
                       }},
                      data};
  }

  nb::object wrap(Array array, nb::handle /*like*/) const override {
    return array_type_(to_tuple(array.shape, 1), dtypes_[array.dtype],
                       nb::handle(static_cast<PyObject*>(array.memory.owner.get())),
                       to_tuple(array.strides, bytes(array.dtype)));
  }

 private:
  void* address(const nb::object& object) const { return PyLong_AsVoidPtr(nb::object(object.attr(ptr_)).ptr()); }

  bool try_read(nb::handle array, ArrayView& view) const override {
    const nb::object pointer = array.attr(data_);
    view.data = address(pointer);
    view.place = {nb::cast<int>(pointer.attr(device_id_))};
    const auto copy = [&](const nb::object& name, auto& values) {
      values.clear();
      for (const nb::handle value : nb::cast<nb::tuple>(array.attr(name)))
        values.push_back(nb::cast<std::int64_t>(value));
    };
    copy(shape_, view.shape);
    copy(strides_, view.strides);
    return dtypes_.finish(nb::object(array.attr(dtype_)), view);
  }

  NumPyDTypes dtypes_;
  nb::object array_type_ = adapter.attr("array_type"), allocate_ = adapter.attr("allocate"),
             current_stream_ = adapter.attr("current_stream");
  nb::object data_ = interned("data"), ptr_ = interned("ptr"), device_id_ = interned("device_id"),
             shape_ = interned("shape"), strides_ = interned("strides"), dtype_ = interned("dtype");
};

}  // namespace

std::unique_ptr<ArrayLibrary> cupy_library(nb::object adapter) { return std::make_unique<CuPy>(std::move(adapter)); }

}  // namespace braze::python
