// From a call to its plan: first by its metadata, then by its facts, and only then by compiling.
#include "braze/program.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/raw_ostream.h>

#include <mutex>

#include "arguments.h"
#include "base/counters.h"
#include "base/errors.h"
#include "compile.h"
#include "kernels.h"
#include "runtime/replay.h"
#include "runtime/timing.h"

namespace braze {
namespace {

/// Sets of input sizes that are remembered. Forgetting one costs microseconds, and no compilation.
constexpr std::size_t kMostBindings = 1024;

using Key = std::vector<std::int64_t>;

void write_key(Key& key, std::span<const Argument> inputs, Integers integers) {
  key.assign(integers.begin(), integers.end());
  for (const Argument& input : inputs) {
    const Layout& layout = input.layout;
    key.push_back(static_cast<std::int64_t>(layout.dtype) | misalignment(input) << 8 | std::ssize(layout.shape) << 16 |
                  std::int64_t{layout.place.gpu + 1} << 32);
    key.insert(key.end(), layout.shape.begin(), layout.shape.end());
    key.insert(key.end(), layout.strides.begin(), layout.strides.end());
  }
}

/// Saves what it takes to reproduce a bug, and says where.
[[noreturn]] void report_bug(const std::exception& error, const Graph& graph, std::span<const Argument> inputs,
                             Integers integers) {
  llvm::SmallString<128> path;
  int file = -1;
  if (llvm::sys::fs::createTemporaryFile("braze-bug", "braze", file, path))
    bug("{} (this is a bug in braze)", error.what());
  llvm::raw_fd_ostream stream(file, true);
  stream << fmt::format("# integers [{}]\n", fmt::join(integers, ", "));
  for (const Argument& input : inputs) {
    stream << fmt::format("# input [{}], strides [{}], {} bytes past a 16-byte boundary\n",
                          fmt::join(input.layout.shape, ", "), fmt::join(input.layout.strides, ", "),
                          misalignment(input));
  }
  stream << to_text(graph);
  stream.close();
  stream.clear_error();
  bug("{} (this is a bug in braze; {} reproduces it)", error.what(), path.c_str());
}

}  // namespace

class Program::Plans {
 public:
  struct Binding {
    Binding(const Compiled& compiled, std::vector<std::int64_t> sizes)
        : compiled(compiled), sized{compiled.plan, std::move(sizes)} {}

    const Compiled& compiled;
    const SizedPlan sized;
    Replayer replayer{sized};
  };

  using Bindings = std::unordered_map<Key, std::shared_ptr<Binding>, boost::hash<Key>>;

  Plans(Graph source, Options options) : graph(std::move(source)), options_(std::move(options)) {
    verify(graph);
    device_at({}, options_);  // refuses an unknown one
    if (graph.signature.mutations.empty()) return;
    is_written_ = map(graph.inputs(), [&](NodeId id) {
      return std::ranges::count(graph.signature.mutations, id, &Mutation::input) > 0;
    });
  }

  std::shared_ptr<Binding> find(std::span<const Argument> inputs, Integers integers) {
    thread_local Key key;
    write_key(key, inputs, integers);
    std::optional<Bindings> forgotten;  // freeing their recordings calls the host, so that waits until the lock is gone
    std::unique_lock lock(mutex_);
    if (last_ != nullptr && key == last_key_) return last_;
    const Key own = key;
    if (!bindings_.contains(own)) {
      lock.unlock();  // a dump may call back into code that waits for this thread's caller
      std::shared_ptr<Binding> binding = bind(inputs, integers);
      lock.lock();
      if (bindings_.size() >= kMostBindings) forgotten = std::exchange(bindings_, {});
      bindings_[own] = std::move(binding);
    }
    last_key_ = own;
    return last_ = bindings_[own];
  }

  std::shared_ptr<Binding> find_checked(std::span<const Argument> inputs, Integers integers) {
    std::shared_ptr<Binding> binding = find(inputs, integers);
    if (!is_written_.empty()) check_overlap(inputs, is_written_);
    return binding;
  }

  const Graph graph;

 private:
  struct Variant {
    std::vector<Fact> facts;
    Compiled compiled;
  };

  const Compiled* known_plan(const std::vector<std::int64_t>& symbols) {
    const std::scoped_lock lock(mutex_);
    const auto found =
        std::ranges::find_if(variants_, [&](const Variant& variant) { return all_hold(variant.facts, symbols); });
    return found == variants_.end() ? nullptr : &found->compiled;
  }

  std::shared_ptr<Binding> bind(std::span<const Argument> inputs, Integers integers) {
    const std::vector<std::int64_t> symbols = bind_symbols(graph, inputs, integers);
    const Compiled* compiled = known_plan(symbols);
    if (compiled == nullptr) {
      Facts facts(symbols);
      try {
        Compiled made = compile(graph, options_, facts);
        const std::scoped_lock lock(mutex_);
        compiled = &variants_.emplace_back(Variant{facts.recorded(), std::move(made)}).compiled;
      } catch (const std::logic_error& error) {
        report_bug(error, graph, inputs, integers);
      } catch (const std::bad_optional_access& error) {
        report_bug(error, graph, inputs, integers);
      }
    }
    return std::make_shared<Binding>(
        *compiled, map(compiled->plan.sizes, [&](const Size& size) { return evaluate(size, symbols); }));
  }

  const Options options_;
  std::vector<bool> is_written_;  // for each input; empty if none is
  std::mutex mutex_;
  std::deque<Variant> variants_;
  Bindings bindings_;
  Key last_key_;
  std::shared_ptr<Binding> last_;
};

Program::Program(Graph graph, Options options)
    : plans_(std::make_unique<Plans>(std::move(graph), std::move(options))) {}
Program::~Program() = default;
const Graph& Program::graph() const { return plans_->graph; }

Results Program::run(Host& host, std::span<Argument> inputs, Integers integers) {
  const auto binding = plans_->find_checked(inputs, integers);
  return binding->replayer.run(host, inputs);
}

Report Program::explain(std::span<const Argument> inputs, Integers integers) {
  const auto binding = plans_->find(inputs, integers);
  Report report = binding->compiled.report;
  for (int i = 0; i < count(report.kernels); ++i) {
    for (const int slot : binding->compiled.kernel_slots[i]) report.kernels[i].bytes += binding->sized.bytes(slot);
  }
  return report;
}

Report Program::measure(Host& host, std::span<Argument> inputs, Integers integers, Results* results) {
  Report report = explain(inputs, integers);
  const auto binding = plans_->find_checked(inputs, integers);
  auto kernel = report.kernels.begin();
  Executor executor(binding->sized, nullptr, host, inputs);
  for (const Plan::Step& step : binding->sized.plan.steps) {
    const auto* run = std::get_if<Plan::Run>(&step);
    if (run == nullptr) {
      executor.perform(step);
      continue;
    }
    const bool can_repeat = std::ranges::none_of(
        kernel->flow.writes, [&](int id) { return id < report.inputs || contains(kernel->flow.reads, id); });
    kernel->microseconds = time_launch(host, run->place, [&] { executor.perform(step); }, can_repeat);
    kernel->floor_microseconds = static_cast<double>(kernel->bytes) / copy_speed(host, run->place);
    ++kernel;
  }
  if (results != nullptr) *results = executor.finish();
  return report;
}

Results Program::watch(Host& host, std::span<Argument> inputs, Integers integers, const Watcher& watcher) {
  const auto binding = plans_->find_checked(inputs, integers);
  const Compiled& compiled = binding->compiled;
  std::vector<int> last_writer(compiled.labels.size());
  for (int kernel = 0; kernel < count(compiled.report.kernels); ++kernel) {
    for (const int slot : compiled.report.kernels[kernel].flow.writes) last_writer[slot] = kernel;
  }
  Executor executor(binding->sized, nullptr, host, inputs);
  const auto show = [&](int slot, int kernel) {
    if (compiled.labels[slot] >= 0) watcher(compiled.labels[slot], kernel, executor.slot(slot));
  };
  int kernel = 0;
  for (const Plan::Step& step : compiled.plan.steps) {
    executor.perform(step);
    if (const auto* call = std::get_if<Plan::Call>(&step)) {
      for (const int slot : call->results) show(slot, -1);
    }
    if (!std::holds_alternative<Plan::Run>(step)) continue;
    for (const int slot : compiled.report.kernels[kernel].flow.writes) {
      if (last_writer[slot] == kernel) show(slot, kernel);
    }
    ++kernel;
  }
  return executor.finish();
}

std::map<std::string, std::int64_t> stats() {
  return {{"plans_compiled", counters.plans_compiled},
          {"kernels_compiled", counters.kernels_compiled},
          {"kernels_read_from_disk", counters.kernels_read_from_disk},
          {"kernels_reused", counters.kernels_reused},
          {"kernel_launches", counters.kernel_launches},
          {"library_calls", counters.library_calls},
          {"graphs_recorded", counters.graphs_recorded},
          {"graph_replays", counters.graph_replays},
          {"graph_evictions", counters.graph_evictions},
          {"graph_failures", counters.graph_failures},
          {"compile_microseconds", counters.compile_microseconds}};
}

}  // namespace braze
