// A call's arguments as symbols. After the graph's own symbols come, for each input, one for each
// stride and one for the elements between a 16-byte boundary and its address.
#pragma once

#include "base/device.h"
#include "braze/program.h"
#include "fuse/group.h"

namespace braze {

/// Checks the arguments against the graph, and gives every symbol its value.
std::vector<std::int64_t> bind_symbols(const Graph& graph, std::span<const Argument> inputs, Integers integers);

/// The buffers of a specialized graph's inputs, with strides that follow from their sizes wherever the facts allow.
std::vector<Buffer> lay_out_inputs(const Graph& graph, const Options& options, Facts& facts);

/// Refuses a call in which an input that the graph writes to shares memory with another.
void check_overlap(std::span<const Argument> inputs, const std::vector<bool>& is_written);

inline std::int64_t misalignment(const Argument& input) {
  return static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(input.tensor.data) % kGranule);
}

}  // namespace braze
