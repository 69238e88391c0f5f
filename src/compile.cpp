// The pipeline.
#include "compile.h"

#include <array>
#include <chrono>

#include "arguments.h"
#include "base/counters.h"
#include "codegen/codegen.h"
#include "fuse/nan_checks.h"
#include "graph/primitives.h"
#include "kernels.h"
#include "rewrite/passes.h"

namespace braze {
namespace {

/// Asking for a GPU's description starts CUDA, so each is fetched only when a group needs it.
auto devices_of(const Options& options) {
  return [&options, known = std::map<int, Device>()](Place place) mutable -> const Device& {
    if (!known.contains(place.gpu)) known[place.gpu] = device_at(place, options);
    return known[place.gpu];
  };
}

/// Views, constants and copies would crowd out the ops that do the work.
bool names_a_kernel(Op op) {
  if (op == Op::concat || op == Op::gather) return true;
  return family(op) != Family::generator && family(op) != Family::view && op != Op::input && op != Op::materialize;
}

/// Such as "braze_add_softmax": the user's ops, for profilers.
std::string kernel_name(const Graph& graph, std::vector<NodeId> nodes) {
  constexpr std::size_t kLongest = 60;
  std::ranges::sort(nodes);
  std::vector<std::string> words;
  for (const NodeId id : nodes) {
    if (!names_a_kernel(graph[id].op)) continue;
    const std::string& op = graph.origin(id).op;
    std::string word = op.substr(op.find('.') + 1);
    word = word.substr(0, word.find('.'));
    std::erase_if(word,
                  [](unsigned char letter) { return letter > 'z' || (std::isalnum(letter) == 0 && letter != '_'); });
    if (const std::size_t start = word.find_first_not_of('_'); start != std::string::npos)
      add_once(words, word.substr(start));
  }
  std::string name = "braze";
  for (const std::string& word : words) {
    if (name.size() + word.size() < kLongest) name += "_" + word;
  }
  return words.empty() ? "braze_kernel" : name;
}

void specialize_to_call(Compilation& c) {
  c.graph = specialize(c.graph, c.facts);
  c.inputs = lay_out_inputs(c.graph, c.options, c.facts);
}

void fuse_groups(Compilation& c) {
  auto devices = devices_of(c.options);
  const Cost cost = [&](const Group& group) { return estimate_time(group, devices(group.place), c.facts); };
  c.steps = fuse(std::move(c.steps), cost, c.facts);
}

void relax_extremes(Compilation& c) {
  for (Step& step : c.steps.steps) {
    auto* group = c.options.keep_nan_checks ? nullptr : std::get_if<Group>(&step);
    c.dropped_nan_checks.push_back(group != nullptr ? drop_nan_checks(*group) : std::vector<std::string>{});
  }
}

void schedule_groups(Compilation& c) {
  auto devices = devices_of(c.options);
  for (int i = 0; i < count(c.steps.steps); ++i) {
    const auto* group = std::get_if<Group>(&c.steps.steps[i]);
    if (group == nullptr) {
      c.tasks.emplace_back(std::get<LibraryCall>(c.steps.steps[i]));
      continue;
    }
    for (Launch& launch : schedule(*group, c.steps.buffers, devices(group->place), c.facts))
      c.tasks.emplace_back(KernelTask{std::move(launch), group->place, group->nodes, c.dropped_nan_checks[i]});
  }
}

void merge_and_name_launches(Compilation& c) {
  c.tasks = merge_launches(std::move(c.tasks), c.steps.buffers, devices_of(c.options), c.facts);
  for (Task& task : c.tasks) {
    if (auto* own = std::get_if<KernelTask>(&task)) own->launch.kernel.name = kernel_name(c.graph, own->nodes);
  }
}

std::vector<PlacedKernel> kernels_of(const Compilation& c) {
  std::vector<PlacedKernel> kernels;
  for (const Task& task : c.tasks) {
    if (const auto* own = std::get_if<KernelTask>(&task)) kernels.push_back({&own->launch.kernel, own->place});
  }
  return kernels;
}

std::string show_graph(const Compilation& c) { return to_text(c.graph); }
std::string show_steps(const Compilation& c) { return to_text(c.steps, c.graph); }

std::string show_kernels(const Compilation& c) {
  std::string text;
  for (const PlacedKernel& placed : kernels_of(c))
    text += "kernel " + (placed.kernel->name.empty() ? "" : placed.kernel->name + ", ") + to_text(*placed.kernel);
  return text;
}

std::string show_code(const Compilation& c) {
  std::string text;
  for (const auto& [kernel, place] : kernels_of(c)) {
    const Device device = device_at(place, c.options);
    text += device.is_gpu ? generate(*kernel, device) : to_llvm_text(*kernel, device);
  }
  return text;
}

struct Stage {
  std::string_view name;
  void (*run)(Compilation&);
  std::string (*show)(const Compilation&);
};

constexpr std::array kStages{
    Stage{"graph", [](Compilation&) {}, show_graph},
    Stage{"specialize", specialize_to_call, show_graph},
    Stage{"one_hot_sums", [](Compilation& c) { c.graph = sum_one_hot_rows(simplify(c.graph)); }, show_graph},
    Stage{"simplify", [](Compilation& c) { c.graph = simplify(c.graph); }, show_graph},
    Stage{"place",
          [](Compilation& c) {
            c.graph =
                place_in_memory(c.graph, map(c.inputs, [](const Buffer& input) { return input.strides; }), c.facts);
          },
          show_graph},
    Stage{"group", [](Compilation& c) { c.steps = make_steps(c.graph, c.inputs, c.facts); }, show_steps},
    Stage{"fuse", fuse_groups, show_steps},
    Stage{"nan_checks", relax_extremes, show_steps},
    Stage{"schedule", schedule_groups, show_kernels},
    Stage{"merge", merge_and_name_launches, show_kernels},
    Stage{"codegen", [](Compilation& c) { c.launchables = make_launchables(kernels_of(c), c.options); }, show_code},
};

}  // namespace

Compiled compile(const Graph& graph, const Options& options, Facts& facts) {
  Compilation compilation{graph, options, facts};
  for (const Stage& stage : kStages) {
    const auto began = std::chrono::steady_clock::now();
    stage.run(compilation);
    const auto elapsed =
        std::chrono::duration_cast<std::chrono::microseconds>(std::chrono::steady_clock::now() - began).count();
    counters.compile_microseconds += elapsed;
    if (options.dump) options.dump(stage.name, stage.show(compilation), static_cast<double>(elapsed) / 1e3);
  }
  ++counters.plans_compiled;
  return assemble_plan(compilation);
}

}  // namespace braze
