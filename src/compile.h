#pragma once

#include "braze/program.h"
#include "fuse/steps.h"
#include "runtime/plan.h"
#include "schedule/schedule.h"
#include "schedule/tasks.h"

namespace braze {

/// A graph on its way to a plan, for the facts of one call.
struct Compilation {
  Graph graph;
  const Options& options;
  Facts& facts;
  std::vector<Buffer> inputs{};
  Steps steps{};
  std::vector<std::vector<std::string>> dropped_nan_checks{};  // for each step
  std::vector<Task> tasks{};
  std::vector<std::shared_ptr<const Launchable>> launchables{};  // for each kernel task, in order
};

struct Compiled {
  Plan plan;
  Report report;
  std::vector<std::vector<int>> kernel_slots;  // for each kernel of the report
  std::vector<int> labels;                     // for each slot, that of the value which it ends up holding
};

Compiled compile(const Graph& graph, const Options& options, Facts& facts);
/// Orders allocations, launches, calls and releases.
Compiled assemble_plan(const Compilation& compilation);

}  // namespace braze
