#pragma once

#include "torch_abi.h"

namespace braze::python {

/// A private pool of PyTorch's caching allocator.
std::shared_ptr<GraphPool> make_torch_pool(int gpu);

/// Whether this thread is within a pool's `record`.
bool is_recording();

}  // namespace braze::python
