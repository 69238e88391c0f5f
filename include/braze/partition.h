#pragma once

#include "braze/graph.h"

namespace braze {

/// The nodes from `first` up to `end`: one op inside a checkpointed region. Unless it `may_be_saved`, the backward
/// pass computes it again, even if it is a reduction or a library call. What leaves a region may always be saved.
struct Checkpointed {
  NodeId first, end;
  int region;
  bool may_be_saved = false;
};

/// Where the backward pass begins in a graph that holds both passes.
struct Boundary {
  NodeId first_backward_node;
  int forward_inputs, forward_outputs;
  std::vector<std::int64_t> typical_symbols;  // what the choice is made for; it is right for any values
  std::vector<Checkpointed> checkpointed{};
};

/// `forward` takes the forward inputs, and gives the forward outputs and then the saved tensors.
/// `backward` takes the saved tensors and then the other inputs, and as integers every symbol.
struct Partition {
  Graph forward, backward;
};

/// Chooses what the forward pass saves: the fewest bytes from which the backward pass can cheaply
/// compute the rest. The cut may fall inside a composite.
Partition partition(const Graph& joint, const Boundary& boundary);

}  // namespace braze
