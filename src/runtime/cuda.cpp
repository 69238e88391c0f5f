#include "runtime/cuda.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <mutex>
#include <utility>

#include "runtime/cuda_driver.h"
#include "runtime/cuda_graph.h"

namespace braze::cuda {
namespace {

// The few numbers of cuda.h that braze needs, so that building it takes no toolkit.
enum DeviceAttribute : std::uint8_t {
  kMultiprocessors = 16,
  kMemoryKilohertz = 36,
  kMemoryBusBits = 37,
  kL2Bytes = 38,
  kThreadsPerMultiprocessor = 39,
  kMajor = 75,
  kMinor = 76,
  kSharedBytesPerBlock = 97,
};
enum FunctionAttribute : std::uint8_t { kMostDynamicShared = 8, kAllowLargeClusters = 14 };
enum LinkOption : std::uint8_t { kErrorLog = 5, kErrorLogSize = 6 };
constexpr int kPtxInput = 1;
constexpr int kFirstDriverToCaptureOverlap = 12030;

struct LaunchAttribute {
  int id = 6;  // programmatic stream serialization
  alignas(8) std::array<int, 16> value{1};
};

constexpr int kReleaseThreshold = 4;
constexpr std::uint64_t kMostIdlePoolBytes = 1 << 30;

struct PoolSettings {
  int is_pinned = 1, handle_types = 0, is_on_device = 1, gpu = 0;
  std::array<std::uint64_t, 9> rest{};
};

struct LaunchConfig {
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
  void* stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

constexpr std::size_t kMostCountedStreams = 256;
constexpr std::size_t kStreamCounterBytes = 16 << 10;

struct Gpu {
  void* context = nullptr;
  Device description;
  std::map<std::uint64_t, void*> counters;  // by stream
  void* pool = nullptr;
};

std::mutex& state_mutex() {
  static std::mutex mutex;
  return mutex;
}

Gpu& open(int ordinal) {
  static std::map<int, Gpu> gpus;
  const std::scoped_lock lock(state_mutex());
  if (const auto known = gpus.find(ordinal); known != gpus.end()) return known->second;
  int handle = 0;
  call<"cuInit">(0U);
  call<"cuDeviceGet">(&handle, ordinal);
  const auto attribute = [&](DeviceAttribute which) {
    int value = 0;
    call<"cuDeviceGetAttribute">(&value, static_cast<int>(which), handle);
    return value;
  };
  std::array<char, 128> name{};
  call<"cuDeviceGetName">(name.data(), static_cast<int>(name.size()), handle);
  constexpr double kReachableShare = 0.9;
  const double bytes_per_us =
      kReachableShare * 2 * (attribute(kMemoryKilohertz) / 1e3) * (attribute(kMemoryBusBits) / 8.0);
  Gpu gpu{nullptr,
          describe_gpu(name.data(), attribute(kMajor) * 10 + attribute(kMinor), attribute(kMultiprocessors),
                       attribute(kThreadsPerMultiprocessor), attribute(kSharedBytesPerBlock), attribute(kL2Bytes),
                       bytes_per_us),
          {}};
  gpu.description.overlaps_launches &= driver_version() >= kFirstDriverToCaptureOverlap;
  call<"cuDevicePrimaryCtxRetain">(&gpu.context, handle);
  return gpus[ordinal] = std::move(gpu);
}

/// The device's default pool would give its memory back at every synchronization.
void* memory_pool(int gpu) {
  Gpu& state = open(gpu);
  const std::scoped_lock lock(state_mutex());
  if (state.pool != nullptr) return state.pool;
  const PoolSettings settings{.gpu = gpu};
  std::uint64_t kept_bytes = kMostIdlePoolBytes;
  call<"cuMemPoolCreate">(&state.pool, &settings);
  call<"cuMemPoolSetAttribute">(state.pool, kReleaseThreshold, &kept_bytes);
  return state.pool;
}

class LoadedKernel final : public Launchable {
 public:
  LoadedKernel(int gpu, const std::string& cubin, const std::string& name, Geometry geometry)
      : gpu_(gpu), context_(open(gpu).context), geometry_(geometry) {
    const Current current(context_);
    void* module = nullptr;
    call<"cuModuleLoadData">(&module, cubin.data());
    call<"cuModuleGetFunction">(&function_, module, name.c_str());
    call<"cuFuncSetAttribute">(function_, static_cast<int>(kMostDynamicShared),
                               static_cast<int>(geometry.shared_bytes));
    if (geometry.cluster > 1) call<"cuFuncSetAttribute">(function_, static_cast<int>(kAllowLargeClusters), 1);
  }

  int launch(const LaunchRequest& request) const override {
    if (request.blocks > std::numeric_limits<std::int32_t>::max())
      refuse("a grid of {} blocks is past CUDA's limit", request.blocks);
    void* arguments = request.arguments.subspan(1).data();
    const Current current(context_);
    static constexpr LaunchAttribute kMayStartEarly;
    const LaunchConfig config{{static_cast<unsigned>(request.blocks), 1, 1},
                              {static_cast<unsigned>(geometry_.threads), 1, 1},
                              static_cast<unsigned>(geometry_.shared_bytes),
                              request.host.stream(gpu_),
                              &kMayStartEarly,
                              geometry_.may_start_early ? 1U : 0U};
    call<"cuLaunchKernelEx">(&config, function_, &arguments, static_cast<void**>(nullptr));
    return 0;
  }

 private:
  int gpu_;
  void* context_;
  Geometry geometry_;
  void* function_ = nullptr;
};

}  // namespace

void* driver_symbol(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) fail("the CUDA driver, libcuda.so.1, cannot be loaded");
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) fail(fmt::format("the CUDA driver has no {}: it must support CUDA 12.0", name));
  return symbol;
}

void* context_of(int gpu) { return open(gpu).context; }

const Device& device(int gpu) { return open(gpu).description; }

int driver_version() {
  int version = 0;
  call<"cuDriverGetVersion">(&version);
  return version;
}

std::string assemble(int gpu, const std::string& ptx) {
  const Current current(gpu);
  std::array<char, 4096> log{};
  std::array<int, 2> options{kErrorLog, kErrorLogSize};
  std::array<std::uintptr_t, 2> values{reinterpret_cast<std::uintptr_t>(log.data()), log.size() - 1};
  void* state = nullptr;
  call<"cuLinkCreate_v2">(2U, options.data(), values.data(), &state);
  const std::unique_ptr<void, int (*)(void*)> linker(state, try_call<"cuLinkDestroy", void*>);
  void* cubin = nullptr;
  std::size_t size = 0;
  int status =
      try_call<"cuLinkAddData_v2">(state, kPtxInput, ptx.c_str(), ptx.size() + 1, "braze", 0U, nullptr, nullptr);
  if (status == 0) status = try_call<"cuLinkComplete">(state, &cubin, &size);
  if (status != 0) bug("the driver cannot assemble a kernel (error {}): {}", status, log.data());
  return {static_cast<const char*>(cubin), size};
}

std::shared_ptr<const Launchable> load(int gpu, const std::string& cubin, const std::string& name, Geometry geometry) {
  return std::make_shared<LoadedKernel>(gpu, cubin, name, geometry);
}

void* stream_counters(int gpu, void* stream, std::int64_t size) {
  const std::optional<std::uint64_t> id = idle_stream_id(gpu, stream);
  if (!id || std::cmp_greater(size, kStreamCounterBytes)) return nullptr;
  Gpu& state = open(gpu);
  const std::scoped_lock lock(state_mutex());
  if (const auto known = state.counters.find(*id); known != state.counters.end()) return known->second;
  const Current current(state.context);
  void* counters = nullptr;
  // Without these, the host's allocator may still have room.
  if (state.counters.size() >= kMostCountedStreams || try_call<"cuMemAlloc_v2">(&counters, kStreamCounterBytes) != 0)
    return nullptr;
  call<"cuMemsetD8Async">(counters, static_cast<unsigned char>(0), kStreamCounterBytes, stream);
  return state.counters[*id] = counters;
}

void synchronize(int gpu, void* stream) {
  const Current current(gpu);
  call<"cuStreamSynchronize">(stream);
}

int device_count() {
  int devices = 0;
  try {
    call<"cuInit">(0U);
    call<"cuDeviceGetCount">(&devices);
  } catch (const Error&) {
    return 0;
  }
  return devices;
}

void zero(int gpu, void* stream, void* data, std::int64_t size) {
  const Current current(gpu);
  call<"cuMemsetD8Async">(data, static_cast<unsigned char>(0), static_cast<std::size_t>(size), stream);
}

void copy(int gpu, void* stream, void* target, const void* source, std::int64_t size) {
  const Current current(gpu);
  call<"cuMemcpyDtoDAsync_v2">(target, source, static_cast<std::size_t>(size), stream);
}

double microseconds_of(int gpu, void* stream, const std::function<void()>& work) {
  const Current current(gpu);
  const auto start = record_event(stream, 0);
  work();
  const auto end = record_event(stream, 0);
  float milliseconds = 0;
  call<"cuEventSynchronize">(end.get());
  call<"cuEventElapsedTime">(&milliseconds, start.get(), end.get());
  return milliseconds * 1e3;
}

void* allocate(int gpu, void* stream, std::int64_t size) {
  const Current current(gpu);
  void* data = nullptr;
  call<"cuMemAllocFromPoolAsync">(&data, static_cast<std::size_t>(size), memory_pool(gpu), stream);
  return data;
}

void release(int gpu, void* stream, void* data) {
  const Current current(gpu);
  try_call<"cuMemFreeAsync">(data, stream);
}

}  // namespace braze::cuda
