#pragma once

#include <memory>
#include <string>

#include "kernel/kernel.h"

namespace braze {

/// The name of every CPU kernel's entry point.
inline constexpr std::string_view kHostEntry = "braze_kernel";
/// Runs the blocks [begin, end). `arguments[0]` receives the fault of a trap; the kernel's own follow.
using HostFunction = void (*)(std::int64_t begin, std::int64_t end, void* arguments);

/// PTX for a GPU, or an object file for a CPU. Safe to call from several threads.
std::string generate(const Kernel& kernel, const Device& device);
/// The optimized LLVM IR that `generate` starts from.
std::string to_llvm_text(const Kernel& kernel, const Device& device);

/// Changes whenever the same kernel might give other code.
std::string_view generator_version();

const Device& host_cpu();
/// Links an object file into this process, for good.
HostFunction load_object(const std::string& object);

}  // namespace braze
