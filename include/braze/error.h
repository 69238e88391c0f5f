#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace braze {

/// A mistake in the caller's graph or arguments, or a failure of the device.
class Error : public std::runtime_error {
 public:
  enum class Kind : std::uint8_t { value, index, zero_division, device, overlap };

  Error(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

/// A bug in braze.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

}  // namespace braze
