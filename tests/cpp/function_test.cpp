#include <thread>

#include "support.h"

namespace braze::testing {
namespace {

struct Strided {
  float* data;
  std::vector<std::int64_t> shape, strides;

  DLTensor tensor() const { return to_dlpack(data, {DType::f32, {}, shape, strides}); }
};

/// A matrix's elements, row by row.
std::vector<float> elements(const braze::Array& array) {
  std::vector<float> values;
  for (int row = 0; row < array.shape[0]; ++row) {
    for (int column = 0; column < array.shape[1]; ++column)
      values.push_back(array.data<float>()[row * array.strides[0] + column * array.strides[1]]);
  }
  return values;
}

Function function_of_matrix(const std::function<void(Value)>& body) {
  Graph graph;
  body(input(graph, {DType::f32, {graph.new_symbol(), graph.new_symbol()}}));
  return Function(graph);
}

TEST(Function, ReadsAnyStrides) {
  const Function twice = function_of_matrix([](Value x) { output(x * 2); });
  std::array<float, 6> values{0, 1, 2, 3, 4, 5};
  const auto call = [&](const Strided& x) { return elements(twice({x.tensor()}).at(0)); };
  EXPECT_THAT(call({values.data(), {2, 3}, {1, 2}}), ElementsAre(0, 4, 8, 2, 6, 10));
  EXPECT_THAT(call({values.data(), {2, 2}, {0, 3}}), ElementsAre(0, 6, 0, 6));
  EXPECT_THAT(call({&values[2], {2, 3}, {3, -1}}), ElementsAre(4, 2, 0, 10, 8, 6));
  EXPECT_THAT(call({&values[5], {2, 3}, {-3, -1}}), ElementsAre(10, 8, 6, 4, 2, 0));
  EXPECT_THAT(call({nullptr, {0, 3}, {3, 1}}), ElementsAre());

  const Strided dense{values.data(), {2, 2}, {2, 1}};
  DLTensor compact = dense.tensor();
  compact.strides = nullptr;
  compact.byte_offset = 2 * sizeof(float);
  EXPECT_THAT(elements(twice({compact}).at(0)), ElementsAre(4, 6, 8, 10));
}

TEST(Function, WritesThroughNegativeStrides) {
  const Function accumulate = function_of_matrix([](Value x) { mutate(x, scan(ReduceOp::sum, x, 1)); });
  std::array<float, 3> values{1, 2, 4};
  accumulate({Strided{&values[2], {1, 3}, {3, -1}}.tensor()});
  EXPECT_THAT(values, ElementsAre(7, 6, 4));
}

TEST(Function, AnInputThatIsReturnedIsACopy) {
  std::array<float, 2> values{1, 2};
  const braze::Array same = function_of_matrix(output)({Strided{values.data(), {1, 2}, {2, 1}}.tensor()}).at(0);
  values.fill(0);
  EXPECT_THAT(elements(same), ElementsAre(1, 2));
}

TEST(Function, AnExportedResultLivesUntilItsDeleterRuns) {
  std::array<float, 2> values{1, 2};
  braze::Array result =
      function_of_matrix([](Value x) { output(-x); })({Strided{values.data(), {2, 1}, {1, 1}}.tensor()}).at(0);
  const std::weak_ptr<void> memory = result.memory.owner;
  DLManagedTensorVersioned* exported = export_dlpack(std::move(result));
  EXPECT_EQ(exported->dl_tensor.shape[0], 2);
  EXPECT_EQ(static_cast<float*>(exported->dl_tensor.data)[1], -2);
  exported->deleter(exported);
  EXPECT_TRUE(memory.expired());
}

TEST(Function, RefusesBadTensors) {
  const Function negate = function_of_matrix([](Value x) { output(-x); });
  float value = 0;
  const Strided one{&value, {1, 1}, {1, 1}};
  const auto with = [&](const std::function<void(DLTensor&)>& change) {
    DLTensor tensor = one.tensor();
    change(tensor);
    return [&negate, tensor] { negate({tensor}); };
  };
  EXPECT_THAT(with([](DLTensor& t) { t.dtype.code = kDLComplex; }), ThrowsMessage<Error>(HasSubstr("type 5")));
  EXPECT_THAT(with([](DLTensor& t) { t.dtype.code = kDLInt; }), ThrowsMessage<Error>(HasSubstr("not i32[1, 1]")));
  EXPECT_THAT(with([](DLTensor& t) { t.device.device_type = kDLMetal; }), ThrowsMessage<Error>(HasSubstr("no code")));
  EXPECT_THAT(with([](DLTensor& t) { t.data = nullptr; }), ThrowsMessage<Error>(HasSubstr("its data is null")));
  EXPECT_THAT(with([](DLTensor& t) { t.ndim = 65; }), ThrowsMessage<Error>(HasSubstr("rank 65")));
  EXPECT_THAT([&] { negate({}); }, ThrowsMessage<Error>(HasSubstr("expected 1 tensors")));
}

TEST(Function, ThreadsShareItAndLargeResultsKeepTheirOwnMemory) {
  const Function increment = function_of_matrix([](Value x) { output(x + 1); });
  std::vector<std::jthread> threads;
  for (const float own : {1.0F, 2.0F, 3.0F, 4.0F}) {
    threads.emplace_back([&, value = own]() mutable {
      for (int round = 0; round < 5; ++round) {
        const braze::Array result = increment({Strided{&value, {600, 600}, {0, 0}}.tensor()}).at(0);
        EXPECT_EQ(std::ranges::count(elements(result), value + 1), 600 * 600);
      }
    });
  }
}

TEST(Function, RunsOnCuda) {
  if (describe_system().gpus.empty()) GTEST_SKIP() << "there is no GPU";
  Graph graph;
  output(sum(iota(graph, {1000, 1000}, 1, Place{0}), {1}));
  NativeHost host;
  const Report report = Function(graph).measure(host, {});
  EXPECT_GT(report.kernels.at(0).microseconds, 0);
  EXPECT_EQ(to_dlpack(Function(graph)({}).at(0)).device.device_type, kDLCUDA);
  host.synchronize(0);
}

}  // namespace
}  // namespace braze::testing
