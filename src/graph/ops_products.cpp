// Products that are bound by memory, and so are better fused than left to a library.

#include <limits>
#include <tuple>

#include "base/index.h"
#include "graph/building.h"

namespace braze {
namespace {

/// Past this many products for each element that is read or written, a library's tiles win.
constexpr std::int64_t kSmallSide = 8;
/// Keys and values that several heads share are read once for each. Past this many elements that costs
/// more than a library's call.
constexpr std::int64_t kMostRereadElements = 1 << 22;

bool is_at_most(const Size& size, std::int64_t limit) { return size.is_constant() && size.offset() <= limit; }

Value multiply_and_sum(Value a, Value b) { return sum(unsqueeze(widen(a), -1) * unsqueeze(widen(b), -3), {-2}); }

}  // namespace

MaybeValue small_matmul(Value a, Value b) {
  const Size rows = a.extent(-2);
  const Size depth = a.extent(-1);
  const Size columns = b.extent(-1);
  const bool is_small =
      is_at_most(depth, 1) || rows == 1 || columns == 1 ||
      (is_at_most(depth, kSmallSide) && is_at_most(rows, kSmallSide) && is_at_most(columns, kSmallSide));
  return is_small ? MaybeValue(cast(multiply_and_sum(a, b), a.dtype())) : std::nullopt;
}

bool is_worth_padding(std::int64_t rows, std::int64_t depth, std::int64_t columns) {
  // On an H100, odd sides cost this many bytes of bandwidth for each product, and a launch that many.
  constexpr double kLostBytes = 0.04;
  constexpr double kLaunchBytes = 7.5e6;
  const auto [m, k, n] = std::tuple<double, double, double>(rows, depth, columns);
  const double copied_bytes = 2 * 2 * (m * k + k * n + m * n);
  return kLostBytes * m * k * n > 2 * (copied_bytes + kLaunchBytes);
}

MaybeValue small_attention(Value query, Value key, Value value, MaybeValue mask, double scale) {
  const std::optional<Size> sharing = exact_div(query.extent(1), key.extent(1));
  if (query.extent(2) != 1 || !sharing || key.extent(1) != value.extent(1) || key.extent(0) != query.extent(0) ||
      key.extent(2) == 0 || !is_at_most(product(key.shape()) * *sharing, kMostRereadElements)) {
    return std::nullopt;
  }
  const auto for_each_head = [&](Value x) {
    const Value copies = broadcast_to(unsqueeze(x, 2), {x.extent(0), x.extent(1), *sharing, x.extent(2), x.extent(3)});
    return reshape(copies, {x.extent(0), query.extent(1), x.extent(2), x.extent(3)});
  };
  Value scores = multiply_and_sum(query, permute(for_each_head(key), {0, 1, 3, 2})) * scale;
  if (mask) scores = scores + cast(*mask, scores.dtype());
  // As in the libraries, a query that may look at nothing gives zeros.
  const Value sees_nothing = equal(reduce(ReduceOp::max, scores, {-1}, true), -std::numeric_limits<double>::infinity());
  return cast(multiply_and_sum(where(sees_nothing, 0, softmax(scores, -1)), for_each_head(value)), query.dtype());
}

}  // namespace braze
