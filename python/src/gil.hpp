#pragma once

#include <nanobind/nanobind.h>

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <unordered_map>

namespace antiphon::python {

namespace nb = nanobind;

/// Returns `function()`, which may wait for the GIL. Once Python is finalizing, it ends a daemon
/// thread that asks for the GIL by unwinding its stack, which aborts the process at the first
/// `noexcept` frame. This function blocks such a thread forever instead.
template <class Function>
auto hang_if_finalizing(Function function) {
  struct Guard {
    ~Guard() {
      while (!has_returned && std::uncaught_exceptions() == exceptions) {
        pause();
      }
    }
    int exceptions = std::uncaught_exceptions();
    bool has_returned = false;
  } guard;
  auto result = function();
  guard.has_returned = true;
  return result;
}

/// Calls a function or class of the package. `name` is a literal that no two modules share.
template <class... Arguments>
nb::object call_python(const char* module, const char* name, Arguments&&... arguments) {
  return hang_if_finalizing([&] {
    static auto& imported = *new std::unordered_map<const char*, nb::handle>;
    nb::handle& function = imported[name];
    if (!function.is_valid()) {
      function = nb::getattr(nb::module_::import_(module), name).release();
    }
    return function(std::forward<Arguments>(arguments)...);
  });
}

/// Releases the GIL for its lifetime.
class WithoutGil {
 public:
  WithoutGil() noexcept : thread_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  ~WithoutGil() { restore(); }

 private:
  /// Neither inlined nor `noexcept`, or the guard might not run.
  [[gnu::noinline]] void restore() const {
    hang_if_finalizing([this] {
      PyEval_RestoreThread(thread_);
      return true;
    });
  }

  PyThreadState* thread_;
};

/// Calls `wait_until(time)` without the GIL until it returns true, or until `deadline`. Runs
/// Python's signal handlers every 0.1 s, and throws what they raise.
template <class WaitUntil>
void wait_interruptibly(std::chrono::steady_clock::time_point deadline, WaitUntil wait_until) {
  constexpr std::chrono::milliseconds slice{100};
  for (bool is_last_slice = false; !is_last_slice;) {
    const auto until = std::min(deadline, std::chrono::steady_clock::now() + slice);
    is_last_slice = until == deadline;
    if (const WithoutGil released; wait_until(until)) {
      return;
    }
    if (PyErr_CheckSignals() != 0) {
      throw nb::python_error();
    }
  }
}

}  // namespace antiphon::python
