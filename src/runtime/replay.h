#pragma once

#include <atomic>
#include <map>
#include <thread>

#include "runtime/recording.h"

namespace braze {

/// Runs a plan with one set of sizes, and replays as CUDA graphs the segments that repeat.
class Replayer {
 public:
  explicit Replayer(const SizedPlan& sized);

  Results run(Host& host, std::span<Argument> inputs);

 private:
  using Addresses = std::vector<void*>;
  /// What is known of a segment on one stream, with one state of the libraries' settings and one set of baked
  /// addresses.
  struct Take {
    std::shared_ptr<Recording> recording;
    int sightings = 0;
    std::thread::id thread;
    bool has_failed = false;
  };
  struct History {
    std::map<std::tuple<std::uint64_t, std::int64_t, Addresses>, Take> takes;
    Addresses latest;
    int novelties = 0;  // calls in a row whose addresses were all new
  };
  struct Occasion {
    void* stream;
    std::uint64_t stream_id;
    std::int64_t settings;
  };
  struct Script {
    std::vector<Segment> segments;
    std::vector<History> histories;
  };

  std::shared_ptr<Script> script(const Host& host);
  void run_script(Executor& executor, Script& script, const Occasion& occasion);
  bool replay(Executor& executor, const Segment& segment, History& history, const Occasion& occasion);
  void note_moving_buffers(const Segment& segment, const Addresses& before, const Addresses& now);

  const SizedPlan& sized_;
  const Arena arena_;
  const Place gpu_;
  std::atomic<bool> has_run_, has_no_segments_;
  std::vector<bool> moves_;
  std::shared_ptr<Script> script_;
};

}  // namespace braze
