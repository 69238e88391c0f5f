#pragma once

#include "braze/program.h"
#include "runtime/plan.h"

namespace braze {

/// `sizes` are the values of `plan.sizes` for these inputs.
Results execute(const Plan& plan, Integers sizes, Host& host, std::span<Argument> inputs);

}  // namespace braze
