#pragma once

#include <gmock/gmock.h>

#include <numeric>

#include "braze/braze.h"

namespace braze::testing {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

inline constexpr std::array kTargets{"", "h100", "tiny"};

/// A dense float32 tensor.
struct Array {
  std::vector<std::int64_t> shape;
  std::vector<float> values;
  std::vector<std::int64_t> strides{};

  Argument argument() {
    strides.assign(shape.size(), 1);
    for (std::size_t i = shape.size(); i-- > 1;) strides[i - 1] = strides[i] * shape[i];
    return {{{nullptr, nullptr}, values.data()}, {DType::f32, {}, shape, strides}};
  }
};

/// Small whole numbers, whose sums are exact in any order.
inline Array whole_numbers(const std::vector<std::int64_t>& shape) {
  Array array{shape, std::vector<float>(std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies()))};
  for (std::size_t i = 0; i < array.values.size(); ++i) array.values[i] = static_cast<float>(i * i % 11) - 4;
  return array;
}

/// Adds `x` to the outputs, in row-major order.
inline void dense_output(Value x) { output(materialize(x, row_major_strides(x.shape()))); }

/// The first `elements` values of the program's first output.
inline std::vector<float> run(Program& program, std::vector<Array> arrays, std::size_t elements) {
  NativeHost host;
  std::vector<Argument> arguments;
  arguments.reserve(arrays.size());
  for (Array& array : arrays) arguments.push_back(array.argument());
  const Results results = program.run(host, arguments);
  const auto* first = static_cast<const float*>(results.tensors.at(0).data);
  return {first, first + elements};
}

inline Report explain(Program& program, Array array) {
  const Argument argument = array.argument();
  return program.explain({&argument, 1});
}

}  // namespace braze::testing
