#include "waiting.hpp"

#include <pybind11/pybind11.h>

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <optional>
#include <thread>

namespace antiphon::torch_backend {
namespace {

/// How often a wait checks for signals.
constexpr std::chrono::milliseconds wait_slice{100};
/// The time that a thread is given to get from the end of its wait back to Python.
constexpr std::chrono::milliseconds return_time{200};

std::atomic<unsigned long> main_thread = 0;
std::atomic<unsigned long> exiting_thread = 0;
std::atomic<bool> last_wait_abandoned = false;
/// When a wait last ended on a thread that may be a daemon.
std::atomic<TimePoint::rep> last_wait_end = 0;
thread_local bool is_completion_thread = false;

void check_signals() {
  const pybind11::gil_scoped_acquire acquired;
  if (PyErr_CheckSignals() != 0) {
    note_abandoned_wait();
    throw pybind11::error_already_set();
  }
}

void stop_here_if_exiting() {
  while (is_exiting() && exiting_thread != PyThread_get_thread_ident()) {
    pause();
  }
}

}  // namespace

bool wait_interruptibly(detail::State& state, TimePoint deadline) {
  const bool is_main = PyThread_get_thread_ident() == main_thread;
  for (;;) {
    const bool is_ready =
        state.wait_until(std::min(deadline, TimePoint::clock::now() + wait_slice));
    if (is_main && !is_ready) {
      check_signals();
    }
    const bool has_ended = is_ready || TimePoint::clock::now() >= deadline;
    if (!is_main && !is_completion_thread) {
      if (has_ended) {
        last_wait_end = TimePoint::clock::now().time_since_epoch().count();
      }
      stop_here_if_exiting();
    }
    if (is_main && is_ready) {
      last_wait_abandoned.store(false, std::memory_order_relaxed);
    }
    if (has_ended) {
      return is_ready;
    }
  }
}

void without_gil(const std::function<void()>& function) {
  std::optional<pybind11::gil_scoped_release> released;
  if (Py_IsInitialized() != 0 && PyGILState_Check() != 0) {
    released.emplace();
  }
  function();
}

void set_main_thread(unsigned long identifier) noexcept { main_thread = identifier; }

void mark_completion_thread() noexcept { is_completion_thread = true; }

void begin_exit() {
  exiting_thread = PyThread_get_thread_ident();
  std::this_thread::sleep_until(TimePoint(TimePoint::duration(last_wait_end)) + return_time);
}

bool is_exiting() noexcept { return exiting_thread != 0; }

bool has_abandoned_wait() {
  const pybind11::gil_scoped_acquire acquired;
  const auto handled = pybind11::reinterpret_steal<pybind11::object>(PyErr_GetHandledException());
  return last_wait_abandoned ||
         PyErr_GivenExceptionMatches(handled.ptr(), PyExc_KeyboardInterrupt) != 0;
}

void note_abandoned_wait() noexcept { last_wait_abandoned = true; }

}  // namespace antiphon::torch_backend
