#include <fmt/format.h>

#include <unordered_map>

#include "base/containers.h"
#include "kernel/bundle.h"
#include "schedule/tasks.h"

namespace braze {
namespace {

/// Compile time grows with the code, and the hungriest part sets everyone's registers.
constexpr int kMostInstructions = 3000;
constexpr std::int64_t kMostSharedBytes = 8 << 10;
/// A kernel is short if it takes no longer than this many launches.
constexpr double kShortLaunches = 2;
/// Moving a kernel allocates its results sooner. These limit that, in microseconds of bandwidth for each launch.
constexpr double kMostEarlyMicroseconds = 40;
constexpr double kMostEarlyMicrosecondsAcrossCalls = 0.1;
/// Earlier launches that a kernel considers. This keeps merging linear in the size of the graph.
constexpr int kMostCandidates = 48;

/// Tasks with the same code and grid.
using Alike = std::vector<KernelTask>;

KernelTask combine(const std::vector<Alike>& kinds, const Device& device) {
  KernelTask all{{}, kinds[0][0].place, {}, {}};
  Launch& merged = all.launch;
  std::vector<DType> dtypes;
  const auto add_scalar = [&](const ScalarArgument& scalar, DType dtype) {
    merged.scalars.push_back(scalar);
    dtypes.push_back(dtype);
    return count(dtypes) - 1;
  };
  std::vector<BundlePart> parts;
  std::vector<std::string> descriptions;
  int members = 0;
  for (const Alike& tasks : kinds) {
    const Launch& first = tasks[0].launch;
    BundlePart& part =
        parts.emplace_back(BundlePart{&first.kernel, count(tasks), {}, add_scalar({first.blocks}, DType::i64)});
    for (int i = 0; i < count(first.scalars); ++i) {
      const bool differs = std::ranges::any_of(
          tasks, [&](const KernelTask& task) { return task.launch.scalars[i] != first.scalars[i]; });
      part.scalars.push_back({count(dtypes), differs});
      for (int j = 0; j < (differs ? count(tasks) : 1); ++j)
        add_scalar(tasks[j].launch.scalars[i], first.kernel.scalars[i]);
    }
    for (int i = 0; i < count(first.buffers); ++i) {
      for (const KernelTask& task : tasks) merged.buffers.push_back(task.launch.buffers[i]);
    }
    for (const KernelTask& task : tasks) {
      merged.blocks = merged.blocks + task.launch.blocks;
      std::ranges::copy(task.launch.counters, std::back_inserter(merged.counters));
      std::ranges::copy(task.nodes, std::back_inserter(all.nodes));
      for (const std::string& check : task.dropped_nan_checks) add_once(all.dropped_nan_checks, check);
      ++members;
    }
    add_once(descriptions, first.description);
  }
  merged.kernel = bundle(parts, std::move(dtypes), device);
  merged.description = fmt::format("{} kernels side by side: {}", members, fmt::join(descriptions, "; "));
  verify(merged.kernel, device);
  return all;
}

class LaunchMerger {
 public:
  LaunchMerger(const std::vector<Buffer>& buffers, const std::function<const Device&(Place)>& device_at, Facts& facts)
      : buffers_(buffers), device_at_(device_at), facts_(facts), uses_(buffers.size()) {}

  void add(LibraryCall call) {
    last_call_ = count(stops_);
    note(reads(call), writes(call), last_call_);
    for (const BufferId operand : reads(call))
      std::ranges::copy(call.results, std::back_inserter(uses_[operand].views));
    stops_.emplace_back().call = std::move(call);
  }

  void add(KernelTask task) {
    const Device& device = device_at_(task.place);
    const std::vector<BufferId> read = reads(task.launch);
    const std::vector<BufferId> written = writes(task.launch);
    const bool can_merge = device.is_gpu && task.launch.kernel.cluster == 1;
    int position = count(stops_);
    Offer offer{};
    if (can_merge) {
      offer = describe(task.launch, read, written, device);
      const int earliest = std::max(last_conflict(read, written) + 1, position - kMostCandidates);
      position = earliest;
      while (position < count(stops_) && !accepts(position, task, offer)) ++position;
    }
    note(read, written, position);
    if (position == count(stops_)) stops_.emplace_back().is_open = can_merge;
    else stops_[position].early_microseconds += offer.fresh_microseconds;
    Stop& stop = stops_[position];
    const int kind = intern(stop.codes, offer.code);
    if (kind == count(stop.kinds)) {
      stop.kinds.emplace_back();
      stop.instructions += count(task.launch.kernel.code);
      stop.shared_bytes += task.launch.kernel.shared_offsets().back();
    }
    stop.arguments += arguments_for(stop.kinds[kind], task.launch);
    stop.is_short = stop.is_short && offer.is_short;
    stop.kinds[kind].push_back(std::move(task));
  }

  std::vector<Task> finish() {
    std::vector<Task> tasks;
    for (Stop& stop : stops_) {
      if (stop.call) tasks.emplace_back(std::move(*stop.call));
      else if (stop.kinds.size() == 1 && stop.kinds[0].size() == 1) tasks.emplace_back(std::move(stop.kinds[0][0]));
      else tasks.emplace_back(combine(stop.kinds, device_at_(stop.kinds[0][0].place)));
    }
    return tasks;
  }

 private:
  /// A library call, or the kernels of one launch.
  struct Stop {
    std::optional<LibraryCall> call;
    std::vector<Alike> kinds;
    std::vector<int> codes;
    bool is_open = false, is_short = true;
    int arguments = 0, instructions = 0;
    std::int64_t shared_bytes = 0;
    double early_microseconds = 0;
  };
  struct Offer {
    int code;
    bool is_short;
    double fresh_microseconds;
  };
  struct Use {
    int last_read = -1, last_write = -1;
    std::vector<BufferId> views;  // a library may have returned these as views of the buffer
  };

  Offer describe(const Launch& launch, const std::vector<BufferId>& read, const std::vector<BufferId>& written,
                 const Device& device) {
    const auto microseconds = [&](BufferId id) {
      const TensorType& type = buffers_[id].type;
      return static_cast<double>(facts_.ceiling(product(type.shape))) * bytes(type.dtype) / device.bytes_per_us;
    };
    const int code = codes_.try_emplace(to_text(launch.kernel) + to_string(launch.blocks), count(codes_)).first->second;
    double total = 0;
    double fresh = 0;
    for (const BufferId id : read) total += microseconds(id);
    for (const BufferId id : written) {
      total += microseconds(id);
      if (!buffers_[id].is_input && uses_[id].last_write < 0) fresh += microseconds(id);
    }
    return {code, total <= kShortLaunches * device.launch_us, fresh};
  }

  /// At most: a scalar takes one place while all instances agree on it, and then one for each.
  static int arguments_for(const Alike& others, const Launch& launch) {
    int added = count(launch.buffers);
    if (others.empty()) return added + count(launch.scalars) + 1;
    for (int i = 0; i < count(launch.scalars); ++i) {
      const auto differs = [&](const Launch& other) { return other.scalars[i] != others[0].launch.scalars[i]; };
      if (std::ranges::any_of(others, differs, &KernelTask::launch)) ++added;
      else if (differs(launch)) added += count(others);
    }
    return added;
  }

  bool accepts(int position, const KernelTask& task, const Offer& offer) const {
    const Stop& stop = stops_[position];
    if (!stop.is_open) return false;
    const KernelTask& first = stop.kinds[0][0];
    const Kernel& kernel = task.launch.kernel;
    const double most_early = position < last_call_ ? kMostEarlyMicrosecondsAcrossCalls : kMostEarlyMicroseconds;
    if (first.place != task.place || first.launch.kernel.threads != kernel.threads ||
        first.launch.kernel.blocks_per_core != kernel.blocks_per_core ||
        stop.early_microseconds + offer.fresh_microseconds > most_early) {
      return false;
    }
    if (const auto same = std::ranges::find(stop.codes, offer.code); same != stop.codes.end())
      return stop.arguments + arguments_for(stop.kinds[same - stop.codes.begin()], task.launch) <= kMostGpuArguments;
    const bool is_worth_it = (offer.is_short && stop.is_short) || task.launch.description == first.launch.description;
    return is_worth_it && stop.arguments + arguments_for({}, task.launch) <= kMostGpuArguments &&
           stop.instructions + count(kernel.code) <= kMostInstructions &&
           stop.shared_bytes + kernel.shared_offsets().back() <= kMostSharedBytes;
  }

  int last_conflict(const std::vector<BufferId>& read, const std::vector<BufferId>& written) const {
    int last = -1;
    for (const BufferId id : read) last = std::max(last, uses_[id].last_write);
    for (const BufferId id : written) {
      last = std::max({last, buffers_[id].has_disjoint_writers ? -1 : uses_[id].last_write, uses_[id].last_read});
      for (const BufferId view : uses_[id].views) last = std::max(last, uses_[view].last_read);
    }
    return last;
  }

  void note(const std::vector<BufferId>& read, const std::vector<BufferId>& written, int position) {
    for (const BufferId id : read) uses_[id].last_read = std::max(uses_[id].last_read, position);
    for (const BufferId id : written) uses_[id].last_write = std::max(uses_[id].last_write, position);
  }

  const std::vector<Buffer>& buffers_;
  const std::function<const Device&(Place)>& device_at_;
  Facts& facts_;
  std::vector<Use> uses_;
  std::vector<Stop> stops_;
  std::unordered_map<std::string, int> codes_;
  int last_call_ = -1;
};

}  // namespace

std::vector<BufferId> reads(const Launch& launch) {
  using enum Memory::Use;
  std::vector<BufferId> found =
      launch.buffers_where([](Memory::Use use) { return use == read || use == updated || use == polled; });
  for (const ScalarArgument& scalar : launch.scalars) {
    if (scalar.buffer >= 0) found.push_back(scalar.buffer);
  }
  return found;
}

std::vector<BufferId> writes(const Launch& launch) {
  return launch.buffers_where([](Memory::Use use) { return use != Memory::Use::read; });
}

std::vector<Task> merge_launches(std::vector<Task> tasks, const std::vector<Buffer>& buffers,
                                 const std::function<const Device&(Place)>& device_at, Facts& facts) {
  // Merging asks for size classes, which a lone kernel can do without.
  if (tasks.size() < 2) return tasks;
  LaunchMerger merger(buffers, device_at, facts);
  for (Task& task : tasks) std::visit([&](auto& alternative) { merger.add(std::move(alternative)); }, task);
  return merger.finish();
}

}  // namespace braze
