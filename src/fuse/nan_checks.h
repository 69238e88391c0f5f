#pragma once

#include "fuse/group.h"

namespace braze {

/// Marks each max and min that need not propagate NaN, because whenever it meets one, every stored
/// value that depends on it is NaN by another route. In a softmax that route is the sum.
/// Returns a description of each.
std::vector<std::string> drop_nan_checks(Group& group);

}  // namespace braze
