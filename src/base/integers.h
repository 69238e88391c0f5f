#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace braze {

inline std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

/// The nearest powers of two, kept within [1, 2^30].
inline int power_above(std::int64_t n) {
  return static_cast<int>(std::bit_ceil<std::uint64_t>(std::clamp<std::int64_t>(n, 1, 1 << 30)));
}
inline int power_below(std::int64_t n) {
  return static_cast<int>(std::bit_floor<std::uint64_t>(std::clamp<std::int64_t>(n, 1, 1 << 30)));
}
/// The smaller of the two, where one is known to be small.
inline int at_most(std::int64_t a, std::int64_t b) { return static_cast<int>(std::min(a, b)); }

}  // namespace braze
