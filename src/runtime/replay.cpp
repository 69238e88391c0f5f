#include "runtime/replay.h"

#include <mutex>

#include "base/containers.h"
#include "base/counters.h"
#include "runtime/reservation.h"

namespace braze {
namespace {

/// The sets of addresses that a segment is recorded for: enough for one compiled block that serves every layer.
/// After this many new ones in a row, the buffers that differ are taken to move for good.
constexpr int kMostTakes = 40;
constexpr int kMostDoublings = 10;

/// The CPU if the plan has no GPU.
Place first_gpu(const Plan& plan) {
  const auto on_gpu = std::ranges::find_if(plan.slots, &Place::is_gpu, &Plan::View::place);
  return on_gpu != plan.slots.end() ? on_gpu->place : Place{};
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

Replayer::Replayer(const SizedPlan& sized)
    : sized_(sized), arena_(sized), gpu_(first_gpu(sized.plan)), has_no_segments_(!gpu_.is_gpu()) {}

std::shared_ptr<Replayer::Script> Replayer::script(const Host& host) {
  if (has_no_segments_ || !host.records_graphs()) return nullptr;
  const auto lock = try_to_lock();
  if (!lock) return nullptr;
  if (script_ == nullptr) {
    moves_.resize(sized_.plan.slots.size());
    const std::vector<Segment> segments = cut_into_segments(sized_, gpu_, host, moves_);
    script_ = std::make_shared<Script>(Script{segments, std::vector<History>(segments.size())});
  }
  has_no_segments_ = script_->segments.empty();
  return has_no_segments_ ? nullptr : script_;
}

Results Replayer::run(Host& host, std::span<Argument> inputs) {
  const bool is_first = gpu_.is_gpu() && !has_run_.exchange(true);
  const std::shared_ptr<Script> script = is_first ? nullptr : this->script(host);
  void* const stream = script != nullptr ? host.stream(gpu_.gpu) : nullptr;
  const auto stream_id = script != nullptr ? cuda::idle_stream_id(gpu_.gpu, stream) : std::nullopt;
  Executor executor(sized_, stream_id ? nullptr : &arena_, host, inputs);
  if (stream_id) {
    run_script(executor, *script, {stream, *stream_id, host.library_settings()});
  } else if (const std::optional<Reservation> room = is_first ? plan_reservation(sized_, gpu_) : std::nullopt) {
    executor.perform(0, room->step);
    host.expect(gpu_.gpu, room->bytes);
    executor.perform(room->step, count(sized_.plan.steps));
  } else {
    executor.perform(0, count(sized_.plan.steps));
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
