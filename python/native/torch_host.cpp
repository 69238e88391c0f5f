// PyTorch as braze's host, and the callable that AOTAutograd runs.
#include <algorithm>

#include "torch_abi.h"

namespace braze::python {
namespace {

/// Stands, in a library call's arguments or a graph's outputs, for a tensor or an integer of the run.
struct Slot {
  bool is_integer;
  int position;
};

/// A Python value with slots in it.
class Template {
 public:
  explicit Template(nb::handle value) {
    if (nb::isinstance<Slot>(value)) {
      slot_ = nb::cast<Slot>(value);
      return;
    }
    if (nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value)) {
      for (const nb::handle item : value) items_.emplace_back(item);
    }
    constant_ = nb::borrow(value);
    if (std::ranges::none_of(items_, [](const Template& item) { return item.slot_ || !item.items_.empty(); }))
      items_.clear();
  }

  template <typename Fill>
  nb::object fill(const Fill& fill_slot) const {
    if (slot_) return fill_slot(*slot_);
    if (items_.empty()) return constant_;
    nb::list filled;
    for (const Template& item : items_) filled.append(item.fill(fill_slot));
    return nb::isinstance<nb::tuple>(constant_) ? nb::object(nb::tuple(filled)) : nb::object(filled);
  }

 private:
  std::optional<Slot> slot_;
  std::vector<Template> items_;
  nb::object constant_;
};

/// Matrix products skip Python.
enum class Shortcut : std::uint8_t { none, mm, bmm, addmm };

struct LibraryFunction {
  std::string name;
  nb::object callable;
  Template arguments;  // a tuple
  nb::dict keywords;   // those without slots
  std::vector<std::pair<nb::object, Template>> open_keywords;
  std::vector<int> picks;  // the items of its result that the graph uses; -1 for all of it
  Shortcut shortcut;
};

void release_object(void* object) { Py_DECREF(static_cast<PyObject*>(object)); }
void release_aten(void* tensor) { torch_abi().release(tensor); }

class TorchHost final : public Host {
 public:
  explicit TorchHost(std::vector<LibraryFunction> functions) : abi_(torch_abi()), functions_(std::move(functions)) {}

  Argument take(nb::object object, bool is_opaque) const {
    PyObject* raw = object.release().ptr();
    Argument argument{{{raw, release_object}}, {DType::opaque, {}, {}, {}}};
    if (is_opaque) return argument;
    if (PyObject_TypeCheck(raw, abi_.tensor_type) == 0) throw nb::type_error("braze expected a tensor");
    argument.layout = abi_.layout(TorchAbi::borrow(raw));
    if (abi_.data(TorchAbi::borrow(raw), &argument.tensor.data) != 0 ||
        (argument.tensor.data == nullptr && span_bytes(argument.layout) > 0)) {
      throw std::runtime_error("braze was given a tensor whose memory is not allocated");
    }
    return argument;
  }

  nb::object object_of(const Tensor& tensor) const {
    if (tensor.handle.get_deleter() == release_object) return nb::borrow(static_cast<PyObject*>(tensor.handle.get()));
    PyObject* wrapped = abi_.wrap(tensor.handle.get());
    if (wrapped == nullptr) throw nb::python_error();
    return nb::steal(wrapped);
  }

  Tensor allocate(const Layout& layout) override {
    Aten made = nullptr;
    const Place place = layout.place;
    if (abi_.empty_strided(std::ssize(layout.shape), layout.shape.data(), layout.strides.data(),
                           abi_.dtype_codes.at(static_cast<int>(layout.dtype)), place.is_gpu() ? abi_.cuda : abi_.cpu,
                           place.gpu, &made) == 0) {
      return own(made);
    }
    rethrow_python_error();
    // The shim's errors carry no message. Python raises the real one, such as OutOfMemoryError.
    const auto list = [](Integers values) { return std::vector(values.begin(), values.end()); };
    return take(nb::module_::import_("braze._dtypes")
                    .attr("empty_strided")(list(layout.shape), list(layout.strides), layout.dtype, place),
                false)
        .tensor;
  }

  Tensor view(const Tensor& base, const Layout& layout, std::int64_t offset) override {
    Aten made = nullptr;
    check(abi_.reinterpret(aten_of(base), std::ssize(layout.shape), layout.shape.data(), layout.strides.data(), offset,
                           &made),
          "make a view");
    return own(made);
  }

  Tensor share(const Tensor& tensor) override {
    return {{object_of(tensor).release().ptr(), release_object}, tensor.data};
  }

  void* stream(int gpu) override {
    void* current = nullptr;
    check(abi_.cuda_stream(gpu, &current), "find the current stream");
    return current;
  }

  void parallel_for(std::int64_t count, std::int64_t grain, Task task, void* context) override {
    const nb::gil_scoped_release unlocked;
    if (abi_.parallel_for(0, count, grain, task, context) != 0)
      throw std::runtime_error("PyTorch failed to start its threads");
  }

  std::vector<Tensor> call(int number, std::span<const Tensor* const> operands, Integers integers,
                           std::span<const Layout> expected) override {
    const LibraryFunction& function = functions_.at(number);
    std::vector<Tensor> results;
    if (function.shortcut != Shortcut::none) {
      results.push_back(allocate(expected[0]));
      if (multiply(function.shortcut, aten_of(results[0]), operands, expected[0].place)) return results;
      rethrow_python_error();
      results.clear();  // the call below raises the real error
    }
    const auto fill = [&](Slot slot) {
      return slot.is_integer ? nb::int_(integers[slot.position]) : object_of(*operands[slot.position]);
    };
    nb::dict keywords = function.keywords;
    if (!function.open_keywords.empty()) keywords = nb::steal<nb::dict>(PyDict_Copy(keywords.ptr()));
    for (const auto& [name, value] : function.open_keywords) keywords[name] = value.fill(fill);
    const nb::object returned =
        nb::steal(PyObject_Call(function.callable.ptr(), function.arguments.fill(fill).ptr(), keywords.ptr()));
    if (!returned.is_valid()) throw nb::python_error();
    for (const int pick : function.picks)
      results.push_back(conform(pick < 0 ? returned : nb::object(returned[pick]), expected[results.size()], function));
    return results;
  }

  void draw_seed(const Tensor& target, Place place) override {
    using Limits = std::numeric_limits<std::int64_t>;
    check(abi_.randint.at(place.is_gpu() ? 1 : 0)(aten_of(target), Limits::min(), Limits::max(), nullptr, 0),
          "draw a seed");
  }

 private:
  /// Under a dispatch mode a shim runs Python, whose error stays set.
  static void rethrow_python_error() {
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
  }

  static void check(int status, const std::string_view action) {
    if (status == 0) return;
    rethrow_python_error();
    throw std::runtime_error("PyTorch failed to " + std::string(action));
  }

  static Aten aten_of(const Tensor& tensor) {
    return tensor.handle.get_deleter() == release_object ? TorchAbi::borrow(static_cast<PyObject*>(tensor.handle.get()))
                                                         : tensor.handle.get();
  }

  Tensor own(Aten made) const {
    Tensor tensor{{made, release_aten}};
    check(abi_.data(made, &tensor.data), "give a tensor's address");
    return tensor;
  }

  bool multiply(Shortcut shortcut, Aten result, std::span<const Tensor* const> operands, Place place) const {
    const int side = place.is_gpu() ? 1 : 0;
    const auto operand = [&](int i) { return aten_of(*operands[i]); };
    const nb::gil_scoped_release unlocked;
    if (shortcut == Shortcut::addmm) return abi_.addmm.at(side)(result, operand(0), operand(1), operand(2), 1, 1) == 0;
    return (shortcut == Shortcut::mm ? abi_.mm : abi_.bmm).at(side)(result, operand(0), operand(1)) == 0;
  }

  /// Nobody else checks that a library returns the layout that was traced, and kernels rely on it.
  Tensor conform(const nb::object& result, const Layout& expected, const LibraryFunction& function) {
    Argument got = take(result, expected.dtype == DType::opaque);
    bool fits =
        got.layout.dtype == expected.dtype && got.layout.place == expected.place &&
        std::ranges::equal(got.layout.shape, expected.shape) &&
        reinterpret_cast<std::uintptr_t>(got.tensor.data) % (expected.place.is_gpu() ? alignof(std::max_align_t) : 1) ==
            0;
    for (std::size_t axis = 0; fits && axis < expected.shape.size(); ++axis)
      fits = expected.shape[axis] == 1 || got.layout.strides[axis] == expected.strides[axis];
    if (fits) return std::move(got.tensor);
    Tensor copy = allocate(expected);
    nb::module_::import_("braze._dtypes").attr("copy_as_traced")(object_of(copy), result, function.name);
    return copy;
  }

  const TorchAbi& abi_;
  std::vector<LibraryFunction> functions_;
};

/// Takes one list of arguments, which it empties so that each can be freed after its last use.
class Runner {
 public:
  /// `kinds` has a letter for each argument: t for a tensor, i for an integer, and _ for one to ignore.
  Runner(const Graph& graph, Options options, std::vector<LibraryFunction> functions, std::string kinds,
         std::vector<nb::object> constants, const nb::list& outputs)
      : program_(graph, std::move(options)),
        host_(std::move(functions)),
        kinds_(std::move(kinds)),
        constants_(std::move(constants)),
        outputs_(outputs) {
    for (const NodeId id : graph.inputs()) is_opaque_.push_back(graph[id].type.dtype == DType::opaque);
  }

  nb::object operator()(nb::list arguments) {
    auto [tensors, integers] = unpack(arguments);
    arguments.clear();
    return pack(program_.run(host_, tensors, integers));
  }

  std::pair<nb::object, Report> measure(const nb::list& arguments) {
    auto [tensors, integers] = unpack(arguments);
    Results results;
    Report report = program_.measure(host_, tensors, integers, &results);
    return {pack(results), std::move(report)};
  }

  Report explain(const nb::list& arguments) {
    const auto [tensors, integers] = unpack(arguments);
    return program_.explain(tensors, integers);
  }

 private:
  nb::object pack(const Results& results) const {
    return outputs_.fill([&](Slot slot) {
      return slot.is_integer ? nb::int_(results.integers[slot.position])
                             : host_.object_of(results.tensors[slot.position]);
    });
  }

  std::pair<std::vector<Argument>, std::vector<std::int64_t>> unpack(const nb::list& arguments) const {
    if (arguments.size() != kinds_.size()) throw nb::type_error("braze was given the wrong number of arguments");
    std::vector<Argument> tensors;
    std::vector<std::int64_t> integers;
    tensors.reserve(is_opaque_.size());
    const auto add = [&](nb::object tensor) {
      tensors.push_back(host_.take(std::move(tensor), is_opaque_[tensors.size()]));
    };
    for (const nb::object& constant : constants_) add(constant);
    for (std::size_t i = 0; i < kinds_.size(); ++i) {
      if (kinds_[i] == 't') add(arguments[i]);
      if (kinds_[i] == 'i') integers.push_back(nb::cast<std::int64_t>(arguments[i]));
    }
    return {std::move(tensors), std::move(integers)};
  }

  Program program_;
  TorchHost host_;
  std::string kinds_;
  std::vector<nb::object> constants_;
  Template outputs_;
  std::vector<bool> is_opaque_;
};

}  // namespace

void bind_torch(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Slot>(module, "Slot").def(nb::init<bool, int>(), "is_integer"_a, "position"_a);
  nb::enum_<Shortcut>(module, "Shortcut")
      .value("none", Shortcut::none)
      .value("mm", Shortcut::mm)
      .value("bmm", Shortcut::bmm)
      .value("addmm", Shortcut::addmm);
  nb::class_<LibraryFunction>(module, "LibraryFunction")
      .def("__init__", [](LibraryFunction* self, const std::string& name, const nb::object& callable,
                          const nb::tuple& arguments, const nb::dict& keywords, const nb::dict& open_keywords,
                          const std::vector<int>& picks, Shortcut shortcut) {
        new (self) LibraryFunction{name, callable, Template(arguments), keywords, {}, picks, shortcut};
        for (const auto& [keyword, value] : open_keywords) self->open_keywords.emplace_back(nb::borrow(keyword), value);
      });
  nb::class_<Options>(module, "Options")
      .def(nb::init())
      .def_rw("simulate", &Options::simulate)
      .def_rw("keep_nan_checks", &Options::keep_nan_checks)
      .def_rw("dump", &Options::dump);
  nb::class_<Runner>(module, "Runner")
      .def(nb::init<const Graph&, Options, std::vector<LibraryFunction>, std::string, std::vector<nb::object>,
                    const nb::list&>())
      .def("__call__", &Runner::operator())
      .def("explain", &Runner::explain)
      .def("measure", &Runner::measure)
      .def_prop_ro("_boxed_call", [](const Runner&) { return true; });
}

}  // namespace braze::python
