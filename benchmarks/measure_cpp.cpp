// Times the C++ API on tiny and large tensors, on the CPU and on the first GPU if there is one.
// A large GPU call is waited for; a tiny one is only launched, so its time is the host's.
#include <benchmark/benchmark.h>

#include "braze/braze.h"

namespace {

using namespace braze;

using Body = Value (*)(Value);

/// Values in [0, 1) that a kernel makes, so that this needs no CUDA toolkit.
Array random_matrix(std::int64_t rows, std::int64_t columns, Place place) {
  Graph graph;
  output(uniform(full(graph, {DType::u64, {}, place}, 1), {rows, columns}, DType::f32, 0));
  return Function(graph)({}).at(0);
}

void time_calls(benchmark::State& state, Body body, Place place) {
  Graph graph;
  output(body(input(graph, {DType::f32, {graph.new_symbol(), graph.new_symbol()}, place})));
  const Function function(graph);
  const Array x = random_matrix(state.range(0), state.range(1), place);
  const DLTensor tensor = to_dlpack(x);
  const std::int64_t moved = span_bytes(x.layout()) + span_bytes(function({tensor}).at(0).layout());
  const bool waits = place.is_gpu() && moved > 1 << 20;
  NativeHost host;
  for ([[maybe_unused]] const auto iteration : state) {
    benchmark::DoNotOptimize(function.run(host, {&tensor, 1}));
    if (waits) host.synchronize(place.gpu);
  }
  if (place.is_gpu()) host.synchronize(place.gpu);
  state.SetBytesProcessed(state.iterations() * moved);
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  const std::map<std::string, Body> bodies{
      {"scale", [](Value x) { return x * 2; }},
      {"softmax", [](Value x) { return softmax(x, -1); }},
      {"logsumexp_columns", [](Value x) { return logsumexp(x, {0}); }},
      {"z_scores", [](Value x) { return normalize(x, {0}, {}, {}, 0).y; }},
  };
  std::vector<Place> places{{}};
  if (!describe_system().gpus.empty()) places.push_back({0});
  for (const Place place : places) {
    for (const auto& [title, body] : bodies) {
      benchmark::RegisterBenchmark((name(place) + "/" + title).c_str(), time_calls, body, place)
          ->Args({8, 8})
          ->Args({place.is_gpu() ? 1 << 16 : 1 << 14, 1024})
          ->UseRealTime()
          ->Unit(benchmark::kMicrosecond);
    }
  }
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::RunSpecifiedBenchmarks();
}
