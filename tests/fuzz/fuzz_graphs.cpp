// Compares compiled random graphs with the plain evaluator:  fuzz_graphs FIRST_SEED END_SEED
// The seeds take turns on this CPU, on its narrower vectors, and on both simulated GPUs.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <cstring>
#include <numeric>
#include <random>
#include <ranges>

#include "base/containers.h"
#include "codegen/codegen.h"
#include "random_graph.h"

namespace braze::fuzz {
namespace {

constexpr int kMostSteps = 10;

Scalar hostile_value(std::mt19937_64& random, DType dtype, bool may_be_special) {
  if (!may_be_special || random() % 64 != 0) return to_scalar(static_cast<std::int64_t>(random() % 9) - 3, dtype);
  if (!is_float(dtype)) return identity(random() % 2 == 0 ? ReduceOp::max : ReduceOp::min, dtype);
  constexpr std::array<double, 8> kSpecial{NAN, INFINITY, -INFINITY, -0.0, 65504, -3e38, 1e-40, 0.3};
  return to_scalar(kSpecial.at(random() % kSpecial.size()), dtype);
}

/// An input in memory of its own, with shuffled axes, gaps and an offset.
struct Input {
  Input(std::mt19937_64& random, DType dtype, const Extents& shape)
      : dtype(dtype), dense{shape, {}}, strides(shape.size()) {
    std::vector<int> order = first_integers(count(shape));
    if (random() % 3 == 0) std::ranges::shuffle(order, random);
    std::int64_t stride = random() % 10 == 0 ? 2 : 1;
    for (const int axis : std::views::reverse(order)) {
      strides[axis] = stride;
      stride *= std::max<std::int64_t>(shape[axis], 1) + static_cast<int>(random() % 10 == 0);
    }
    offset = random() % 2 == 0 ? 0 : static_cast<int>(random() % 8);
    memory.resize((offset + stride) * bytes(dtype));
    const bool may_be_special = random() % 2 == 0;
    for_each_position(shape, [&](const Extents& position) {
      const std::uint64_t bits =
          encode(dense.elements.emplace_back(hostile_value(random, dtype, may_be_special)), dtype);
      std::memcpy(data() + std::inner_product(position.begin(), position.end(), strides.begin(), 0L) * bytes(dtype),
                  &bits, bytes(dtype));
    });
  }

  std::byte* data() { return memory.data() + offset * bytes(dtype); }
  Layout layout() const { return {dtype, {}, dense.shape, strides}; }

  DType dtype;
  Dense dense;
  Extents strides;
  std::int64_t offset;
  std::vector<std::byte> memory;
};

/// Remembers the strides that the compiler chose for each result.
class RecordingHost final : public NativeHost {
 public:
  Tensor allocate(const Layout& layout) override {
    Tensor tensor = NativeHost::allocate(layout);
    strides[tensor.data].assign(layout.strides.begin(), layout.strides.end());
    return tensor;
  }

  std::map<const void*, Extents> strides;
};

/// Empty if they agree. Which zero a max gives is open, so zeros count as equal.
std::string difference(const void* data, DType dtype, const Extents& strides, const Dense& expected) {
  std::string found;
  auto wanted = expected.elements.begin();
  for_each_position(expected.shape, [&](const Extents& position) {
    std::uint64_t bits = 0;
    const std::int64_t offset = std::inner_product(position.begin(), position.end(), strides.begin(), 0L);
    std::memcpy(&bits, static_cast<const std::byte*>(data) + offset * bytes(dtype), bytes(dtype));
    const Scalar got = decode(bits, dtype);
    const Scalar want = *wanted++;
    const bool agrees = is_float(dtype)
                            ? got.real() == want.real() || (std::isnan(got.real()) && std::isnan(want.real()))
                            : got == want;
    if (!agrees && found.empty())
      found = fmt::format("at [{}], {} and not {}", fmt::join(position, ", "), to_string(got, dtype),
                          to_string(want, dtype));
  });
  return found;
}

Options options_for(std::uint64_t seed) {
  if (seed % 4 < 2) return {.simulate = seed % 4 == 0 ? "tiny" : "h100"};
  return {.vectors = seed % 4 == 2 && host_cpu().has_avx512() ? "avx2" : ""};
}

/// Empty if the graph's first `steps` steps run right; otherwise what went wrong, the layouts and the graph.
std::string failure(std::uint64_t seed, int steps) {
  const Case sample = random_case(seed, steps, seed % 64 < 4 ? 150'000 : 12'000);
  const Graph& graph = sample.graph;
  std::mt19937_64 random(seed);
  std::vector<Input> inputs = map(graph.inputs(), [&](NodeId id) {
    return Input(random, graph[id].type.dtype, extents_of(graph[id].type.shape, sample.symbols));
  });
  const std::vector<Dense> expected =
      evaluate_plainly(graph, map(inputs, [](const Input& input) { return input.dense; }), sample.symbols);
  std::string problem, layouts;
  RecordingHost host;
  std::vector<Argument> arguments;
  for (Input& input : inputs) {
    arguments.push_back({{{nullptr, nullptr}, input.data()}, input.layout()});
    host.strides[input.data()] = input.strides;
    layouts += fmt::format("# input [{}], strides [{}], {} bytes past a 16-byte boundary\n",
                           fmt::join(input.dense.shape, ", "), fmt::join(input.strides, ", "),
                           input.offset * bytes(input.dtype) % 16);
  }
  const auto compare = [&](const void* data, NodeId id) {
    const std::string found = difference(data, graph[id].type.dtype, host.strides[data], expected[id]);
    if (problem.empty() && !found.empty()) problem = fmt::format("%{} has, {}", id, found);
  };
  try {
    const Results results = Program(graph, options_for(seed)).run(host, arguments);
    for (int i = 0; i < count(results.tensors); ++i) {
      // An output that is an input itself shows that input's new value.
      const NodeId id = graph.signature.outputs[i];
      if (results.tensors[i].handle &&
          !std::ranges::any_of(inputs, [&](Input& input) { return input.data() == results.tensors[i].data; }))
        compare(results.tensors[i].data, id);
    }
    for (int i = 0; i < count(inputs); ++i) {
      const auto mutation = std::ranges::find(graph.signature.mutations, graph.inputs()[i], &Mutation::input);
      compare(inputs[i].data(), mutation == graph.signature.mutations.end() ? graph.inputs()[i] : mutation->value);
    }
  } catch (const std::exception& error) {
    problem = error.what();
  }
  return problem.empty() ? "" : fmt::format("{}\n# integers []\n{}{}", problem, layouts, to_text(graph));
}

}  // namespace
}  // namespace braze::fuzz

int main(int count, char** words) try {
  if (count != 3) throw std::invalid_argument("usage: fuzz_graphs FIRST_SEED END_SEED");
  const std::uint64_t first = std::stoull(words[1]);
  const std::uint64_t end = std::stoull(words[2]);
  int failures = 0;
  for (std::uint64_t seed = first; seed < end; ++seed) {
    const int steps = 2 + static_cast<int>(seed / 4 % (braze::fuzz::kMostSteps - 1));
    if (braze::fuzz::failure(seed, steps).empty()) continue;
    std::string shortest;
    for (int fewer = 0; shortest.empty(); ++fewer) shortest = braze::fuzz::failure(seed, std::min(fewer, steps));
    fmt::print("FAIL seed {}: {}\n", seed, shortest);
    ++failures;
  }
  fmt::print("{} passed, {} failed, with {} launches\n", end - first - failures, failures,
             braze::stats()["kernel_launches"]);
  return failures == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 2;
}
