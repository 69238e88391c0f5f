#pragma once

#include "runtime/plan.h"

namespace braze {

/// Steps of a plan that one CUDA graph can stand for. The buffers that begin and end within it are its own.
struct Segment {
  int begin, end;
  int kernels = 0, calls = 0;
  std::vector<int> results{};   // buffers that outlive it, and that the host allocates before each replay
  std::vector<int> copied{};    // small results that a library allocates, which are copied out after each replay
  std::vector<int> baked{};     // others' buffers whose addresses a library has seen
  std::vector<int> patched{};   // others' buffers that only braze's kernels see
  std::vector<int> released{};  // others' buffers that end within it
};

/// The stretches on `gpu` whose steps are so short that any host would hold them up, or any at all if a slow one would.
/// No library call within one touches a buffer that `moves` from call to call.
std::vector<Segment> cut_into_segments(const SizedPlan& sized, Place gpu, const Host& host,
                                       const std::vector<bool>& moves);

}  // namespace braze
