#include "schedule/philox.h"

#include "base/containers.h"

namespace braze {
namespace {

constexpr int kRounds = 10;
constexpr int kWords = 4;
constexpr std::array<std::int64_t, 2> kMultipliers{0xD2511F53, 0xCD9E8D57};
constexpr std::array<std::int64_t, 2> kKeySteps{0x9E3779B9, 0xBB67AE85};

/// The low and the high half.
std::array<Reg, 2> halves(Builder& b, Reg value) {
  value = b.cast(value, DType::u64);
  return {b.cast(value, DType::u32), b.cast(b.apply(ScalarOp::shr, {value, b.like(value, 32)}), DType::u32)};
}

}  // namespace

std::array<Reg, 4> philox(Builder& b, Reg key, std::array<Reg, 4> counter) {
  std::array<Reg, 2> keys = halves(b, key);
  const auto times = [&](Reg word, std::int64_t multiplier) {
    return halves(b, b.apply(ScalarOp::mul, {b.cast(word, DType::u64), b.number(multiplier, DType::u64)}));
  };
  const auto mix = [&](Reg x, Reg y, Reg z) {
    return b.apply(ScalarOp::bit_xor, {x, b.apply(ScalarOp::bit_xor, {y, z})});
  };
  for (int round = 0; round < kRounds; ++round) {
    const auto [low0, high0] = times(counter[0], kMultipliers[0]);
    const auto [low2, high2] = times(counter[2], kMultipliers[1]);
    counter = {mix(high2, counter[1], keys[0]), low2, mix(high0, counter[3], keys[1]), low0};
    for (const int i : {0, 1}) keys.at(i) = b.apply(ScalarOp::add, {keys.at(i), b.like(keys.at(i), kKeySteps.at(i))});
  }
  return counter;
}

Reg random_bits(Indexer& l, Reg key, Reg stream, const Size& position, int lanes) {
  Builder& b = l.b;
  const auto words_at = [&](const Size& number) {
    const auto [low, high] = halves(b, l.emit(number));
    return philox(b, key, {low, l.index_dtype == DType::i32 ? b.like(low, 0) : high, stream, b.like(low, 0)});
  };
  const Size start = at_lane(position, 0);
  const bool shares_counters = lanes % kWords == 0 && l.lane_stride(position) == Size(1) &&
                               common_factor(start) % kWords == 0 && b.type(key).lanes == 1;
  if (shares_counters) {
    const int counters = lanes / kWords;
    const auto words =
        map(words_at(floor_div(start, kWords) + lane_of(counters)), [&](Reg word) { return b.splat(word, counters); });
    return b.pick(words,
                  map(first_integers(lanes), [&](int lane) { return lane % kWords * counters + lane / kWords; }));
  }
  const std::array<Reg, kWords> words = words_at(floor_div(position, kWords));
  const auto has_bit = [&](int bit) {
    return b.cast(b.apply(ScalarOp::bit_and, {l.emit(position), b.number(bit, l.index_dtype)}), DType::boolean);
  };
  return b.select(has_bit(2), b.select(has_bit(1), words[3], words[2]), b.select(has_bit(1), words[1], words[0]));
}

}  // namespace braze
