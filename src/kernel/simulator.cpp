#include "kernel/simulator.h"

#include <atomic>
#include <limits>
#include <random>

#include "base/containers.h"
#include "base/errors.h"
#include "kernel/watched_memory.h"

namespace braze {
namespace {

using Threads = std::uint32_t;  // one bit for each thread of a warp

struct Trapped {
  int fault;
};

/// What an undefined lane holds: a NaN, or a huge integer, so that using it shows.
Scalar poison(DType dtype) { return decode(0x7ff77ff77ff77ff7, dtype); }

struct Warp {
  struct Frame {
    Reg start;
    Threads outside;
  };

  int block = 0;  // within the cluster
  int first_thread = 0;
  Threads all = 0, active = 0;
  Reg next = 0;
  int arrivals = 0;
  int instance = 0;
  std::vector<Frame> frames;
  std::vector<Scalar> registers;
};

struct Block {
  std::int32_t id = 0;
  std::int32_t epoch = 0;
  std::int16_t cluster_epoch = 0;
  std::vector<std::byte> shared_bytes;
  std::vector<std::optional<WatchedMemory>> shared;
};

class Simulator {
 public:
  Simulator(const Kernel& kernel, std::int64_t blocks, std::span<const SimulatedBuffer> buffers,
            std::span<const std::uint64_t> scalars)
      : kernel_(kernel), scalars_(scalars), ends_(kernel.code.size()), tickets_(blocks), blocks_(kernel.cluster) {
    const auto* buffer = buffers.data();
    for (const Memory& memory : kernel.memories) {
      global_.emplace_back();
      if (memory.use == Memory::Use::shared) continue;
      global_.back().emplace(memory, buffer->storage, buffer->first, ordered_);
      ++buffer;
    }
    std::vector<Reg> open;
    std::size_t cells = 0;
    for (Reg reg = 0; reg < count(kernel.code); ++reg) {
      const Code code = kernel.code[reg].code;
      slots_.push_back(cells);
      cells += static_cast<std::size_t>(kWarp) * kernel.code[reg].type.lanes;
      if (code == Code::loop || code == Code::branch) open.push_back(reg);
      if (code == Code::end) ends_[open.back()] = reg, open.pop_back();
    }
    for (int block = 0; block < kernel.cluster; ++block) {
      for (int first = 0; first < kernel.threads; first += kWarp) {
        Warp& warp = warps_.emplace_back();
        warp.block = block;
        warp.first_thread = first;
        warp.all = ~Threads{0} >> std::max(0, first + kWarp - kernel.threads);
        warp.registers.resize(cells);
      }
    }
  }

  void run_cluster(int cluster) {
    const std::vector<std::int64_t> offsets = kernel_.shared_offsets();
    for (int i = 0; i < kernel_.cluster; ++i) {
      Block& block = blocks_[i] = {cluster * kernel_.cluster + i, 0, 0, std::vector<std::byte>(offsets.back()), {}};
      for (int m = 0; m < count(kernel_.memories); ++m) {
        block.shared.emplace_back(std::in_place, kernel_.memories[m],
                                  std::span(block.shared_bytes).subspan(offsets[m], offsets[m + 1] - offsets[m]), 0,
                                  ordered_);
      }
    }
    for (Warp& warp : warps_) warp.next = warp.arrivals = warp.instance = 0, warp.active = warp.all;
    do {
      for (Warp& warp : warps_) run_to_barrier(warp);
    } while (release_barriers());
    if (std::ranges::any_of(warps_, [&](const Warp& warp) { return !has_ended(warp); }))
      bug("a barrier that not all threads reach");
  }

 private:
  bool has_ended(const Warp& warp) const { return warp.next == count(kernel_.code); }
  bool waits_at(const Warp& warp, Code code) const { return !has_ended(warp) && kernel_.code[warp.next].code == code; }

  bool release_barriers() {
    bool released = false;
    const std::size_t per_block = warps_.size() / blocks_.size();
    for (std::size_t i = 0; i < blocks_.size(); ++i) {
      const std::span<Warp> own = std::span(warps_).subspan(i * per_block, per_block);
      const Warp& first = own[0];
      const bool whole_cluster = waits_at(first, Code::cluster_wait);
      if (!whole_cluster && !waits_at(first, Code::barrier)) continue;
      if (std::ranges::any_of(own,
                              [&](const Warp& warp) { return warp.next != first.next || warp.active != warp.all; }))
        continue;
      if (whole_cluster &&
          std::ranges::any_of(warps_, [&](const Warp& warp) { return warp.arrivals <= blocks_[i].cluster_epoch; }))
        continue;
      // The first wait of a cluster only shows that its blocks have started; it orders no memory.
      if (!whole_cluster || blocks_[i].cluster_epoch++ > 0) ++blocks_[i].epoch;
      for (Warp& warp : own) ++warp.next;
      released = true;
    }
    return released;
  }

  bool happens_before(const Visitor& a, const Visitor& b) const {
    const auto in_program_order = [](const Visitor& x, const Visitor& y) {
      return x.thread == y.thread ? x.epoch <= y.epoch : x.epoch < y.epoch;
    };
    if (a.block == b.block) return in_program_order(a, b);
    if (a.block / kernel_.cluster == b.block / kernel_.cluster) return a.cluster_epoch < b.cluster_epoch;
    return tickets_[a.block].block >= 0 && tickets_[b.block].block >= 0 && in_program_order(a, tickets_[a.block]) &&
           in_program_order(tickets_[b.block], b);
  }

  Visitor visitor(const Warp& warp, int thread) const {
    const Block& block = blocks_[warp.block];
    return {block.id, static_cast<std::int16_t>(warp.first_thread + thread), block.cluster_epoch, block.epoch};
  }

  /// A scalar has the same value in every lane.
  Scalar& cell(Warp& warp, Reg reg, int thread, int lane = 0) {
    const int lanes = kernel_.code[reg].type.lanes;
    return warp.registers[slots_[reg] + static_cast<std::size_t>(thread * lanes + (lanes > 1 ? lane : 0))];
  }

  bool holds(Warp& warp, Reg condition, int thread, int lane = 0) {
    return condition == kNone || cell(warp, condition, thread, lane).integer != 0;
  }

  template <typename Function>
  static void each_thread(const Warp& warp, const Function& function) {
    for (Threads left = warp.active; left != 0; left &= left - 1) function(std::countr_zero(left));
  }

  template <typename Function>
  void define(Warp& warp, Reg reg, const Function& function) {
    each_thread(warp, [&](int thread) {
      for (int lane = 0; lane < kernel_.code[reg].type.lanes; ++lane)
        cell(warp, reg, thread, lane) = function(thread, lane);
    });
  }

  void run_to_barrier(Warp& warp) {
    for (; !has_ended(warp) && !waits_at(warp, Code::barrier) && !waits_at(warp, Code::cluster_wait); ++warp.next) {
      const Instruction& instruction = kernel_.code[warp.next];
      if (instruction.code >= Code::loop) control(warp, instruction);
      else if (instruction.code == Code::load || instruction.code == Code::store)
        each_thread(warp, [&](int thread) { access(warp, instruction, thread); });
      else if (instruction.has_effect()) act(warp, instruction);
      else compute(warp, instruction);
    }
  }

  void control(Warp& warp, const Instruction& instruction) {
    if (instruction.code != Code::end) warp.frames.push_back({warp.next, warp.active});
    const Reg start = warp.frames.back().start;
    const Instruction& opening = kernel_.code[start];
    Threads going = 0;
    each_thread(warp, [&](int thread) {
      std::int64_t& round = cell(warp, start, thread).integer;
      round = instruction.code == Code::end ? round + 1 : 0;
      if (round < cell(warp, opening.operands[0], thread).integer)
        going |= Threads{1} << thread;  // a branch is a loop of 0 or 1
    });
    warp.next = going != 0 ? start : ends_[start];
    warp.active = going != 0 ? going : warp.frames.back().outside;
    if (going == 0) warp.frames.pop_back();
  }

  void compute(Warp& warp, const Instruction& instruction) {
    const std::vector<Reg>& operands = instruction.operands;
    const DType to = instruction.type.dtype;
    const DType from = operands.empty() ? to : kernel_.code[operands.back()].type.dtype;
    const auto operand = [&](int i, int thread, int lane) {
      return i < count(operands) ? cell(warp, operands[i], thread, lane) : Scalar{};
    };
    const auto result = [&](const auto& function) { define(warp, warp.next, function); };
    switch (instruction.code) {
      case Code::constant: return result([&](int, int) { return Scalar{instruction.immediate}; });
      case Code::parameter:
        return result(
            [&](int t, int) { return decode(scalars_[instruction.immediate + operand(0, t, 0).integer], to); });
      case Code::thread_id: return result([&](int thread, int) { return Scalar{warp.first_thread + thread}; });
      case Code::block_id: return result([&](int, int) { return Scalar{blocks_[warp.block].id}; });
      case Code::ramp: return result([&](int, int lane) { return Scalar{lane}; });
      case Code::apply:
        return result([&](int t, int l) {
          return evaluate(instruction.op(), from, operand(0, t, l), operand(1, t, l), operand(2, t, l));
        });
      case Code::cast: return result([&](int t, int l) { return convert(operand(0, t, l), from, to); });
      case Code::bitcast: return result([&](int t, int l) { return decode(encode(operand(0, t, l), from), to); });
      case Code::pick:
        return result([&](int thread, int lane) {
          int source = 0;
          for (lane = instruction.lanes[lane]; lane >= kernel_.code[operands[source]].type.lanes; ++source)
            lane -= kernel_.code[operands[source]].type.lanes;
          return operand(source, thread, lane);
        });
      case Code::shuffle:
        if (warp.active != ~Threads{0}) bug("a shuffle that not all threads of the warp reach");
        return result([&](int thread, int) {
          return operand(0, static_cast<int>(operand(1, thread, 0).integer & (kWarp - 1)), 0);
        });
      case Code::warp_extreme: {
        if (warp.active != ~Threads{0}) bug("a warp reduction that not all threads of the warp reach");
        Scalar extreme = operand(0, 0, 0);
        each_thread(warp,
                    [&](int thread) { extreme = evaluate(instruction.op(), to, extreme, operand(0, thread, 0)); });
        return result([&](int, int) { return extreme; });
      }
      default: return result([&](int t, int l) { return operand(0, t, l); });
    }
  }

  void act(Warp& warp, const Instruction& instruction) {
    const std::vector<Reg>& operands = instruction.operands;
    if (instruction.code == Code::variable || instruction.code == Code::set) {
      define(warp, instruction.code == Code::set ? operands[0] : warp.next,
             [&](int thread, int lane) { return cell(warp, operands.back(), thread, lane); });
    } else if (instruction.code == Code::instance) {
      warp.instance = static_cast<int>(cell(warp, operands[0], 0).integer);
    } else if (instruction.code == Code::cluster_arrive) {
      ++warp.arrivals;
    } else if (instruction.code == Code::ticket) {
      define(warp, warp.next, [&](int thread, int) {
        if (instruction.immediate != 0) tickets_[blocks_[warp.block].id] = visitor(warp, thread);
        return Scalar{global_[instruction.memory + warp.instance].value().count_up(
            cell(warp, operands[0], thread).integer, cell(warp, operands[1], thread).integer)};
      });
    } else if (instruction.code == Code::trap) {
      each_thread(warp, [&](int thread) {
        if (holds(warp, operands[0], thread))
          throw Trapped{static_cast<int>(instruction.immediate)};  // NOLINT(hicpp-exception-baseclass)
      });
    }
  }

  void access(Warp& warp, const Instruction& instruction, int thread) {
    const std::vector<Reg>& operands = instruction.operands;
    const bool is_store = instruction.code == Code::store;
    const int lanes = instruction.type.lanes;
    for (int lane = 0; lane < lanes && !is_store; ++lane)
      cell(warp, warp.next, thread, lane) = poison(instruction.type.dtype);
    if (!holds(warp, operands[kGuard], thread)) return;

    const bool to_peer = is_store && operands[kPeer] != kNone;
    if (to_peer && blocks_[warp.block].cluster_epoch == 0) bug("a store to a block that may not have started");
    Block& owner = blocks_.at(to_peer ? cell(warp, operands[kPeer], thread).integer : warp.block);
    WatchedMemory& memory =
        (global_[instruction.memory] ? global_[instruction.memory + warp.instance] : owner.shared[instruction.memory])
            .value();
    const bool is_wide = kernel_.code[operands[kIndex]].type.lanes < lanes;
    const auto index = [&](int lane) {
      return cell(warp, operands[kIndex], thread, lane).integer + instruction.immediate + (is_wide ? lane : 0);
    };
    if (is_wide && index(0) % lanes != 0) bug("a misaligned access: {} elements at {}", lanes, index(0));
    const bool may_overhang = is_wide && !is_store && std::ranges::any_of(first_integers(lanes), [&](int lane) {
                                return memory.contains(index(lane));
                              });
    for (int lane = 0; lane < lanes; ++lane) {
      if (may_overhang && !memory.contains(index(lane))) continue;
      if (!holds(warp, operands[kMask], thread, lane) && (may_overhang || !is_wide)) continue;
      if (is_store) memory.write(index(lane), cell(warp, operands[kStored], thread, lane), visitor(warp, thread));
      else cell(warp, warp.next, thread, lane) = memory.read(index(lane), visitor(warp, thread));
    }
  }

  const Kernel& kernel_;
  std::span<const std::uint64_t> scalars_;
  WatchedMemory::Ordered ordered_ = [this](const Visitor& a, const Visitor& b) { return happens_before(a, b); };
  std::vector<std::optional<WatchedMemory>> global_;
  std::vector<std::size_t> slots_;
  std::vector<Reg> ends_;
  std::vector<Visitor> tickets_;  // when each block took one
  std::vector<Block> blocks_;
  std::vector<Warp> warps_;
};

}  // namespace

int simulate(const Kernel& kernel, std::int64_t blocks, std::span<const SimulatedBuffer> buffers,
             std::span<const std::uint64_t> scalars) {
  static std::atomic<unsigned> launches;  // each launch gets another order, so a result that depends on it shows
  invariant(blocks % kernel.cluster == 0, "the grid is made of whole clusters");
  std::vector<int> clusters = first_integers(static_cast<int>(blocks / kernel.cluster));
  std::ranges::shuffle(clusters, std::mt19937(launches++));
  Simulator simulator(kernel, blocks, buffers, scalars);
  try {
    for (const int cluster : clusters) simulator.run_cluster(cluster);
  } catch (const Trapped& trapped) {
    return trapped.fault;
  }
  return 0;
}

}  // namespace braze
