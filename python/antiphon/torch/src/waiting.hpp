#pragma once

#include <antiphon/detail/state.hpp>

#include <functional>

// Blocking waits inside a Python process, which must answer Ctrl-C and survive the process's exit.

namespace antiphon::torch_backend {

/// Returns whether `state` is ready by `deadline`. Throws what a signal's handler raises. Call it
/// without the GIL.
///
/// Once the interpreter is exiting, it never returns on a daemon thread: Python would end that
/// thread when torch takes the GIL back, inside a destructor, which aborts the process.
bool wait_interruptibly(detail::State& state, TimePoint deadline);

/// Calls `function` with the GIL released, whether or not this thread holds it.
void without_gil(const std::function<void()>& function);

/// Records which thread handles Python's signals, so that its waits answer Ctrl-C.
void set_main_thread(unsigned long identifier) noexcept;

/// Marks this thread as a completion thread. Its waits return at exit, since the shutdown joins it.
void mark_completion_thread() noexcept;

/// Records that this thread has begun to finalise the interpreter. Call it without the GIL, so that
/// threads whose waits have just ended can get back to Python.
void begin_exit();
[[nodiscard]] bool is_exiting() noexcept;

/// Whether the program is handling a `KeyboardInterrupt`, or its last wait was abandoned: ended by
/// a signal, or by a time limit on a collective.
[[nodiscard]] bool has_abandoned_wait();
void note_abandoned_wait() noexcept;

}  // namespace antiphon::torch_backend
