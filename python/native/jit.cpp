// A call of a `braze.jit` function: find the trace that suits the arguments, and run it. Python only traces.
#include <algorithm>
#include <cstring>

#include "gil.h"
#include "jit_arguments.h"

namespace braze::python {
namespace {

using namespace nb::literals;

/// Traces that one function remembers. The one that was used longest ago goes.
constexpr std::size_t kMostTraces = 256;

/// CUDA's CU_STREAM_LEGACY, which DLPack producers are told of.
void* legacy_stream() { return reinterpret_cast<void*>(1); }  // NOLINT(performance-no-int-to-ptr)

/// What tracing gave, and the calls that it suits.
struct Trace {
  Trace(const JitArguments& call, const nb::object& traced, const Options& options)
      : structure(call.structure),
        settings(call.settings),
        guards(nb::cast<Guards>(traced.attr("guards"))),
        function(nb::cast<const Graph&>(traced.attr("graph")), options),
        constants(nb::cast<std::vector<nb::object>>(traced.attr("constants"))),
        written(nb::cast<std::vector<int>>(traced.attr("written"))),
        pack(traced.attr("pack")) {
    for (const nb::handle position : traced.attr("fixed_scalars"))
      fixed_scalars.emplace_back(nb::cast<int>(position), bits(call.views.at(nb::cast<int>(position))));
  }

  /// Of a Python float, or of a CPU array without axes.
  static std::int64_t bits(const ArrayView& view) {
    std::int64_t value = 0;
    std::memcpy(&value, view.library != nullptr ? view.data : &view.number, bytes(view.dtype));
    return value;
  }

  bool suits(const JitArguments& call) const {
    const auto same = [](const nb::object& a, const nb::object& b) {
      return a.is(b) || (a.type().is(b.type()) && a.equal(b));
    };
    return structure == call.structure && guards.hold({call.symbols.data(), call.symbols.size()}) &&
           std::ranges::all_of(fixed_scalars,
                               [&](const auto& fixed) { return bits(call.views[fixed.first]) == fixed.second; }) &&
           std::ranges::equal(settings, call.settings, same);
  }

  decltype(JitArguments::structure) structure;
  decltype(JitArguments::settings) settings;
  Guards guards;
  std::vector<std::pair<int, std::int64_t>> fixed_scalars;
  Function function;
  std::vector<nb::object> constants;
  std::vector<int> written;
  nb::object pack;  // builds the function's result; None for one array, and `tuple` for a tuple of them
};

/// The array whose library and place a call takes after: the first on a GPU, or else the first with an axis.
const ArrayView* leading_array(const JitArguments& call) {
  const auto weight = [](const ArrayView& view) {
    return view.library == nullptr ? 0 : 1 + int{!view.shape.empty()} + 2 * int{view.place.is_gpu()};
  };
  const auto leader = std::ranges::max_element(call.views, {}, weight);
  return leader == call.views.end() || leader->library == nullptr ? nullptr : &*leader;
}

/// One run. Where the leading library's stream is known and no other library shares the GPU, it uses that stream
/// and that allocator. If not, every GPU array goes through DLPack, and the run is waited for: that is the only
/// way to keep their libraries from reusing memory, or reading results, too early.
class Run final : public NativeHost {
 public:
  Run(JitArguments& call, const Trace& trace) : call_(call), trace_(trace) {
    static const ArrayLibrary* const numpy = role_of(nb::module_::import_("numpy").attr("ndarray")).library;
    const ArrayView* leader = leading_array(call);
    library_ = leader != nullptr ? leader->library : numpy;
    if (leader != nullptr) like_ = leader->object, place_ = leader->place;
    for (const int position : trace.written) {
      const ArrayView& view = call.views[position];
      view.library->adapter.attr("prepare_write")(view.object, view.keeps_alive.is_valid());
    }
    for (const nb::object& constant : trace.constants) call.add_array(constant, *role_of(constant.type()).library);
    if (place_.is_gpu()) choose_stream();
    for (ArrayView& view : call.views) {
      const Layout layout{
          view.dtype, view.place, {view.shape.data(), view.shape.size()}, {view.strides.data(), view.strides.size()}};
      inputs_.push_back(to_dlpack(view.library != nullptr ? view.data : &view.number, layout));
    }
  }

  nb::object results() {
    std::vector<Array> arrays = unlocked([&] { return trace_.function.run(*this, inputs(), integers()); });
    if (trace_.pack.is_none()) return wrap(arrays.at(0));
    nb::object wrapped = nb::steal(PyTuple_New(std::ssize(arrays)));
    for (int i = 0; i < std::ssize(arrays); ++i) PyTuple_SetItem(wrapped.ptr(), i, wrap(arrays[i]).release().ptr());
    if (trace_.pack.is(reinterpret_cast<PyObject*>(&PyTuple_Type))) return wrapped;
    nb::list arguments;
    for (const ArrayView& view : call_.views) arguments.append(view.object);
    return trace_.pack(wrapped, arguments, std::vector(call_.symbols.begin(), call_.symbols.end()));
  }

  Report report(bool measure) {
    return unlocked([&] {
      return measure ? trace_.function.measure(*this, inputs(), integers())
                     : trace_.function.explain(inputs(), integers());
    });
  }

  void* stream(int /*gpu*/) override { return stream_; }

  void parallel_for(std::int64_t count, std::int64_t grain, Task task, void* context) override {
    if (!library_->parallel_for(count, grain, task, context)) NativeHost::parallel_for(count, grain, task, context);
  }

 private:
  void choose_stream() {
    const auto is_foreign = [&](const ArrayView& view) { return view.place.is_gpu() && view.library != library_; };
    const std::optional<void*> own =
        std::ranges::any_of(call_.views, is_foreign) ? std::nullopt : library_->stream(place_.gpu);
    stream_ = own.value_or(legacy_stream());
    is_through_dlpack_ = !own;
    for (ArrayView& view : call_.views) {
      if (!own && view.place.is_gpu() && view.library->stream(view.place.gpu)) view.library->read_through_dlpack(view);
    }
  }

  template <typename Work>
  std::invoke_result_t<Work> unlocked(const Work& work) {
    const Unlocked released;
    auto result = work();
    if (is_through_dlpack_) synchronize(place_.gpu);
    return result;
  }

  Allocation reserve(const Layout& layout) override {
    std::optional<Allocation> own = is_through_dlpack_ ? std::nullopt : library_->reserve(layout);
    return own ? std::move(*own) : NativeHost::reserve(layout);
  }

  nb::object wrap(Array& array) const {
    return is_through_dlpack_ ? library_->wrap_through_dlpack(std::move(array), like_)
                              : library_->wrap(std::move(array), like_);
  }

  Function::Inputs inputs() const { return {inputs_.data(), inputs_.size()}; }
  Integers integers() const { return {call_.integers.data(), call_.integers.size()}; }

  JitArguments& call_;
  const Trace& trace_;
  const ArrayLibrary* library_;
  nb::handle like_ = nb::none();
  Place place_;
  void* stream_ = nullptr;
  bool is_through_dlpack_ = false;
  JitArguments::List<DLTensor, 8> inputs_;
};

/// The base of Python's `Jitted`, whose `_trace` and `__wrapped__` it calls. The GIL guards it.
class Dispatcher {
 public:
  explicit Dispatcher(Options options) : options_(std::move(options)) {}

  std::shared_ptr<const Trace> find(nb::handle self, const JitArguments& call, nb::handle args, nb::handle kwargs) {
    // Comparing settings may run Python, and so let another thread change the list.
    for (std::size_t i = 0; i < traces_.size(); ++i) {
      std::shared_ptr<const Trace> trace = traces_[i];
      if (!trace->suits(call)) continue;
      if (i > 0 && i < traces_.size()) std::rotate(traces_.begin(), traces_.begin() + i, traces_.begin() + i + 1);
      return trace;
    }
    const ArrayView* leader = leading_array(call);
    std::vector<ArrayView> views(call.views.begin(), call.views.end());
    const nb::object traced =
        self.attr("_trace")(args, kwargs, views, std::vector(call.symbols.begin(), call.symbols.end()),
                            leader != nullptr ? nb::cast(*leader) : nb::none());
    auto trace = std::make_shared<const Trace>(call, traced, options_);
    traces_.insert(traces_.begin(), trace);
    if (traces_.size() > kMostTraces) traces_.pop_back();
    return trace;
  }

 private:
  Options options_;
  std::vector<std::shared_ptr<const Trace>> traces_;
};

nb::object call(nb::pointer_and_handle<Dispatcher> self, const nb::args& args, const nb::kwargs& kwargs) {
  JitArguments arguments(args, kwargs);
  if (arguments.is_traced) return self.h.attr("__wrapped__")(*args, **kwargs);
  const auto trace = self.p->find(self.h, arguments, args, kwargs);
  return Run(arguments, *trace).results();
}

Report report(nb::pointer_and_handle<Dispatcher> self, const nb::tuple& args, const nb::dict& kwargs, bool measure) {
  JitArguments arguments(args, kwargs);
  const auto trace = self.p->find(self.h, arguments, args, kwargs);
  return Run(arguments, *trace).report(measure);
}

ArrayView view_of(const nb::object& array) {
  ArrayView view{array, role_of(array.type()).library};
  if (view.library == nullptr) throw nb::type_error("expected an array");
  view.library->read(view);
  return view;
}

}  // namespace

void bind_jit(nb::module_& module) {
  nb::class_<Guards>(module, "Guards")
      .def(nb::init<std::vector<std::int64_t>>())
      .def("less", &Guards::less)
      .def("equal", &Guards::equal)
      .def("fix", &Guards::fix)
      .def("example", &Guards::example);
  nb::class_<ArrayView>(module, "ArrayView")
      .def_ro("object", &ArrayView::object)
      .def_ro("dtype", &ArrayView::dtype)
      .def_prop_ro("gpu", [](const ArrayView& view) { return view.place.gpu; })
      .def_prop_ro("shape", [](const ArrayView& view) { return std::vector(view.shape.begin(), view.shape.end()); });
  module.def("view_of", &view_of);
  nb::class_<Dispatcher>(module, "Dispatcher")
      .def(nb::init<Options>())
      .def("__call__", &call)
      .def("report", &report, "args"_a, "kwargs"_a, "measure"_a);
}

}  // namespace braze::python
