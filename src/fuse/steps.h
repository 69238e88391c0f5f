#pragma once

#include <variant>

#include "fuse/pull.h"

namespace braze {

/// A `call` or a `seed`: what the host does.
struct LibraryCall {
  NodeId node;
  std::vector<View> operands;
  std::vector<BufferId> results;
  int written;  // how many leading operands it writes to
};

using Step = std::variant<Group, LibraryCall>;

/// Why a buffer passes through memory between two groups.
struct Cut {
  BufferId buffer;
  std::string_view reason;
};

/// A graph as steps that read and write buffers. The first buffers are its inputs.
struct Steps {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<View> outputs;
  std::vector<Cut> cuts;
};

std::vector<BufferId> reads(const Step& step);
std::vector<BufferId> writes(const Step& step);

/// One group for each stored node, before any fusion. `inputs` are laid out as in the call.
Steps make_steps(const Graph& graph, std::vector<Buffer> inputs, Facts& facts);

/// Microseconds; infinite for a group that cannot be one kernel.
using Cost = std::function<double(const Group&)>;
/// Joins groups that share data, wherever that is legal and lowers the cost.
Steps fuse(Steps steps, const Cost& cost, Facts& facts);

std::string to_text(const Steps& steps, const Graph& graph);

}  // namespace braze
