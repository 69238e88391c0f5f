#include "runtime/reservation.h"

#include <gtest/gtest.h>

namespace braze {
namespace {

constexpr Place kGpu{0};

/// The reservation of a plan that allocates and returns tensors of so many megabytes.
std::optional<Reservation> reservation_for(const std::vector<std::int64_t>& megabytes) {
  Plan plan;
  std::vector<std::int64_t> sizes;
  for (const std::int64_t size : megabytes) {
    const auto slot = static_cast<int>(plan.slots.size());
    plan.outputs.push_back(plan.slots.emplace_back(Plan::View{slot, DType::u8, kGpu, 2 * slot, 1}));
    plan.steps.emplace_back(Plan::Allocate{slot});
    sizes.insert(sizes.end(), {size << 20, 1});
  }
  return plan_reservation({plan, sizes}, kGpu);
}

TEST(Reservation, CoversTheSmallLastResultsOfAPyramid) {
  std::vector<std::int64_t> megabytes(40, 25);
  megabytes[0] = 100;
  const Reservation room = reservation_for(megabytes).value_or(Reservation{});
  EXPECT_EQ(room.step, 16);
  EXPECT_EQ(room.bytes, 600 << 20);
}

TEST(Reservation, IsNotMadeForEvenLayersOrSmallTensors) {
  std::vector<std::int64_t> layers;
  for (int layer = 0; layer < 24; ++layer) layers.insert(layers.end(), {100, 25, 25});
  EXPECT_FALSE(reservation_for(layers));
  std::vector<std::int64_t> small(40, 1);
  small[0] = 4;
  EXPECT_FALSE(reservation_for(small));
}

}  // namespace
}  // namespace braze
