#pragma once

#include <fmt/format.h>

#include <string_view>
#include <utility>

#include "braze/error.h"

namespace braze {

/// Reports the caller's mistake.
template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(Error::Kind::value, fmt::format(format, std::forward<Args>(args)...));
}

/// Reports a bug in braze.
template <typename... Args>
[[noreturn]] void bug(fmt::format_string<Args...> format, Args&&... args) {
  throw InternalError(fmt::format(format, std::forward<Args>(args)...));
}

inline void invariant(bool holds, std::string_view claim) {
  if (!holds) bug("expected that {}", claim);
}

}  // namespace braze
