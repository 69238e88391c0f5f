#pragma once

#include "fuse/group.h"

namespace braze {

/// How far an address moves along an axis. Where it moves only by way of a lookup, as far as that lookup steps.
Size step_along(const Group& group, const Size& address, int axis);

/// The group's axes from outermost to innermost in memory, by a vote of its accesses.
std::vector<int> memory_order(const Group& group, Facts& facts);

/// Splits axes where that removes a division from an address, puts them in memory order,
/// and merges neighbours that every address steps through as one.
Group tidy_axes(Group group, Facts& facts);

/// Axis `axis` as two, of which the second has the extent `inner`.
Group split_axis(const Group& group, int axis, const Size& outer, const Size& inner);
/// Two axes as one, in the place of `inner`. Addresses that do not step through them as one will divide.
Group merge_axes(const Group& group, int outer, int inner);

}  // namespace braze
