#include "bindings.h"
#include "gil.h"

namespace braze::python {
namespace {

void bind_errors(nb::module_& module) {
  const nb::exception<InternalError> internal(module, "InternalError", PyExc_RuntimeError);
  struct Overlap : std::exception {};
  const nb::exception<Overlap> overlap_error(module, "OverlapError", PyExc_ValueError);
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* overlap) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Error& error) {
          // In the order of Error::Kind. Eager's integer division by zero is a RuntimeError too.
          const std::array types{PyExc_ValueError, PyExc_IndexError, PyExc_RuntimeError, PyExc_RuntimeError,
                                 static_cast<PyObject*>(overlap)};
          PyErr_SetString(types.at(static_cast<int>(error.kind())), error.what());
        }
      },
      overlap_error.ptr());
}

void bind_report(nb::module_& module) {
  nb::class_<Report::Flow>(module, "Flow")
      .def_ro("position", &Report::Flow::position)
      .def_ro("reads", &Report::Flow::reads)
      .def_ro("writes", &Report::Flow::writes);
  nb::class_<Report::Kernel>(module, "KernelReport")
      .def_ro("name", &Report::Kernel::name)
      .def_ro("device", &Report::Kernel::device)
      .def_ro("schedule", &Report::Kernel::schedule)
      .def_ro("ops", &Report::Kernel::ops)
      .def_ro("sources", &Report::Kernel::sources)
      .def_ro("bytes", &Report::Kernel::bytes)
      .def_ro("dropped_nan_checks", &Report::Kernel::dropped_nan_checks)
      .def_ro("flow", &Report::Kernel::flow)
      .def_ro("microseconds", &Report::Kernel::microseconds)
      .def_ro("floor_microseconds", &Report::Kernel::floor_microseconds);
  nb::class_<Report::Break>(module, "BreakReport")
      .def_ro("op", &Report::Break::op)
      .def_ro("source", &Report::Break::source)
      .def_ro("reason", &Report::Break::reason)
      .def_ro("flow", &Report::Break::flow);
  nb::class_<Report>(module, "Report")
      .def_ro("kernels", &Report::kernels)
      .def_ro("library_calls", &Report::library_calls)
      .def_ro("cuts", &Report::cuts)
      .def_ro("buffers", &Report::buffers)
      .def_ro("inputs", &Report::inputs)
      .def_ro("outputs", &Report::outputs);
}

}  // namespace
}  // namespace braze::python

NB_MODULE(_native, module) {     // NOLINT
  nb::set_leak_warnings(false);  // PyTorch's caches keep compiled graphs alive at exit
  braze::python::Unlocked::guard_exit();
  braze::python::bind_errors(module);
  braze::python::bind_report(module);
  braze::python::bind_graph(module);
  braze::python::bind_torch(module);
  braze::python::bind_jit(module);
  braze::python::bind_command(module);
  module.def("stats", &braze::stats).def("multivariate_normal", &braze::multivariate_normal);
  module.attr("version") = BRAZE_VERSION;
}
