// PyTorch's tensors, its current stream, its allocator and its threads, for `braze.jit`.
#include "array_library.h"
#include "gil.h"
#include "torch_abi.h"

namespace braze::python {
namespace {

class Torch final : public ArrayLibrary {
 public:
  using ArrayLibrary::ArrayLibrary;

  std::optional<void*> stream(int gpu) const override { return abi_.current_stream(gpu); }

  std::optional<Allocation> reserve(const Layout& layout) const override {
    Aten made = abi_.allocate(layout);
    if (made == nullptr) {
      const Locked locked;
      if (PyErr_Occurred() != nullptr) throw nb::python_error();
      adapter.attr("allocate_on")(layout.place.gpu, span_bytes(layout));
      throw std::bad_alloc();
    }
    Allocation memory{{made, abi_.release}};
    if (abi_.data(made, &memory.data) != 0) throw std::runtime_error("PyTorch failed to give a tensor's address");
    return memory;
  }

  bool parallel_for(std::int64_t count, std::int64_t grain, Host::Task task, void* context) const override {
    abi_.run_in_parallel(count, grain, task, context);
    return true;
  }

  nb::object wrap(Array array, nb::handle /*like*/) const override {
    PyObject* wrapped = abi_.wrap(array.memory.owner.get());
    if (wrapped == nullptr) throw nb::python_error();
    return nb::steal(wrapped);
  }

 private:
  bool try_read(nb::handle tensor, ArrayView& view) const override {
    if (nb::object(tensor.attr(requires_grad_)).is(Py_True) || is_negated_(tensor).is(Py_True)) return false;
    const Layout layout = abi_.layout(TorchAbi::borrow(tensor.ptr()));
    if (layout.dtype == DType::opaque || abi_.data(TorchAbi::borrow(tensor.ptr()), &view.data) != 0) return false;
    view.dtype = layout.dtype;
    view.place = layout.place;
    view.shape.assign(layout.shape.begin(), layout.shape.end());
    view.strides.assign(layout.strides.begin(), layout.strides.end());
    return true;
  }

  const TorchAbi& abi_ = torch_abi();
  nb::object requires_grad_ = nb::steal(PyUnicode_InternFromString("requires_grad"));
  nb::object is_negated_ = nb::handle(reinterpret_cast<PyObject*>(abi_.tensor_type)).attr("is_neg");
};

}  // namespace

std::unique_ptr<ArrayLibrary> torch_library(nb::object adapter) { return std::make_unique<Torch>(std::move(adapter)); }

}  // namespace braze::python
