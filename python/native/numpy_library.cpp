// NumPy's arrays, through its C API.
#include "array_library.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

namespace braze::python {
namespace {

class NumPy final : public ArrayLibrary {
 public:
  explicit NumPy(nb::object python_side) : ArrayLibrary(std::move(python_side)), dtypes_(adapter) {
    if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  }

  nb::object wrap(Array array, nb::handle /*like*/) const override {
    for (std::int64_t& stride : array.strides) stride *= bytes(array.dtype);
    nb::capsule owner = hold(std::move(array.memory.owner));
    nb::object made = nb::steal(PyArray_NewFromDescr(
        &PyArray_Type, reinterpret_cast<PyArray_Descr*>(dtypes_[array.dtype].inc_ref().ptr()), std::ssize(array.shape),
        array.shape.data(), array.strides.data(), array.memory.data, NPY_ARRAY_WRITEABLE, nullptr));
    if (!made.is_valid() || PyArray_SetBaseObject(as_array(made), owner.release().ptr()) < 0) throw nb::python_error();
    // As NumPy's own functions do, this gives a scalar for an array without axes.
    return nb::steal(PyArray_Return(as_array(made.release())));
  }

 private:
  static PyArrayObject* as_array(nb::handle object) { return reinterpret_cast<PyArrayObject*>(object.ptr()); }

  bool try_read(nb::handle object, ArrayView& view) const override {
    if (!PyArray_Check(object.ptr())) {
      view.keeps_alive = nb::steal(PyArray_FromScalar(object.ptr(), nullptr));
      if (!view.keeps_alive.is_valid()) throw nb::python_error();
      object = view.keeps_alive;
    }
    PyArrayObject* array = as_array(object);
    view.data = PyArray_DATA(array);
    view.shape.assign(PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array));
    view.strides.assign(PyArray_STRIDES(array), PyArray_STRIDES(array) + PyArray_NDIM(array));
    return dtypes_.finish(reinterpret_cast<PyObject*>(PyArray_DESCR(array)), view);
  }

  NumPyDTypes dtypes_;
};

}  // namespace

std::unique_ptr<ArrayLibrary> numpy_library(nb::object adapter) { return std::make_unique<NumPy>(std::move(adapter)); }

}  // namespace braze::python
