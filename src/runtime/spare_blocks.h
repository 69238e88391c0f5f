// CPU memory, aligned to a cache line. The C library hands a large block back to the system at once, and faulting
// a new one in takes several times as long as the kernel that fills it. So the latest large blocks are kept.
#pragma once

#include <cstdint>

namespace braze {

void* take_block(std::int64_t size);
void give_back_block(void* block, std::int64_t size);

}  // namespace braze
