#include "gil.hpp"

#include <unistd.h>

#include <stdexcept>
#include <utility>

namespace unisono::python {
namespace {

struct Waiter {
  PyThreadState* state = nullptr;
  bool interrupted = false;  ///< The Python exception stays in `state`, out of the library's reach.
};

thread_local Waiter waiter;

// Up to 3.13, Python ends a daemon thread that wants the GIL during shutdown by unwinding its
// stack, which aborts the process at the first noexcept frame. Sleep instead, as 3.14 does.
[[gnu::noinline]] void restore_or_sleep(PyThreadState* state) {
  struct Sleeper {
    bool unwinding = true;
    ~Sleeper() {
      while (unwinding) pause();  // NOLINT(bugprone-infinite-loop)
    }
  } sleeper;
  PyEval_RestoreThread(state);
  sleeper.unwinding = false;
}

}  // namespace

void detail::release_gil() { waiter.state = PyEval_SaveThread(); }

void detail::regain_gil(const std::exception_ptr& failure) {
  const Waiter ended = std::exchange(waiter, {});
  restore_or_sleep(ended.state);
  if (ended.interrupted) nanobind::raise_python_error();
  if (failure) std::rethrow_exception(failure);
}

void check_signals() {
  if (waiter.state == nullptr) return;
  if (!waiter.interrupted) {
    restore_or_sleep(waiter.state);  // A handler may call the library, and so use `waiter`.
    const bool interrupted = PyErr_CheckSignals() != 0;
    waiter = {PyEval_SaveThread(), interrupted};
  }
  if (waiter.interrupted) throw std::runtime_error("interrupted by a signal");
}

}  // namespace unisono::python
