#pragma once

#include <variant>

#include "fuse/group.h"

namespace braze {

/// A group, or the reason why there is none.
using Joined = std::variant<Group, std::string_view>;

/// One group that does the work of both. `first` runs before `second`, and they share a buffer.
/// `is_written_once` tells whether one store gives a buffer all its values.
Joined join(const Group& first, const Group& second, const std::function<bool(BufferId)>& is_written_once,
            Facts& facts);

}  // namespace braze
