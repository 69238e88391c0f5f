#pragma once

#include "runtime/cuda_graph.h"
#include "runtime/executor.h"
#include "runtime/segments.h"

namespace braze {

/// A segment as a CUDA graph, for one stream and one set of the addresses that libraries saw.
/// Only one thread at a time may make or launch recordings.
class Recording {
 public:
  /// Null if the segment cannot be recorded. Nothing has run afterwards.
  static std::shared_ptr<Recording> make(Executor& executor, const Segment& segment, int gpu, std::uint64_t stream_id);

  bool is_evicted() const { return !graph_; }
  void launch(Executor& executor, int gpu, void* stream);

 private:
  struct Node {
    const Plan::Run* step;
    void* handle;
    Executor::Arguments arguments;
  };
  class Recorder;
  struct Memory;
  struct Studio;

  std::shared_ptr<Memory> memory_;
  std::optional<cuda::Graph> graph_;
  std::vector<Node> patched_;
  std::vector<std::pair<int, const void*>> copied_;  // slots, and where the graph leaves them
};

}  // namespace braze
