#pragma once

#include "base/facts.h"
#include "braze/graph.h"

namespace braze {

/// A long concatenation is written piece by piece, instead of selecting among the pieces at each element.
bool is_written_in_pieces(const Node& node);

/// For each node, whether it gets a buffer. All others are computed again wherever they are used.
/// A buffer whose writer and readers end up in one group is never allocated.
std::vector<bool> choose_stored(const Graph& graph, Facts& facts);

}  // namespace braze
