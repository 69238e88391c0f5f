#include "support.h"

namespace braze::testing {
namespace {

Graph one_of_everything() {
  Graph graph;
  const Size rows = graph.new_symbol();
  const Value x = input(graph, {DType::bf16, {rows, 12}}, {12, 1});
  const Value picks = input(graph, {DType::i64, {3}});
  graph.set_origin({"a \"quoted\" \\ op", "model.py:7"});
  const Value padded = pad(flip(permute(x, {1, 0}), {0}), 1, 1, mod(rows, 3), -0.0);
  output(softmax(padded, 1) * 1e-30 + std::numeric_limits<double>::infinity());
  output(scan(ReduceOp::prod, bitcast(index(x, {picks}), DType::i16), 1));
  mutate(x, index_put(x, {picks}, cast(from_size(graph, rows, {}), DType::bf16)));
  const Value view = as_strided(materialize(x, {12, 1}), {rows}, {12}, 3);
  output(transfer(call(graph, 4, "why not", {view}, {rows - 1}, {{{DType::f32, {}}, {}}})[0], {0}));
  output(bernoulli(fresh_seed(graph, {}), {rows}, 0.5, 3));
  graph.signature.integer_outputs = {floor_div(rows, 2)};
  return graph;
}

TEST(GraphText, ParsesBackToTheSameText) {
  const std::string text = to_text(one_of_everything());
  for (int op = 0; op < kOpCount; ++op) EXPECT_THAT(text, HasSubstr("= " + std::string(name(static_cast<Op>(op)))));
  EXPECT_EQ(to_text(parse_graph(text)), text);
}

TEST(GraphText, ReadsTheSameWithAByteOrderMarkCrlfAndComments) {
  const std::string plain = "braze 1\n%0 = input : f32[2] cpu\n%1 = apply.neg %0 : f32[2] cpu\noutputs %1\n";
  EXPECT_EQ(to_text(parse_graph("\xEF\xBB\xBF# note\r\nbraze 1\r\n\r\n%x = input : f32[2] cpu # x\r\n\t%y = apply.neg "
                                "%x : f32[2] cpu\r\noutputs %y")),
            plain);
}

TEST(GraphText, ErrorsGiveLineAndColumn) {
  const auto fails_with = [](const std::string& line, const std::string& message) {
    EXPECT_THAT([&] { parse_graph("braze 1\n%0 = input : f32[2] cpu\n" + line); },
                ThrowsMessage<Error>(HasSubstr(message)));
  };
  fails_with("%1 = apply.frob %0 : f32[2] cpu", "line 3, column 12: unknown function 'frob'");
  fails_with("%1 = apply.neg %7 : f32[2] cpu", "line 3, column 17: %7 is not defined");
  fails_with("%1 = apply.neg %0 : f32[3] cpu", "line 3, column 1: neg: the shape [2] does not match [3]");
  fails_with("%1 = constant : f32[s0] cpu", "the symbol s0 is not declared");
  fails_with("from \"open", "the string does not end");
}

TEST(GraphText, EveryTruncationParsesOrIsRefused) {
  const std::string text = to_text(one_of_everything());
  std::size_t refused = 0;
  for (std::size_t length = 0; length < text.size(); length += 7) {
    try {
      parse_graph(text.substr(0, length));
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, text.size() / 10);
}

TEST(Verifier, NamesTheOpAndTheValue) {
  Graph graph;
  const Value x = input(graph, {DType::f32, {2, 3}});
  const auto fails_with = [](const auto& build, const std::string& message) {
    EXPECT_THAT(build, ThrowsMessage<Error>(HasSubstr(message)));
  };
  fails_with([&] { x + cast(x, DType::f64); }, "add: expected f64, not f32");
  fails_with([&] { x* input(graph, {DType::f32, {4}}); }, "mul: the shape [2, 4] does not match [2, 3]");
  fails_with([&] { x + input(graph, {DType::f32, {3}, {0}}); }, "add: tensors on cuda:0 and cpu meet");
  fails_with([&] { reshape(x, {4, -1}); }, "reshape: cannot make the shape [4, 1] from [2, 3]");
  fails_with([&] { reshape(slice(x, 0, 0, 0), {0, -1}); }, "reshape: the -1 in [0, -1] could be any size");
  fails_with([&] { slice(x, 1, 2, 2); }, "slice: position [3] is outside the extent [3]");
  fails_with([&] { sum(x, {2}); }, "axis 2 is out of range for rank 2");
  fails_with([&] { exp(cast(x, DType::i32)); }, "exp: not defined on i32");
}

TEST(Verifier, RefusesASymbolThatNoInputGives) {
  Graph graph;
  output(full(graph, {DType::f32, {graph.new_symbol()}}, 1));
  EXPECT_THAT([&] { verify(graph); }, ThrowsMessage<Error>(HasSubstr("no input gives the symbol s0")));
}

}  // namespace
}  // namespace braze::testing
