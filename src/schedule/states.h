// A reduction is a state with init, step, merge and finish, written once for every device and level.
#pragma once

#include <span>

#include "fuse/group.h"
#include "kernel/builder.h"

namespace braze {

struct Reduction {
  enum class Kind : std::uint8_t {
    plain,         // (value)
    position,      // (extreme, where it first is)
    moments,       // (sum, count, sum of squares about the mean)
    exponentials,  // (max, sum of exp(x - max))
  };

  Kind kind;
  ReduceOp op;
  DType dtype;
  std::vector<TermId> operands, results;
  bool ignores_nan = false;
  bool shifts_finite = false;  // an infinite max is not subtracted, as in log-sum-exp

  ScalarOp combines_with() const { return ignores_nan ? unchecked(combiner(op)) : combiner(op); }
};

using State = std::vector<Reg>;
using States = std::vector<State>;

/// Combines a value with those of the other lanes or threads that take part.
using Spread = std::function<Reg(ScalarOp, Reg)>;

State initial_state(Builder& b, const Reduction& reduction, DType position_dtype);
/// The state of one element, or of none where `valid` is false. Only `merge` may take it.
State element_state(Builder& b, const Reduction& reduction, std::vector<Reg> operands, Reg valid);
/// One state for all the parts, and for all who take part in `spread`. Each of those gets the same bits.
State merge(Builder& b, const Reduction& reduction, std::span<const State> parts, const Spread& spread = {});
/// The values of `reduction.results`.
std::vector<Reg> finish(Builder& b, const Reduction& reduction, const State& state);

}  // namespace braze
