#pragma once

#include "braze/graph.h"

namespace braze {

/// Starts each row on a 16-byte boundary in the buffers that only kernels and these library functions see.
/// They are matrix products, which take any distance between rows, but are slow if it is odd. Nodes keep their ids.
Graph pad_products(const Graph& graph, const std::vector<int>& products);

}  // namespace braze
