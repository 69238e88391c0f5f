// The GIL, in a way that lets the process exit while a daemon thread is inside braze.
#pragma once

#include "bindings.h"

namespace braze::python {

/// Releases the GIL. The process does not exit meanwhile, since that would destroy statics which are in use.
class Unlocked {
 public:
  Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked();

  /// Call it once.
  static void guard_exit();

 private:
  PyThreadState* state_;
};

/// Holds the GIL, whether or not the thread had it.
class Locked {
 public:
  Locked();
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  ~Locked() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

}  // namespace braze::python
