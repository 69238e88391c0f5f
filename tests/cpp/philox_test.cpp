#include "schedule/philox.h"

#include "support.h"

namespace braze::testing {
namespace {

/// The builder folds constants, so the whole generator comes out as four of them.
std::vector<std::int64_t> words(std::uint64_t key, const std::array<std::int64_t, 4>& counter) {
  const Device device = gpu_named("h100");
  Builder b(device);
  const auto word = [&](int i) { return b.number(counter.at(i), DType::u32); };
  return map(philox(b, b.number(static_cast<std::int64_t>(key), DType::u64), {word(0), word(1), word(2), word(3)}),
             [&](Reg result) { return b.known(result).value().integer; });
}

// The known answers of Random123.
TEST(Philox, GivesThePublishedWords) {
  EXPECT_THAT(words(0, {}), ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(words(0x299f31d0a4093822, {0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}),
              ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

}  // namespace
}  // namespace braze::testing
