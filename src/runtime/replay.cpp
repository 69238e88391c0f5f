#include "runtime/replay.h"

#include <mutex>

#include "base/containers.h"
#include "base/counters.h"

namespace braze {
namespace {

/// The sets of addresses that a segment is recorded for: enough for one compiled block that serves every layer.
/// After this many new ones in a row, the buffers that differ are taken to move for good.
constexpr int kMostTakes = 40;
constexpr int kMostDoublings = 10;
/// Fewer long steps than this cannot cost the host much, even a slow one.
constexpr int kLeastLongSteps = 32;

/// The CPU if the plan has no GPU.
Place first_gpu(const Plan& plan) {
  const auto on_gpu = std::ranges::find_if(plan.slots, &Place::is_gpu, &Plan::View::place);
  return on_gpu != plan.slots.end() ? on_gpu->place : Place{};
}

int launches_in(const std::vector<Segment>& segments) {
  int launches = 0;
  for (const Segment& segment : segments) launches += segment.kernels + segment.calls;
  return launches;
}

/// Guards every script and recording. Nobody waits for it, since its holder may be waiting for a lock of
/// the host's that they hold: they run their steps one by one instead.
std::unique_lock<std::mutex> try_to_lock() {
  static std::mutex mutex;
  return {mutex, std::try_to_lock};
}

/// Each eviction asks for more proof that a recording will be used.
int sightings_before_recording() { return 2 << std::min<std::int64_t>(counters.graph_evictions, kMostDoublings); }

}  // namespace

Replayer::Replayer(const SizedPlan& sized) : sized_(sized), arena_(sized), gpu_(first_gpu(sized.plan)) {}

std::shared_ptr<Replayer::Script> Replayer::script(const Host& host) {
  if (has_no_segments_ || !has_run_.exchange(true) || !host.records_graphs()) return nullptr;
  const auto lock = try_to_lock();
  if (!lock) return nullptr;
  if (const std::optional<bool> is_slow = pace_ ? pace_->is_host_slow() : std::nullopt) {
    pace_.reset();
    if (*is_slow) replays_long_steps_ = true, script_ = nullptr;
  }
  if (script_ == nullptr) write_script(host);
  wants_lap_ = pace_ && pace_->wants_laps();
  has_no_segments_ = script_->segments.empty() && !pace_;
  return has_no_segments_ ? nullptr : script_;
}

void Replayer::write_script(const Host& host) {
  const auto cut = [&](bool with_long_steps) { return cut_into_segments(sized_, gpu_, host, moves_, with_long_steps); };
  std::vector<Segment> segments;
  if (gpu_.is_gpu()) {
    const bool is_first = moves_.empty();
    moves_.resize(sized_.plan.slots.size());
    segments = cut(replays_long_steps_);
    if (is_first && launches_in(cut(true)) >= launches_in(segments) + kLeastLongSteps) pace_.emplace();
  }
  script_ = std::make_shared<Script>(Script{segments, std::vector<History>(segments.size())});
}

Results Replayer::run(Host& host, std::span<Argument> inputs) {
  const std::shared_ptr<Script> script = this->script(host);
  void* const stream = script != nullptr ? host.stream(gpu_.gpu) : nullptr;
  const auto stream_id = script != nullptr ? cuda::idle_stream_id(gpu_.gpu, stream) : std::nullopt;
  const bool is_lap = stream_id && wants_lap_;
  const bool replays = stream_id && !is_lap && !script->segments.empty();
  Executor executor(sized_, replays ? nullptr : &arena_, host, inputs);
  const auto run_plainly = [&] { executor.perform(0, count(sized_.plan.steps)); };
  if (replays) {
    run_script(executor, *script, {stream, *stream_id, host.library_settings()});
  } else if (is_lap) {
    Pace::Lap lap = Pace::time(gpu_.gpu, stream, run_plainly);
    if (const auto lock = try_to_lock(); lock && pace_) pace_->add(std::move(lap));
  } else {
    run_plainly();
  }
  return executor.finish();
}

void Replayer::run_script(Executor& executor, Script& script, const Occasion& occasion) {
  int next = 0;
  for (int i = 0; i < count(script.segments); ++i) {
    const Segment& segment = script.segments[i];
    executor.perform(next, segment.begin);
    next = replay(executor, segment, script.histories[i], occasion) ? segment.end : segment.begin;
  }
  executor.perform(next, count(sized_.plan.steps));
}

bool Replayer::replay(Executor& executor, const Segment& segment, History& history, const Occasion& occasion) {
  for (const int slot : segment.results) executor.perform(Plan::Allocate{slot});
  const Addresses addresses = map(segment.baked, [&](int slot) { return executor.slot(slot).data; });
  const std::tuple key(occasion.stream_id, occasion.settings, addresses);
  auto lock = try_to_lock();
  if (!lock) return false;
  if (!history.takes.contains(key)) {
    if (++history.novelties > kMostTakes) note_moving_buffers(segment, history.latest, addresses);
    if (count(history.takes) >= kMostTakes)
      std::erase_if(history.takes, [](const auto& entry) { return !entry.second.recording; });
    if (count(history.takes) >= kMostTakes) history.takes.clear(), ++counters.graph_evictions;
    history.latest = addresses;
  } else {
    history.novelties = 0;
  }
  Take& take = history.takes[key];
  if (take.recording != nullptr && take.recording->is_evicted()) take = {};
  if (take.recording == nullptr) {
    // Libraries set up handles and plans for each thread, which they must not do during a capture.
    const bool is_warm = std::exchange(take.thread, std::this_thread::get_id()) == std::this_thread::get_id();
    if (take.has_failed || ++take.sightings < sightings_before_recording() || !is_warm) return false;
    take.recording = Recording::make(executor, segment, gpu_.gpu, occasion.stream_id);
    take.has_failed = take.recording == nullptr;
    if (take.has_failed) return false;
  } else {
    counters.kernel_launches.fetch_add(segment.kernels, std::memory_order_relaxed);
    counters.library_calls.fetch_add(segment.calls, std::memory_order_relaxed);
  }
  take.recording->launch(executor, gpu_.gpu, occasion.stream);
  counters.graph_replays.fetch_add(1, std::memory_order_relaxed);
  lock.unlock();
  for (const int slot : segment.released) executor.slot(slot) = {};
  return true;
}

/// The next run cuts new segments, around the library calls that touch these buffers.
void Replayer::note_moving_buffers(const Segment& segment, const Addresses& before, const Addresses& now) {
  for (int i = 0; i < count(now); ++i) {
    if (before[i] != now[i]) moves_[segment.baked[i]] = true, script_ = nullptr;
  }
}

}  // namespace braze
