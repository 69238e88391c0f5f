#pragma once

#include "base/facts.h"
#include "braze/graph.h"

namespace braze {

/// A longer concatenation is written piece by piece, instead of selecting among the pieces at each element.
inline constexpr int kMostSelectedPieces = 16;

/// For each node, whether it gets a buffer. All others are computed again wherever they are used.
/// A buffer whose writer and readers end up in one group is never allocated.
std::vector<bool> choose_stored(const Graph& graph, Facts& facts);

}  // namespace braze
