#pragma once

#include <boost/container/small_vector.hpp>

#include "braze/program.h"
#include "runtime/arena.h"

namespace braze {

/// One run of a plan, a step at a time.
class Executor {
 public:
  using Arguments = boost::container::small_vector<std::uint64_t, 32>;

  /// Without an `arena`, every buffer comes from the host.
  Executor(const SizedPlan& sized, const Arena* arena, Host& host, std::span<Argument> inputs);

  /// A buffer that already exists is not allocated again, and a library writes its result into it.
  void perform(const Plan::Step& step);
  void perform(const Plan::Allocate& step);
  /// The plan's steps in [begin, end).
  void perform(int begin, int end);
  Results finish();

  Tensor& slot(int id) { return slots_[id]; }
  /// Those of the latest launch.
  const Arguments& arguments() const { return arguments_; }
  /// Sets the scalars of a launch, and its pointers to the buffers that exist now.
  void fill_arguments(const Plan::Run& step, Arguments& arguments) const;

  const SizedPlan& sized;
  Host& host;
  /// While launches are being recorded, the stream that they will run on.
  std::optional<void*> replay_stream;

 private:
  void perform(const Plan::Free& step) { slots_[step.slot] = {}; }
  void perform(const Plan::Draw& step);
  void perform(const Plan::Call& step);
  void perform(const Plan::Run& step);
  Tensor make_view(const Plan::View& view);
  std::byte* zeroed_counters(Place place, std::int64_t size, Tensor& owner);

  const Arena* arena_;
  Tensor arena_memory_;
  boost::container::small_vector<Tensor, 16> slots_;
  Arguments arguments_;
};

}  // namespace braze
