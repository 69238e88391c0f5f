#include <charconv>

#include "base/errors.h"
#include "graph/primitives.h"

namespace braze {
namespace {

constexpr int kMostSymbols = 1 << 20;
constexpr int kMostNesting = 64;
constexpr std::size_t kMostMonomials = 256;

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text) {}

  Graph parse() {
    try {
      expect("braze");
      if (const auto version = integer<int>(); version != 1) refuse("this braze reads format 1, not {}", version);
      while (skip_blanks() < text_.size()) statement();
      verify(graph_);
    } catch (const Error& error) {
      const std::string_view before = text_.substr(0, token_);
      refuse("line {}, column {}: {}", std::ranges::count(before, '\n') + 1, token_ - before.rfind('\n'), error.what());
    }
    return std::move(graph_);
  }

 private:
  void statement() {
    if (accept("symbols")) {
      const auto symbols = integer<int>();
      if (symbols > kMostSymbols) refuse("{} symbols are past the limit of {}", symbols, kMostSymbols);
      graph_.declare_symbols(symbols);
    } else if (accept("integer_inputs")) {
      graph_.signature.integer_inputs = shape();
    } else if (accept("integer_outputs")) {
      graph_.signature.integer_outputs = shape();
    } else if (accept("from")) {
      graph_.set_origin({quoted(), quoted()});
    } else if (accept("mutate")) {
      graph_.signature.mutations.push_back({reference(), reference()});
    } else if (accept("outputs")) {
      graph_.signature.outputs = references();
    } else {
      definition();
    }
  }

  void definition() {
    const std::size_t start = skip_blanks();
    expect("%");
    const std::string_view label = word();
    if (labels_.contains(label)) refuse("%{} is defined twice", label);
    expect("=");
    Node node{.op = named<Op>(kOpCount, "op")};
    if (!function_name(node).empty()) {
      expect(".");
      node.function = node.op == Op::apply ? static_cast<int>(named<ScalarOp>(kScalarOpCount, "function"))
                                           : static_cast<int>(named<ReduceOp>(kReduceOpCount, "reduction"));
    }
    node.operands = references();
    while (!accept(":")) attribute(node);
    node.type = {named<DType>(kDTypeCount, "dtype"), shape(), place()};
    token_ = start;
    labels_[label] = graph_.add(std::move(node));
  }

  void attribute(Node& node) {
    if (accept("axes=")) node.axes = list([&] { return integer<int>(); });
    else if (accept("sizes=")) node.sizes = shape();
    else if (accept("value=")) node.value = literal();
    else if (accept("reason=")) node.reason = quoted();
    else if (function_name(node).empty() && accept("number=")) node.function = integer<int>();
    else refuse("expected an attribute or ':'");
  }

  Place place() {
    if (accept("cpu")) return {};
    if (!accept("cuda:")) refuse("expected 'cpu' or 'cuda:N'");
    return {integer<std::uint8_t>()};
  }

  Size sum(int depth) {
    if (depth > kMostNesting) refuse("the size is nested more than {} deep", kMostNesting);
    Size total = 0;
    for (int sign = accept("-") ? -1 : 1; sign != 0; sign = accept("+") ? 1 : -static_cast<int>(accept("-"))) {
      Size term = factor(depth) * sign;
      while (accept("*")) term = limited(term * factor(depth));
      total = limited(total + term);
    }
    return total;
  }

  static Size limited(Size size) {
    if (size.monomials().size() > kMostMonomials) refuse("the size has more than {} terms", kMostMonomials);
    return size;
  }

  Size factor(int depth) {
    using Function = Size (*)(const Size&, const Size&);
    for (const auto& [opening, function] :
         {std::pair<std::string_view, Function>{"div(", floor_div}, {"min(", min}, {"max(", max}}) {
      if (!accept(opening)) continue;
      const Size left = sum(depth + 1);
      expect(",");
      const Size right = sum(depth + 1);
      expect(")");
      return function(left, right);
    }
    if (!accept("s")) return integer<std::int64_t>();
    const auto id = integer<int>();
    if (id < 0 || id >= graph_.symbol_count()) refuse("the symbol s{} is not declared", id);
    return Size::symbol(id);
  }

  Shape shape() {
    return list([&] { return sum(0); });
  }

  template <typename Item>
  std::vector<std::invoke_result_t<Item>> list(const Item& item) {
    std::vector<std::invoke_result_t<Item>> items;
    expect("[");
    while (!accept("]")) {
      if (!items.empty()) expect(",");
      items.push_back(item());
    }
    return items;
  }

  NodeId reference() {
    expect("%");
    const std::string_view label = word();
    if (!labels_.contains(label)) refuse("%{} is not defined", label);
    return labels_[label];
  }

  std::vector<NodeId> references() {
    std::vector<NodeId> ids;
    while (text_.substr(skip_blanks()).starts_with('%')) ids.push_back(reference());
    return ids;
  }

  template <typename Enum>
  Enum named(int options, std::string_view what) {
    const std::string_view text = word();
    for (int i = 0; i < options; ++i) {
      if (name(static_cast<Enum>(i)) == text) return static_cast<Enum>(i);
    }
    refuse("unknown {} '{}'", what, text);
  }

  template <typename Type>
  Type integer() {
    Type value{};
    const std::string_view rest = text_.substr(skip_blanks());
    const auto [end, error] = std::from_chars(rest.begin(), rest.end(), value);
    if (error != std::errc()) refuse("expected a number in range");
    at_ += end - rest.begin();
    return value;
  }

  Number literal() {
    const std::string_view rest = text_.substr(skip_blanks());
    const std::size_t end = rest.find_first_not_of("-0123456789");
    const bool is_real =
        end != std::string_view::npos && std::string_view(".eEin").find(rest[end]) != std::string_view::npos;
    return is_real ? Number(integer<double>()) : Number(integer<std::int64_t>());
  }

  std::string quoted() {
    expect("\"");
    std::string text;
    for (; at_ < text_.size() && text_[at_] != '"'; ++at_) {
      if (text_[at_] == '\\' && at_ + 1 < text_.size()) ++at_;
      text += text_[at_];
    }
    if (at_++ == text_.size()) refuse("the string does not end");
    return text;
  }

  std::string_view word() {
    skip_blanks();
    while (at_ < text_.size() && (std::isalnum(static_cast<unsigned char>(text_[at_])) != 0 || text_[at_] == '_'))
      ++at_;
    if (at_ == token_) refuse("expected a name");
    return text_.substr(token_, at_ - token_);
  }

  bool accept(std::string_view token) {
    if (!text_.substr(skip_blanks()).starts_with(token)) return false;
    at_ += token.size();
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse("expected '{}'", token);
  }

  std::size_t skip_blanks() {
    while ((at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size())) < text_.size() &&
           text_[at_] == '#') {
      at_ = text_.find_first_of("\r\n", at_);
    }
    return token_ = at_;
  }

  std::string_view text_;
  std::size_t at_ = 0;
  std::size_t token_ = 0;  // where the last token began, for errors
  Graph graph_;
  std::unordered_map<std::string_view, NodeId> labels_;
};

}  // namespace

Graph parse_graph(std::string_view text) { return Parser(text).parse(); }

}  // namespace braze
