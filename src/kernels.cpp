#include "kernels.h"

#include <fmt/format.h>
#include <llvm/Support/ThreadPool.h>

#include <mutex>

#include "base/containers.h"
#include "base/counters.h"
#include "base/errors.h"
#include "codegen/codegen.h"
#include "kernel/simulator.h"
#include "runtime/cuda.h"
#include "runtime/disk_cache.h"

namespace braze {
namespace {

using LaunchablePtr = std::shared_ptr<const Launchable>;

class HostKernel final : public Launchable {
 public:
  explicit HostKernel(HostFunction function) : function_(function) {}

  int launch(const LaunchRequest& request) const override {
    if (request.blocks < 2 * request.blocks_per_task) function_(0, request.blocks, request.arguments.data());
    else request.host.parallel_for(request.blocks, request.blocks_per_task, function_, request.arguments.data());
    return static_cast<int>(request.arguments[0]);
  }

 private:
  HostFunction function_;
};

class SimulatedKernel final : public Launchable {
 public:
  explicit SimulatedKernel(Kernel kernel) : kernel_(std::move(kernel)) {}

  int launch(const LaunchRequest& request) const override {
    std::vector<SimulatedBuffer> buffers;
    for (const Memory& memory : kernel_.memories) {
      if (memory.use == Memory::Use::shared) continue;
      const std::span<std::byte> own = request.memory(count(buffers));
      const std::size_t before =
          reinterpret_cast<std::uintptr_t>(own.data()) % kGranule / bytes(memory.dtype) * bytes(memory.dtype);
      buffers.push_back(
          {{own.data() - before, own.size() + before}, static_cast<std::int64_t>(before) / bytes(memory.dtype)});
    }
    return simulate(kernel_, request.blocks, buffers, request.arguments.last(kernel_.scalars.size()));
  }

 private:
  Kernel kernel_;
};

/// A cubin or an object file.
std::string machine_code(const Kernel& kernel, Place place, const Device& device, const DiskCache& cache) {
  const std::string target = place.is_gpu() ? fmt::format("sm_{} {}", device.capability, cuda::driver_version())
                                            : device.triple + device.features;
  const std::string key =
      fmt::format("{} {} {} {}\n{}", generator_version(), device.name, target, kernel.name, to_text(kernel));
  if (std::optional<std::string> code = cache.read(key)) {
    ++counters.kernels_read_from_disk;
    return std::move(*code);
  }
  std::string code = generate(kernel, device);
  if (place.is_gpu()) code = cuda::assemble(place.gpu, code);
  ++counters.kernels_compiled;
  cache.write(key, code);
  return code;
}

LaunchablePtr make_launchable(const Kernel& kernel, Place place, const Device& device, const DiskCache& cache) {
  if (device.is_gpu && !place.is_gpu()) {
    ++counters.kernels_compiled;
    return std::make_shared<SimulatedKernel>(kernel);
  }
  const std::string code = machine_code(kernel, place, device, cache);
  if (!place.is_gpu()) return std::make_shared<HostKernel>(load_object(code));
  return cuda::load(place.gpu, code, kernel.name,
                    {kernel.threads, kernel.cluster, kernel.shared_offsets().back(), kernel.follows()});
}

}  // namespace

Device device_at(Place place, const Options& options) {
  if (place.is_gpu()) return cuda::device(place.gpu);
  if (!options.simulate.empty()) return gpu_named(options.simulate);
  if (options.vectors.empty()) return host_cpu();
  Device cpu = cpu_named(options.vectors);
  const auto architecture = [](const Device& device) { return device.triple.substr(0, device.triple.find('-')); };
  if (architecture(cpu) != architecture(host_cpu()) || cpu.vector_bytes > host_cpu().vector_bytes)
    refuse("this CPU, {}, has no {}", host_cpu().name, options.vectors);
  return cpu;
}

std::vector<LaunchablePtr> make_launchables(const std::vector<PlacedKernel>& kernels, const Options& options) {
  struct Job {
    LaunchablePtr* result;
    std::function<LaunchablePtr(const DiskCache&)> make;
    std::exception_ptr failure;
  };
  static std::mutex mutex;
  static std::unordered_map<std::string, LaunchablePtr> known;
  const std::scoped_lock lock(mutex);

  std::vector<LaunchablePtr*> entries;
  std::vector<Job> jobs;
  for (const PlacedKernel& placed : kernels) {
    const Device device = device_at(placed.place, options);
    LaunchablePtr* entry = entries.emplace_back(&known[name(placed.place) + device.name + to_text(*placed.kernel)]);
    if (*entry != nullptr || std::ranges::count(jobs, entry, &Job::result) > 0) continue;
    jobs.push_back({entry,
                    [placed, device](const DiskCache& cache) {
                      return make_launchable(*placed.kernel, placed.place, device, cache);
                    },
                    nullptr});
  }
  const auto work = [](Job& job, const DiskCache& cache) {
    try {
      *job.result = job.make(cache);
    } catch (...) {
      job.failure = std::current_exception();
    }
  };
  if (!jobs.empty()) {
    const DiskCache cache;
    llvm::DefaultThreadPool pool;  // its threads end with it, so a later fork inherits none
    for (Job& job : std::span(jobs).subspan(1)) pool.async([&] { work(job, cache); });
    work(jobs[0], cache);
    cache.prune();
  }
  for (const Job& job : jobs) {
    if (job.failure) std::rethrow_exception(job.failure);
  }
  counters.kernels_reused += count(kernels) - count(jobs);
  return map(entries, [](const LaunchablePtr* entry) { return *entry; });
}

}  // namespace braze
