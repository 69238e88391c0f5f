#include "kernel/kernel.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

#include "base/containers.h"
#include "base/errors.h"
#include "base/integers.h"

namespace braze {
namespace {

constexpr std::array<std::string_view, static_cast<int>(Code::end) + 1> kCodeNames{
    "constant",       "parameter",    "thread_id", "block_id", "ramp",    "apply",        "cast",
    "bitcast",        "pick",         "load",      "opaque",   "shuffle", "warp_extreme", "get",
    "variable",       "set",          "store",     "prefetch", "follow",  "instance",     "barrier",
    "cluster_arrive", "cluster_wait", "ticket",    "trap",     "loop",    "branch",       "end"};
constexpr std::array<std::string_view, 8> kUseNames{"read",      "written", "updated",  "scattered",
                                                    "exchanged", "polled",  "counters", "shared"};

bool has_result(Code code) { return code <= Code::variable || code == Code::ticket || code == Code::loop; }

void print(std::string& text, const Instruction& instruction, Reg reg) {
  const auto out = std::back_inserter(text);
  const Code code = instruction.code;
  if (has_result(code)) fmt::format_to(out, "r{} = ", reg);
  text += code == Code::apply ? name(instruction.op()) : kCodeNames.at(static_cast<int>(code));
  if (instruction.memory >= 0) fmt::format_to(out, " m{}", instruction.memory);
  for (const Reg operand : instruction.operands) text += operand == kNone ? " _" : fmt::format(" r{}", operand);
  if (code == Code::constant) text += " " + to_string({instruction.immediate}, instruction.type.dtype);
  else if (code == Code::parameter || (code != Code::apply && instruction.immediate != 0))
    fmt::format_to(out, " #{}", instruction.immediate);
  if (!instruction.lanes.empty()) fmt::format_to(out, " [{}]", fmt::join(instruction.lanes, " "));
  if (has_result(code)) fmt::format_to(out, " : {}", name(instruction.type.dtype));
  if (has_result(code) && instruction.type.lanes > 1) fmt::format_to(out, "x{}", instruction.type.lanes);
}

/// What is wrong with the instruction; empty if nothing is.
std::string_view flaw(const Kernel& kernel, const Instruction& instruction, const Device& device) {
  const auto type_of = [&](int operand) { return kernel.code[instruction.operands[operand]].type; };
  switch (instruction.code) {
    case Code::apply: {
      const Type last = type_of(count(instruction.operands) - 1);
      if (count(instruction.operands) != info(instruction.op()).arity || !accepts(instruction.op(), last.dtype))
        return "bad operands";
      for (int i = 0; i < count(instruction.operands); ++i) {
        const bool is_condition = instruction.op() == ScalarOp::select && i == 0;
        if (is_condition ? type_of(i).dtype != DType::boolean : type_of(i) != last)
          return "operands of different types";
      }
      const bool needs_support = is_half(last.dtype) && instruction.op() != ScalarOp::select;
      return needs_support && !device.computes_in(last.dtype) ? "the device has no such 16-bit arithmetic" : "";
    }
    case Code::set: return type_of(0) != type_of(1) ? "a variable changes its type" : "";
    case Code::shuffle:
      return !device.is_gpu || instruction.type.lanes > 1 || bytes(instruction.type.dtype) < 4 ? "no such shuffle" : "";
    case Code::warp_extreme:
      return !device.has_warp_extremes() || instruction.type != Type{DType::i32} ? "no such warp reduction" : "";
    case Code::follow: return device.overlaps_launches ? "" : "the device cannot overlap launches";
    case Code::cluster_arrive:
    case Code::cluster_wait: return kernel.cluster == 1 ? "there is no cluster" : "";
    case Code::load:
    case Code::store: {
      const Memory& memory = kernel.memories.at(instruction.memory);
      const Type moved = instruction.type;
      if (moved.dtype != memory.dtype) return "the memory has another dtype";
      if (instruction.code == Code::store && memory.use == Memory::Use::read) return "the memory is read-only";
      if (!device.is_gpu || type_of(kIndex).lanes > 1) return "";
      if (instruction.code == Code::store && instruction.operands[kMask] != kNone)
        return "a wide store cannot be masked";
      return moved.lanes * bytes(moved.dtype) > kGranule ? "the access is too wide" : "";
    }
    default: return "";
  }
}

}  // namespace

bool Kernel::follows() const { return std::ranges::count(code, Code::follow, &Instruction::code) > 0; }

std::vector<std::int64_t> Kernel::shared_offsets() const {
  std::vector<std::int64_t> offsets{0};
  for (const Memory& memory : memories) {
    offsets.push_back(offsets.back() + divide_up(memory.elements * bytes(memory.dtype), kGranule) * kGranule);
  }
  return offsets;
}

void verify(const Kernel& kernel, const Device& device) {
  if (device.is_gpu && (kernel.threads > device.most_block_threads || kernel.cluster > device.most_cluster ||
                        kernel.shared_offsets().back() > device.shared_bytes)) {
    bug("{} threads, {} shared bytes and a cluster of {} do not fit {}", kernel.threads, kernel.shared_offsets().back(),
        kernel.cluster, device.name);
  }
  const auto arguments = kernel.memories.size() + kernel.scalars.size() -
                         std::ranges::count(kernel.memories, Memory::Use::shared, &Memory::use);
  if (device.is_gpu && arguments > kMostGpuArguments)
    refuse("one expression needs {} addresses and sizes, past a GPU kernel's limit of {}", arguments,
           kMostGpuArguments);
  std::vector<bool> visible(kernel.code.size());
  std::vector<Reg> open;
  for (Reg reg = 0; reg < count(kernel.code); ++reg) {
    const Instruction& instruction = kernel.code[reg];
    const bool sees_operands = std::ranges::all_of(
        instruction.operands, [&](Reg operand) { return operand == kNone || (operand < reg && visible[operand]); });
    const std::string_view problem = sees_operands ? flaw(kernel, instruction, device) : "an operand is out of scope";
    if (!problem.empty()) {
      std::string text;
      print(text, instruction, reg);
      bug("{}: {}", text, problem);
    }
    visible[reg] = has_result(instruction.code);
    if (instruction.code == Code::loop || instruction.code == Code::branch) open.push_back(reg);
    if (instruction.code != Code::end) continue;
    invariant(!open.empty(), "every end closes a loop or a branch");
    std::fill(visible.begin() + open.back(), visible.begin() + reg, false);
    open.pop_back();
  }
  invariant(open.empty(), "every loop and branch ends");
}

std::string to_text(const Kernel& kernel) {
  std::string text = fmt::format("threads {}, cluster {}, blocks per core {}\n", kernel.threads, kernel.cluster,
                                 kernel.blocks_per_core);
  for (int i = 0; i < count(kernel.memories); ++i) {
    const Memory& memory = kernel.memories[i];
    text += fmt::format("m{} : {} {}", i, kUseNames.at(static_cast<int>(memory.use)), name(memory.dtype));
    text += memory.elements > 0 ? fmt::format("[{}]\n", memory.elements) : "\n";
  }
  for (int i = 0; i < count(kernel.scalars); ++i) text += fmt::format("#{} : {}\n", i, name(kernel.scalars[i]));
  std::size_t depth = 0;
  for (Reg reg = 0; reg < count(kernel.code); ++reg) {
    const Code code = kernel.code[reg].code;
    if (code == Code::end) --depth;
    text.append(2 * depth, ' ');
    print(text, kernel.code[reg], reg);
    text += '\n';
    if (code == Code::loop || code == Code::branch) ++depth;
  }
  return text;
}

}  // namespace braze
