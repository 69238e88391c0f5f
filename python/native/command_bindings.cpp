// What the `braze` command needs.
#include "bindings.h"

namespace braze::python {
namespace {

/// A shape, strides, and the bytes by which the address is past a 16-byte boundary.
using InputLayout = std::tuple<std::vector<std::int64_t>, std::vector<std::int64_t>, std::uintptr_t>;

/// The graph with every tensor on the CPU, where any described GPU can stand in.
Graph on_the_cpu(const Graph& graph) {
  Graph moved;
  moved.declare_symbols(graph.symbol_count());
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    node.type.place = {};
    moved.set_origin(graph.origin(id));
    moved.add(std::move(node));
  }
  moved.signature = graph.signature;
  return moved;
}

Report compile_for_layouts(const Graph& graph, Options options, const std::vector<InputLayout>& layouts,
                           const std::vector<std::int64_t>& integers) {
  Program program(on_the_cpu(graph), std::move(options));
  std::vector<Argument> arguments;
  for (const auto& [shape, strides, misalignment] : layouts) {
    (void)(product(Shape(shape.begin(), shape.end())) * sizeof(double));  // this refuses a size that overflows
    const DType dtype =
        arguments.size() < graph.inputs().size() ? graph[graph.inputs()[arguments.size()]].type.dtype : DType::opaque;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): nothing runs, so only the address's alignment counts
    arguments.push_back({{{nullptr, nullptr}, reinterpret_cast<void*>(misalignment)}, {dtype, {}, shape, strides}});
  }
  return program.explain(arguments, integers);
}

}  // namespace

void bind_command(nb::module_& module) {
  nb::class_<System>(module, "System")
      .def_ro("llvm_version", &System::llvm_version)
      .def_ro("cpu", &System::cpu)
      .def_ro("vector_bits", &System::vector_bits)
      .def_ro("threads", &System::threads)
      .def_ro("gpus", &System::gpus)
      .def_ro("cuda_version", &System::cuda_version);
  nb::class_<CacheUsage>(module, "CacheUsage")
      .def_ro("folder", &CacheUsage::folder)
      .def_ro("kernels", &CacheUsage::kernels)
      .def_ro("bytes", &CacheUsage::bytes);
  module.def("describe_system", &describe_system).def("cache_usage", &cache_usage).def("clear_cache", &clear_cache);
  module.def("compile_for_layouts", &compile_for_layouts).def("row_major_strides", &row_major_strides);
  module.def("symbol_count", [](const Graph& graph) { return graph.symbol_count(); });
  module.def("integer_inputs", [](const Graph& graph) { return graph.signature.integer_inputs; });
}

}  // namespace braze::python
