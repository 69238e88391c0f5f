#pragma once

#include "braze/program.h"
#include "runtime/plan.h"

namespace braze {

/// Gets each launch in turn, and must run it at least once.
using AroundLaunch = std::function<void(Place, const std::function<void()>& launch)>;

/// `sizes` are the values of `plan.sizes` for these inputs.
Results execute(const Plan& plan, Integers sizes, Host& host, std::span<Argument> inputs,
                const AroundLaunch& around = {});

}  // namespace braze
