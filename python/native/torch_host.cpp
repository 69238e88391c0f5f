// PyTorch as braze's host, and the callable that AOTAutograd runs.
#include <algorithm>

#include "gil.h"
#include "torch_direct.h"
#include "torch_pool.h"

namespace braze::python {
namespace {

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

struct LibraryFunction {
  std::string name;
  nb::object callable;
  Template arguments;  // a tuple
  nb::dict keywords;   // those without slots
  std::vector<std::pair<nb::object, Template>> open_keywords;
  std::vector<int> picks;  // the items of its result that the graph uses; -1 for all of it
  std::optional<DirectCall> direct;
};

void release_object(void* object) { Py_DECREF(static_cast<PyObject*>(object)); }

class TorchHost final : public Host {
 public:
  TorchHost(std::vector<LibraryFunction> functions, bool is_simulated)
      : abi_(torch_abi()), functions_(std::move(functions)), is_simulated_(is_simulated) {}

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
    if (Aten made = abi_.allocate(layout)) return own(made);
    rethrow_python_error();
    const auto list = [](Integers values) { return std::vector(values.begin(), values.end()); };
    return take(nb::module_::import_("braze._dtypes")
                    .attr("empty_strided")(list(layout.shape), list(layout.strides), layout.dtype, layout.place),
                false)
        .tensor;
  }

  /// The caching allocator keeps what is freed. If it has no such piece, the tensors may still fit one by one.
  void expect(int gpu, std::int64_t bytes) override {
    const std::int64_t stride = 1;
    if (Aten made = abi_.allocate({DType::u8, {gpu}, {&bytes, 1}, {&stride, 1}})) release_aten(made);
    rethrow_python_error();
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

  void* stream(int gpu) override { return abi_.current_stream(gpu); }

  void parallel_for(std::int64_t count, std::int64_t grain, Task task, void* context) override {
    const Unlocked unlocked;
    abi_.run_in_parallel(count, grain, task, context);
  }

  std::vector<Tensor> call(int number, std::span<const Tensor* const> operands, Integers integers,
                           std::span<const Layout> expected) override {
    const LibraryFunction& function = functions_.at(number);
    std::vector<Tensor> results;
    const auto keep = [&](Argument got) {
      results.push_back(conform(std::move(got), expected[results.size()], function));
    };
    if (auto made = function.direct ? run_directly(*function.direct, operands, nullptr) : std::nullopt) {
      for (const int pick : function.picks) {
        Tensor& tensor = made->at(std::max(pick, 0));
        const bool is_opaque = expected[results.size()].dtype == DType::opaque;
        const Layout layout = is_opaque ? Layout{DType::opaque, {}, {}, {}} : abi_.layout(tensor.handle.get());
        keep({is_opaque ? std::move(tensor) : own(tensor.handle.release()), layout});
      }
      return results;
    }
    const nb::object returned = run_in_python(function, operands, integers);
    for (const int pick : function.picks)
      keep(take(pick < 0 ? returned : nb::object(returned[pick]), expected[results.size()].dtype == DType::opaque));
    return results;
  }

  CallKind kind_of(int number) const override {
    const std::optional<DirectCall>& direct = functions_.at(number).direct;
    return direct ? direct->kind() : CallKind::unknown;
  }

  void call_into(int number, std::span<const Tensor* const> operands, const Tensor& result) override {
    const LibraryFunction& function = functions_.at(number);
    if (!run_directly(function.direct.value(), operands, aten_of(result)))
      copy_as_traced(result, run_in_python(function, operands, {}), function);
  }

  bool has_functions() const { return !functions_.empty(); }
  std::int64_t library_settings() override { return convolves_ ? nb::cast<std::int64_t>(read_settings_()) : 0; }
  bool records_graphs() const override { return true; }
  std::shared_ptr<GraphPool> make_pool(int gpu) override { return make_torch_pool(gpu); }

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

  /// Nothing if it fails. Its error has no message, so the caller gets the real one from Python.
  static std::optional<DirectCall::Results> run_directly(const DirectCall& call,
                                                         std::span<const Tensor* const> operands, Aten target) {
    std::vector<Aten> handles(operands.size());
    std::ranges::transform(operands, handles.begin(), [](const Tensor* operand) { return aten_of(*operand); });
    // Another thread that synchronized the device would fail during a capture, so Python stays locked then.
    std::optional<Unlocked> unlocked;
    if (!is_recording()) unlocked.emplace();
    auto results = call.run(handles, target);
    unlocked.reset();
    if (!results) rethrow_python_error();
    if (!results && is_recording()) throw std::runtime_error("a library call cannot be captured");
    return results;
  }

  nb::object run_in_python(const LibraryFunction& function, std::span<const Tensor* const> operands,
                           Integers integers) const {
    const auto fill = [&](Slot slot) {
      return slot.is_integer ? nb::int_(integers[slot.position]) : object_of(*operands[slot.position]);
    };
    nb::dict keywords = function.keywords;
    if (!function.open_keywords.empty()) keywords = nb::steal<nb::dict>(PyDict_Copy(keywords.ptr()));
    for (const auto& [name, value] : function.open_keywords) keywords[name] = value.fill(fill);
    nb::object returned =
        nb::steal(PyObject_Call(function.callable.ptr(), function.arguments.fill(fill).ptr(), keywords.ptr()));
    if (!returned.is_valid()) throw nb::python_error();
    return returned;
  }

  void copy_as_traced(const Tensor& target, const nb::object& result, const LibraryFunction& function) const {
    nb::module_::import_("braze._dtypes").attr("copy_as_traced")(object_of(target), result, function.name);
  }

  /// Nobody else checks that a library returns the layout that was traced, and kernels rely on it.
  Tensor conform(Argument got, const Layout& expected, const LibraryFunction& function) {
    bool fits = got.layout.dtype == expected.dtype && got.layout.place == expected.place &&
                std::ranges::equal(got.layout.shape, expected.shape) &&
                reinterpret_cast<std::uintptr_t>(got.tensor.data) %
                        (expected.place.is_gpu() || is_simulated_ ? alignof(std::max_align_t) : 1) ==
                    0;
    for (std::size_t axis = 0; fits && axis < expected.shape.size(); ++axis)
      fits = expected.shape[axis] == 1 || got.layout.strides[axis] == expected.strides[axis];
    if (fits) return std::move(got.tensor);
    Tensor copy = allocate(expected);
    copy_as_traced(copy, object_of(got.tensor), function);
    return copy;
  }

  const TorchAbi& abi_;
  std::vector<LibraryFunction> functions_;
  bool is_simulated_;
  bool convolves_ = std::ranges::any_of(
      functions_, [](const LibraryFunction& function) { return function.name.starts_with("aten.convolution"); });
  nb::object read_settings_ = nb::module_::import_("braze._direct").attr("library_settings");
};

/// Takes one list of arguments, which it empties so that each can be freed after its last use.
class Runner {
 public:
  /// `kinds` has a letter for each argument: t for a tensor, i for an integer, and _ for one to ignore.
  Runner(const Graph& graph, const Options& options, std::vector<LibraryFunction> functions, std::string kinds,
         std::vector<nb::object> constants, const nb::list& outputs)
      : program_(graph, options),
        host_(std::move(functions), !options.simulate.empty()),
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

  nb::object watch(const nb::list& arguments, const nb::callable& watcher) {
    auto [tensors, integers] = unpack(arguments);
    return pack(program_.watch(host_, tensors, integers, [&](int label, int kernel, const Tensor& tensor) {
      watcher(label, kernel, host_.object_of(tensor));
    }));
  }

  bool calls_libraries() const { return host_.has_functions(); }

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
  nb::class_<DirectCall>(module, "DirectCall").def(nb::init<const std::string&, bool, const nb::list&, bool>());
  nb::class_<LibraryFunction>(module, "LibraryFunction")
      .def(
          "__init__",
          [](LibraryFunction* self, const std::string& name, const nb::object& callable, const nb::tuple& arguments,
             const nb::dict& keywords, const nb::dict& open_keywords, const std::vector<int>& picks,
             const std::optional<DirectCall>& direct) {
            new (self) LibraryFunction{name, callable, Template(arguments), keywords, {}, picks, direct};
            for (const auto& [keyword, value] : open_keywords)
              self->open_keywords.emplace_back(nb::borrow(keyword), value);
          },
          "name"_a, "callable"_a, "arguments"_a, "keywords"_a, "open_keywords"_a, "picks"_a, "direct"_a.none());
  nb::class_<Options>(module, "Options")
      .def(nb::init())
      .def_rw("simulate", &Options::simulate)
      .def_rw("vectors", &Options::vectors)
      .def_rw("keep_nan_checks", &Options::keep_nan_checks)
      .def_rw("dump", &Options::dump);
  nb::class_<Runner>(module, "Runner")
      .def(nb::init<const Graph&, Options, std::vector<LibraryFunction>, std::string, std::vector<nb::object>,
                    const nb::list&>())
      .def("__call__", &Runner::operator())
      .def("call_with", [](Runner& self, const nb::args& arguments) { return self(nb::list(arguments)); })
      .def_prop_ro("calls_libraries", &Runner::calls_libraries)
      .def("explain", &Runner::explain)
      .def("measure", &Runner::measure)
      .def("watch", &Runner::watch)
      .def_prop_ro("_boxed_call", [](const Runner&) { return true; });
}

}  // namespace braze::python
