#include "gil.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace braze::python {
namespace {

std::atomic<int> at_work;
thread_local int own_work = 0;

/// Python has stopped its threads by now. One that it stopped inside a callback may stay counted, hence the deadline.
void wait_for_work() {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + 10s;
  while (at_work > 0 && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(1ms);
}

/// A finalized Python unwinds a thread that asks for the GIL, and C++ would abort. So the thread sleeps instead.
template <typename Take>
auto take_gil(const Take& take) {
  try {
    return take();
  } catch (...) {
    at_work -= own_work;
    while (true) pause();
  }
}

}  // namespace

Unlocked::Unlocked() {
  ++at_work, ++own_work;
  state_ = PyEval_SaveThread();
}

Unlocked::~Unlocked() {
  --at_work, --own_work;
  take_gil([this] { PyEval_RestoreThread(state_); });
}

void Unlocked::guard_exit() {
  Py_AtExit(wait_for_work);
  pthread_atfork(nullptr, nullptr, [] { at_work = own_work; });
}

Locked::Locked() : state_(take_gil(PyGILState_Ensure)) {}

}  // namespace braze::python
