#include <braze/braze.h>

#include <array>
#include <cstdio>

int main() {
  using namespace braze;
  Graph graph;
  const Value x = input(graph, {DType::f32, {graph.new_symbol(), 3}});  // any number of rows
  const Value weights = exp(x - reduce(ReduceOp::max, x, {-1}, true));
  output(weights / sum(weights, {-1}, true));
  const Function softmax(graph);

  std::array<float, 6> values{1, 2, 3, 0, 0, 0};
  std::array<std::int64_t, 2> shape{2, 3};
  const DLTensor tensor{values.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), nullptr, 0};
  const Array y = softmax({tensor}).at(0);

  for (int row = 0; row < y.shape[0]; ++row) {
    const float* p = y.data<float>() + row * y.strides[0];
    std::printf("%.3f %.3f %.3f\n", p[0], p[y.strides[1]], p[2 * y.strides[1]]);
  }
  std::printf("%zu kernel\n", softmax.explain({&tensor, 1}).kernels.size());
}
