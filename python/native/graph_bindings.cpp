#include <nanobind/operators.h>

#include "bindings.h"
#include "braze/windows.h"

namespace nanobind::detail {

/// A Value or a Python number.
template <>
struct type_caster<braze::Operand> {
  using Value = braze::Operand;
  static constexpr auto Name = const_name("Value | float");
  template <typename T>
  using Cast = movable_cast_t<T>;
  template <typename T>
  static constexpr bool can_cast() {
    return true;
  }

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (isinstance<braze::Value>(source)) value = *inst_ptr<braze::Value>(source);
    else if (PyFloat_Check(source.ptr())) value = PyFloat_AsDouble(source.ptr());
    else if (PyLong_Check(source.ptr())) value = PyLong_AsUnsignedLongLongMask(source.ptr());
    else return false;
    return true;
  }

  explicit operator Value&() { return value; }
  explicit operator Value&&() { return std::move(value); }

  Value value{0};
};

}  // namespace nanobind::detail

namespace braze::python {
namespace {

using namespace nb::literals;

template <typename Enum>
void bind_enum(nb::module_& module, const char* title, int options) {
  nb::enum_<Enum> type(module, title);
  for (int i = 0; i < options; ++i) type.value(std::string(name(static_cast<Enum>(i))).c_str(), static_cast<Enum>(i));
}

template <typename Class, typename Other>
void bind_operator(nb::class_<Class>& type, const std::string& word, Class (*function)(Other, Other),
                   bool reflects = true) {
  type.def(("__" + word + "__").c_str(), [function](const Class& a, const Other& b) { return function(a, b); },
           nb::is_operator());
  if (reflects)
    type.def(("__r" + word + "__").c_str(), [function](const Class& a, const Other& b) { return function(b, a); },
             nb::is_operator());
}

void bind_sizes(nb::module_& module) {
  using Either = std::variant<Size, std::int64_t>;
  static constexpr auto kSize = [](const Either& size) {
    return std::visit([](const auto& alternative) { return Size(alternative); }, size);
  };
  nb::class_<Size> size(module, "Size");
  size.def(nb::init_implicit<std::int64_t>())
      .def("__repr__", [](const Size& self) { return to_string(self); })
      .def(
          "__eq__", [](const Size& a, const Either& b) { return a == kSize(b); }, nb::is_operator())
      .def("__hash__", &Size::hash)
      .def("__neg__", [](const Size& a) { return -a; })
      .def_prop_ro("constant",
                   [](const Size& self) { return self.is_constant() ? std::optional(self.offset()) : std::nullopt; });
  bind_operator<Size, Either>(size, "add", [](Either a, Either b) { return kSize(a) + kSize(b); });
  bind_operator<Size, Either>(size, "sub", [](Either a, Either b) { return kSize(a) - kSize(b); });
  bind_operator<Size, Either>(size, "mul", [](Either a, Either b) { return kSize(a) * kSize(b); });
  bind_operator<Size, Either>(size, "floordiv", [](Either a, Either b) { return floor_div(kSize(a), kSize(b)); });
  bind_operator<Size, Either>(size, "mod", [](Either a, Either b) { return mod(kSize(a), kSize(b)); });
  module.def("min_size", &min).def("max_size", &max);
}

void bind_values(nb::module_& module) {
  nb::class_<Place>(module, "Place")
      .def(nb::init<int>())
      .def_ro("gpu", &Place::gpu)
      .def(nb::self == nb::self);  // NOLINT(misc-redundant-expression)
  nb::class_<TensorType>(module, "TensorType").def(nb::init<DType, Shape, Place>());
  nb::class_<Value> value(module, "Value");
  value.def_prop_ro("dtype", &Value::dtype)
      .def_prop_ro("shape", &Value::shape)
      .def_prop_ro("place", &Value::place)
      .def_prop_ro("rank", &Value::rank)
      .def_prop_ro("op", [](Value self) { return name((*self.graph)[self.id].op); })
      .def_prop_ro("sizes", [](Value self) { return (*self.graph)[self.id].sizes; })
      .def_ro("id", &Value::id)
      .def("extent", &Value::extent)
      .def("__neg__", [](Value a) { return -a; })
      .def("__invert__", [](Value a) { return ~a; });
  bind_operator<Value, Operand>(value, "add", operator+);
  bind_operator<Value, Operand>(value, "sub", operator-);
  bind_operator<Value, Operand>(value, "mul", operator*);
  bind_operator<Value, Operand>(value, "truediv", operator/);
  bind_operator<Value, Operand>(value, "and", operator&);
  bind_operator<Value, Operand>(value, "or", operator|);
  bind_operator<Value, Operand>(value, "lt", operator<, false);
  bind_operator<Value, Operand>(value, "le", operator<=, false);
  bind_operator<Value, Operand>(value, "gt", operator>, false);
  bind_operator<Value, Operand>(value, "ge", operator>=, false);
}

void bind_boundaries(nb::module_& module) {
  const auto values_of = [](Graph& graph, const std::vector<NodeId>& ids) {
    Values values;
    for (const NodeId id : ids) values.push_back({&graph, id});
    return values;
  };
  nb::class_<Graph>(module, "Graph")
      .def(nb::init())
      .def("__str__", &to_text)
      .def("__len__", &Graph::size)
      .def("set_label",
           [](Graph& self, Value value, int label, NodeId first) { self.set_label(value.id, label, first); })
      .def("new_symbol", &Graph::new_symbol)
      .def("set_origin",
           [](Graph& self, const std::string& op, const std::string& source) { self.set_origin({op, source}); })
      .def("add_integer_input", [](Graph& self, const Size& size) { self.signature.integer_inputs.push_back(size); })
      .def("add_integer_output", [](Graph& self, const Size& size) { self.signature.integer_outputs.push_back(size); })
      .def_prop_ro("inputs", [=](Graph& self) { return values_of(self, self.inputs()); })
      .def_prop_ro("outputs", [=](Graph& self) { return values_of(self, self.signature.outputs); });
  module.def("parse_graph", &parse_graph).def("input", &input).def("output", &output).def("mutate", &mutate);
  module.def("full",
             [](Graph& graph, const TensorType& type, Operand value) { return full(graph, type, value.number); });
  module.def("from_size", &from_size)
      .def("iota", &iota)
      .def("materialize", &materialize)
      .def("as_strided", &as_strided)
      .def("transfer", &transfer);
  module.def("call", [](Graph& graph, int function, const std::string& reason, const Values& operands,
                        const Shape& integers, const std::vector<std::pair<TensorType, Shape>>& results, int written) {
    std::vector<ResultSpec> specs;
    specs.reserve(results.size());
    for (const auto& [type, strides] : results) specs.push_back({type, strides});
    return call(graph, function, reason, operands, integers, specs, written);
  });
  module.def("is_worth_padding", &is_worth_padding);
  nb::class_<Checkpointed>(module, "Checkpointed").def(nb::init<NodeId, NodeId, int, bool>());
  module.def("partition", [](const Graph& joint, NodeId first_backward, int inputs, int outputs,
                             const std::vector<std::int64_t>& symbols, const std::vector<Checkpointed>& checkpointed) {
    Partition parts = partition(joint, {first_backward, inputs, outputs, symbols, checkpointed});
    return std::pair(std::move(parts.forward), std::move(parts.backward));
  });
}

void bind_ops(nb::module_& module) {
  module.def("reshape", &reshape)
      .def("permute", &permute)
      .def("broadcast_to", &broadcast_to)
      .def("unsqueeze", &unsqueeze)
      .def("slice", &slice);
  module.def("flip", &flip)
      .def("concat", &concat)
      .def("roll", &roll)
      .def("tile", &tile)
      .def("slice_scatter", &slice_scatter);
  module.def("pad", [](Value x, int axis, const Size& before, const Size& after, Operand fill) {
    return pad(x, axis, before, after, fill.number);
  });

  module.def("apply", &apply).def("cast", &cast).def("bitcast", &bitcast).def("widen", &widen).def("where", &where);
  module.def("equal", &equal)
      .def("not_equal", &not_equal)
      .def("is_nan", &is_nan)
      .def("is_inf", &is_inf)
      .def("sign", &sign);
  module.def("floor_divide", &floor_divide).def("remainder", &remainder).def("power", &power).def("lerp", &lerp);
  module.def("relu", &relu).def("sigmoid", &sigmoid).def("silu", &silu).def("gelu", &gelu).def("softplus", &softplus);
  module.def("sigmoid_backward", &sigmoid_backward)
      .def("tanh_backward", &tanh_backward)
      .def("silu_backward", &silu_backward)
      .def("gelu_backward", &gelu_backward);

  module.def("reduce", &reduce)
      .def("mean", &mean)
      .def("variance", &variance)
      .def("logsumexp", &logsumexp)
      .def("scan", &scan);
  module.def("softmax", &softmax)
      .def("log_softmax", &log_softmax)
      .def("softmax_backward", &softmax_backward)
      .def("log_softmax_backward", &log_softmax_backward);
  module.def("small_matmul", &small_matmul)
      .def("small_attention", &small_attention, "query"_a, "key"_a, "value"_a, "mask"_a.none(), "scale"_a);
  module.def("fresh_seed", &fresh_seed)
      .def("uniform", &uniform)
      .def("normal", &normal)
      .def("bernoulli", &bernoulli)
      .def("uniform_integers", &uniform_integers);
  module.def("index", &index)
      .def("index_put", &index_put)
      .def("take_along_axis", &take_along_axis)
      .def("put_along_axis", &put_along_axis);
  module.def("masked_scatter", &masked_scatter).def("compress", &compress).def("search_sorted", &search_sorted);
  module.def("positions_of_running", &positions_of_running);
}

void bind_norms_and_losses(nb::module_& module) {
  module.def(
      "normalize",
      [](Value x, const Axes& axes, MaybeValue weight, MaybeValue bias, double epsilon, bool centered) {
        const Normalized result = normalize(x, axes, weight, bias, epsilon, centered);
        return std::tuple(result.y, result.mean, result.variance, result.rstd);
      },
      "x"_a, "axes"_a, "weight"_a.none(), "bias"_a.none(), "epsilon"_a, "centered"_a);
  module.def("normalize_with", &normalize_with, "x"_a, "mean"_a.none(), "rstd"_a, "weight"_a.none(), "bias"_a.none());
  module.def(
      "normalize_backward",
      [](Value gradient, Value x, const Axes& axes, MaybeValue mean, Value rstd, MaybeValue weight,
         const Shape& affine) {
        const NormGradients result = normalize_backward(gradient, x, axes, mean, rstd, weight, affine);
        return std::tuple(result.x, result.weight, result.bias);
      },
      "gradient"_a, "x"_a, "axes"_a, "mean"_a.none(), "rstd"_a, "weight"_a.none(), "affine"_a);
  module.def("weight_norm_backward", &weight_norm_backward);
  nb::enum_<Averaging>(module, "Averaging")
      .value("none", Averaging::none)
      .value("mean", Averaging::mean)
      .value("sum", Averaging::sum);
  module.def(
      "nll_loss",
      [](Value x, Value target, MaybeValue weight, Averaging averaging, std::int64_t ignored) {
        const Loss result = nll_loss(x, target, weight, averaging, ignored);
        return std::pair(result.loss, result.total_weight);
      },
      "x"_a, "target"_a, "weight"_a.none(), "averaging"_a, "ignored"_a);
  module.def("nll_loss_backward", &nll_loss_backward, "gradient"_a, "shape"_a, "target"_a, "weight"_a.none(),
             "averaging"_a, "ignored"_a, "total_weight"_a);
}

void bind_windows(nb::module_& module) {
  using MaybeSize = std::optional<Size>;
  nb::class_<Window>(module, "Window").def(nb::init<Size>()).def(nb::init<Size, Size, Size, Size, Size>());
  nb::class_<Divisor>(module, "Divisor").def(nb::init<bool, MaybeSize>(), "counts_padding"_a, "fixed"_a.none());
  module.def("max_pool", [](Value x, const Windows& windows) {
    const Maxima result = max_pool(x, windows);
    return std::tuple(result.values, result.indices, result.offsets);
  });
  module.def("max_pool_backward", &max_pool_backward).def("unfold", &unfold).def("fold", &fold);
  module.def("average_pool", &average_pool).def("average_pool_backward", &average_pool_backward);
  nb::enum_<Edge>(module, "Edge").value("reflect", Edge::reflect).value("replicate", Edge::replicate);
  module.def("pad_from_edge", &pad_from_edge).def("pad_from_edge_backward", &pad_from_edge_backward);
  nb::enum_<Filter>(module, "Filter")
      .value("nearest", Filter::nearest)
      .value("nearest_exact", Filter::nearest_exact)
      .value("linear", Filter::linear)
      .value("cubic", Filter::cubic);
  nb::class_<Resampling>(module, "Resampling").def(nb::init<Filter, bool, std::vector<double>>());
  module.def("interpolate", &interpolate).def("interpolate_backward", &interpolate_backward);
}

}  // namespace

void bind_graph(nb::module_& module) {
  bind_enum<DType>(module, "DType", kDTypeCount);
  bind_enum<ScalarOp>(module, "ScalarOp", kScalarOpCount);
  bind_enum<ReduceOp>(module, "ReduceOp", kReduceOpCount);
  bind_sizes(module);
  bind_values(module);
  bind_boundaries(module);
  bind_ops(module);
  bind_norms_and_losses(module);
  bind_windows(module);
}

}  // namespace braze::python
