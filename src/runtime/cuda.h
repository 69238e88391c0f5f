// The CUDA driver, opened on first use. Work on the CPU never gets here.
#pragma once

#include <optional>

#include "base/device.h"
#include "runtime/plan.h"

namespace braze::cuda {

const Device& device(int gpu);
int driver_version();
/// 0 without a driver.
int device_count();
void synchronize(int gpu, void* stream);

/// PTX to a cubin for this GPU. Unlike loading PTX as a module, this runs in parallel on several threads.
std::string assemble(int gpu, const std::string& ptx);

struct Geometry {
  int threads, cluster;
  std::int64_t shared_bytes;
  bool may_start_early;  // the kernel itself waits for earlier work on the stream
};
std::shared_ptr<const Launchable> load(int gpu, const std::string& cubin, const std::string& name, Geometry geometry);

/// Counters that are zero between the launches of a stream. Null if they have not that many bytes, or if the
/// stream is being captured, since the graph may be replayed on any stream.
void* stream_counters(int gpu, void* stream, std::int64_t size);
void zero(int gpu, void* stream, void* data, std::int64_t size);
void copy(int gpu, void* stream, void* target, const void* source, std::int64_t size);

/// The time that the GPU spends on what `work` puts on the stream, which this waits for.
double microseconds_of(int gpu, void* stream, const std::function<void()>& work);

/// Memory in the order of the stream.
void* allocate(int gpu, void* stream, std::int64_t size);
void release(int gpu, void* stream, void* data);

}  // namespace braze::cuda
