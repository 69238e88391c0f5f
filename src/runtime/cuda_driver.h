#pragma once

#include <algorithm>
#include <array>
#include <memory>

#include "base/errors.h"

// Calls into the CUDA driver, which is declared here by hand so that building braze takes no toolkit.

namespace braze::cuda {

/// The mode that forbids other threads nothing.
inline constexpr int kRelaxedCapture = 2;

[[noreturn]] inline void fail(const std::string& message) { throw Error(Error::Kind::device, message); }

void* driver_symbol(const char* name);
void* context_of(int gpu);

template <std::size_t Length>
struct Name {
  // NOLINTNEXTLINE(google-explicit-constructor)
  constexpr Name(const char (&text)[Length]) { std::copy_n(text, Length, characters.begin()); }
  std::array<char, Length> characters{};
};

/// Calls a driver function whose parameters are exactly these types, and returns its status.
template <Name Function, typename... Args>
int try_call(Args... args) {
  static const auto function = reinterpret_cast<int (*)(Args...)>(driver_symbol(Function.characters.data()));
  return function(args...);
}

template <Name Function, typename... Args>
void call(Args... args) {
  const int status = try_call<Function>(args...);
  if (status == 0) return;
  const char* reason = nullptr;
  try_call<"cuGetErrorString">(status, &reason);
  fail(fmt::format("CUDA error in {}: {}", Function.characters.data(), reason != nullptr ? reason : "unknown"));
}

/// Makes a context current for a while. Autograd's threads may have none, or another device's.
class Current {
 public:
  explicit Current(void* context) {
    void* before = nullptr;
    call<"cuCtxGetCurrent">(&before);
    pushed_ = before != context;
    if (pushed_) call<"cuCtxPushCurrent_v2">(context);
  }
  explicit Current(int gpu) : Current(context_of(gpu)) {}
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current() {  // NOLINT(bugprone-exception-escape): the driver that had the push has the pop
    void* popped = nullptr;
    if (pushed_) try_call<"cuCtxPopCurrent_v2">(&popped);
  }

 private:
  bool pushed_;
};

/// Makes a call that a capture on any thread would otherwise forbid, and be broken by. Returns its status.
template <typename Call>
int despite_captures(const Call& make_call) {
  int mode = kRelaxedCapture;
  try_call<"cuThreadExchangeStreamCaptureMode">(&mode);
  const int status = make_call();
  try_call<"cuThreadExchangeStreamCaptureMode">(&mode);
  return status;
}

inline auto new_event(unsigned flags) {
  void* event = nullptr;
  call<"cuEventCreate">(&event, flags);
  return std::unique_ptr<void, int (*)(void*)>(event, try_call<"cuEventDestroy_v2", void*>);
}

inline auto record_event(void* stream, unsigned flags) {
  auto event = new_event(flags);
  call<"cuEventRecord">(event.get(), stream);
  return event;
}

}  // namespace braze::cuda
