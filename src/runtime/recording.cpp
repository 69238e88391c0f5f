#include "runtime/recording.h"

#include <map>

#include "base/containers.h"
#include "base/counters.h"
#include "runtime/cuda.h"

namespace braze {
namespace {

/// Library calls that run side by side. Each costs its library a workspace.
constexpr int kBranches = 3;
constexpr std::size_t kMostStreams = 8;
/// For each stream. Past these all its recordings go, since a pool is only freed whole.
constexpr std::int64_t kMostPoolBytes = 512 << 20;
constexpr std::size_t kMostRecordings = 512;

}  // namespace

/// The host takes a pool to belong to the streams that recorded it, and so might unmap it under a running graph.
struct Recording::Memory {
  Memory(Host& host, int gpu) : pool(host.make_pool(gpu)), last_launch(gpu) {}
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory() { last_launch.wait(); }  // NOLINT(bugprone-exception-escape): the driver has every function that it calls

  std::shared_ptr<GraphPool> pool;
  cuda::Marker last_launch;
};

/// What the recordings for one stream share. They run in turn, so each can use all of the pool.
struct Recording::Studio {
  std::vector<void*> streams;
  std::weak_ptr<Memory> memory;
  std::vector<std::weak_ptr<Recording>> recordings;

  void evict_if_full() {
    std::erase_if(recordings, [](const std::weak_ptr<Recording>& recording) { return recording.expired(); });
    const std::shared_ptr<Memory> current = memory.lock();
    if (current == nullptr || (current->pool->bytes() <= kMostPoolBytes && recordings.size() < kMostRecordings)) return;
    for (const std::weak_ptr<Recording>& weak : std::exchange(recordings, {})) {
      if (const std::shared_ptr<Recording> recording = weak.lock())
        recording->graph_.reset(), recording->memory_.reset();
    }
    memory.reset();
    current->last_launch.wait();
    current->pool->evict();
    ++counters.graph_evictions;
  }
};

class Recording::Recorder {
 public:
  Recorder(Recording& recording, Executor& executor, const Segment& segment, int gpu, std::span<void* const> streams)
      : recording_(recording),
        executor_(executor),
        segment_(segment),
        steps_(executor.sized.plan.steps),
        gpu_(gpu),
        streams_(streams),
        is_foreign_(executor.sized.plan.slots.size()),
        is_patched_(is_foreign_.size()) {
    for (const int slot : segment.released) is_foreign_[slot] = true;
    for (const int slot : segment.patched) is_patched_[slot] = true;
  }

  /// The most streams that hold library calls at once.
  static int branches(const Plan& plan, const Segment& segment) {
    int most = 0;
    for (int i = segment.begin; i < segment.end; ++i)
      most = std::max(most, count(independent_calls(plan.steps, i, segment.end)));
    return most;
  }

  void record() {
    for (int i = segment_.begin; i < segment_.end; ++i) {
      if (const std::vector<int> calls = independent_calls(steps_, i, segment_.end); calls.size() > 1) {
        record_side_by_side(calls);
        i = calls.back();
      } else {
        record_step(steps_[i]);
      }
    }
    for (const int slot : segment_.copied)
      recording_.copied_.emplace_back(slot, std::exchange(executor_.slot(slot), {}).data);
  }

 private:
  /// The library calls from `first` on that have only releases between them, and do not need each other.
  static std::vector<int> independent_calls(const std::vector<Plan::Step>& steps, int first, int end) {
    std::vector<int> calls, results;
    for (int i = first; i < end && count(calls) < kBranches; ++i) {
      if (i > first && std::holds_alternative<Plan::Free>(steps[i])) continue;
      const auto* call = std::get_if<Plan::Call>(&steps[i]);
      const auto is_result = [&](const Plan::View& operand) { return contains(results, operand.slot); };
      if (call == nullptr || std::ranges::any_of(call->operands, is_result)) break;
      calls.push_back(i);
      results.insert(results.end(), call->results.begin(), call->results.end());
    }
    return calls;
  }

  void record_side_by_side(const std::vector<int>& calls) {
    for (int i = 1; i < count(calls); ++i) cuda::order_streams(gpu_, streams_[0], streams_[i]);
    for (int i = 0; i < count(calls); ++i)
      recording_.memory_->pool->on_stream(streams_[i], [&] { executor_.perform(steps_[calls[i]]); });
    for (int i = 1; i < count(calls); ++i) cuda::order_streams(gpu_, streams_[i], streams_[0]);
    for (int i = calls.front(); i < calls.back(); ++i) {
      if (!contains(calls, i)) record_step(steps_[i]);
    }
  }

  void record_step(const Plan::Step& step) {
    if (const auto* release = std::get_if<Plan::Free>(&step); release != nullptr && is_foreign_[release->slot]) return;
    executor_.perform(step);
    const auto* run = std::get_if<Plan::Run>(&step);
    if (run == nullptr) return;
    if (std::ranges::any_of(run->slots, [&](int slot) { return slot >= 0 && is_patched_[slot]; }) ||
        std::ranges::any_of(run->scalars, [](const Plan::Scalar& scalar) { return scalar.slot >= 0; })) {
      recording_.patched_.push_back({run, cuda::Graph::latest_node(gpu_, streams_[0]), executor_.arguments()});
    }
  }

  Recording& recording_;
  Executor& executor_;
  const Segment& segment_;
  const std::vector<Plan::Step>& steps_;
  const int gpu_;
  const std::span<void* const> streams_;
  std::vector<bool> is_foreign_, is_patched_;
};

std::shared_ptr<Recording> Recording::make(Executor& executor, const Segment& segment, int gpu,
                                           std::uint64_t stream_id) {
  static std::map<std::uint64_t, Studio> studios;
  if (studios.size() >= kMostStreams && !studios.contains(stream_id)) return nullptr;
  Studio& studio = studios[stream_id];
  const Plan& plan = executor.sized.plan;
  const std::vector<bool> existed =
      map(first_integers(count(plan.slots)), [&](int slot) { return executor.slot(slot).handle != nullptr; });
  auto recording = std::make_shared<Recording>();
  try {
    while (count(studio.streams) < kBranches) studio.streams.push_back(cuda::new_stream(gpu));
    studio.evict_if_full();
    recording->memory_ = studio.memory.lock();
    if (recording->memory_ == nullptr)
      studio.memory = recording->memory_ = std::make_shared<Memory>(executor.host, gpu);
    executor.replay_stream = executor.host.stream(gpu);
    Recorder recorder(*recording, executor, segment, gpu, studio.streams);
    recording->memory_->pool->record(std::span(studio.streams).first(Recorder::branches(plan, segment)), [&] {
      recording->memory_->pool->on_stream(
          studio.streams[0], [&] { recording->graph_.emplace(gpu, studio.streams[0], [&] { recorder.record(); }); });
    });
    studio.recordings.push_back(recording);
    ++counters.graphs_recorded;
  } catch (const std::runtime_error&) {
    // Memory ran out, or a library refused. If the fault is real, the plain run that follows reports it.
    for (int slot = 0; slot < count(plan.slots); ++slot) {
      if (!existed[slot]) executor.slot(slot) = {};
    }
    recording = nullptr;
    ++counters.graph_failures;
  }
  executor.replay_stream.reset();
  return recording;
}

void Recording::launch(Executor& executor, int gpu, void* stream) {
  cuda::Graph& graph = graph_.value();
  for (Node& node : patched_) {
    Executor::Arguments wanted = node.arguments;
    executor.fill_arguments(*node.step, wanted);
    if (wanted == node.arguments) continue;
    graph.set_arguments(node.handle, {wanted.data() + 1, wanted.size() - 1});
    node.arguments = std::move(wanted);
  }
  graph.launch(stream);
  for (const auto& [slot, source] : copied_) {
    executor.perform(Plan::Allocate{slot});
    if (const std::int64_t size = executor.sized.bytes(slot); size > 0)
      cuda::copy(gpu, stream, executor.slot(slot).data, source, size);
  }
  memory_->last_launch.set(stream);
}

}  // namespace braze
