#pragma once

#include <functional>
#include <map>

#include "braze/graph.h"
#include "braze/host.h"

namespace braze {

struct Options {
  /// "h100", "a100", "t4" or "tiny": runs CPU tensors through that GPU's schedules, in the simulator.
  std::string simulate{};
  /// "avx512", "avx2" or "neon": CPU kernels use these vectors, which this CPU must have, and not its widest.
  std::string vectors{};
  /// Keeps the NaN check of every max and min, even where no output can tell. For comparisons.
  bool keep_nan_checks = false;
  /// Gets what each stage of a compilation made, and how long it took.
  std::function<void(std::string_view stage, const std::string& text, double milliseconds)> dump{};
};

/// What a program does for one kind of call.
struct Report {
  /// A step's place in the order of the run, and the buffers that connect it to others.
  struct Flow {
    int position = 0;
    std::vector<int> reads{}, writes{};
  };
  struct Kernel {
    std::string name, device, schedule;
    std::vector<std::string> ops, sources;
    std::int64_t bytes;  // of the buffers that it reads and writes
    std::vector<std::string> dropped_nan_checks;
    Flow flow{};
    double microseconds = 0, floor_microseconds = 0;  // set by `measure`
  };
  /// A library call, or a value that passes through memory between two kernels.
  struct Break {
    std::string op, source, reason;
    Flow flow{};  // a cut writes its buffer
  };

  std::vector<Kernel> kernels;
  std::vector<Break> library_calls, cuts;
  std::vector<std::string> buffers;  // their types; the inputs come first
  int inputs = 0;
  std::vector<int> outputs;
};

struct Results {
  std::vector<Tensor> tensors;
  std::vector<std::int64_t> integers;
};

/// A graph, with the plans that were compiled for it so far. Several threads may run it at once.
class Program {
 public:
  explicit Program(Graph graph, Options options = {});
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  /// Compiles if the call's facts are new. Each input is released after its last use.
  Results run(Host& host, std::span<Argument> inputs, Integers integers = {});
  Report explain(std::span<const Argument> inputs, Integers integers = {});
  /// `run`, and then `explain` with the time of each kernel. Kernels that change no input are timed several times.
  Report measure(Host& host, std::span<Argument> inputs, Integers integers = {}, Results* results = nullptr);
  /// `run`, showing each labelled value as soon as it is in memory, with its kernel's place in the report or else -1.
  using Watcher = std::function<void(int label, int kernel, const Tensor&)>;
  Results watch(Host& host, std::span<Argument> inputs, Integers integers, const Watcher& watcher);
  const Graph& graph() const;

 private:
  class Plans;
  std::unique_ptr<Plans> plans_;
};

/// Counters for the whole process.
std::map<std::string, std::int64_t> stats();

}  // namespace braze
