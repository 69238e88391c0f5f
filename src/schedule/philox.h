#pragma once

#include <array>

#include "schedule/indexer.h"

namespace braze {

/// Philox4x32-10, of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3". The key has 64 bits.
std::array<Reg, 4> philox(Builder& b, Reg key, std::array<Reg, 4> counter);

/// Word number `position` of a stream, in each lane.
Reg random_bits(Indexer& l, Reg key, Reg stream, const Size& position, int lanes);

}  // namespace braze
