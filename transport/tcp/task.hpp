#pragma once

#include <utility>
// Asio 1.22 needs <utility> before its own headers.
#include <asio/any_io_executor.hpp>

#include <coroutine>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <system_error>

// Coroutines for Asio's operations. Asio 1.22's own `awaitable` ends the process if memory runs out
// while an operation starts. Here the coroutine gets `std::bad_alloc` instead.

namespace antiphon::tcp {

class SpawnedTask;

/// The part of a task's promise that does not depend on its result.
struct TaskPromiseBase {
  struct ResumeCaller : std::suspend_always {
    template <class Promise>
    std::coroutine_handle<> await_suspend(std::coroutine_handle<Promise> ended) noexcept {
      return ended.promise().caller;
    }
  };

  // NOLINTBEGIN(readability-convert-member-functions-to-static): the compiler calls them
  std::suspend_always initial_suspend() noexcept { return {}; }
  ResumeCaller final_suspend() noexcept { return {}; }
  // NOLINTEND(readability-convert-member-functions-to-static)
  void unhandled_exception() noexcept { exception = std::current_exception(); }

  SpawnedTask* root = nullptr;  ///< The outermost task, which awaits this one or is this one.
  std::coroutine_handle<> caller = std::noop_coroutine();
  std::exception_ptr exception;
};

template <class T>
struct TaskResult {
  void return_value(T result) { value.emplace(std::move(result)); }
  T take() { return std::move(value).value(); }

  std::optional<T> value;
};

template <>
struct TaskResult<void> {
  void return_void() noexcept {}
  void take() noexcept {}
};

/// A coroutine that starts when it is awaited, or after `spawn`.
template <class T>
class [[nodiscard]] Task {
 public:
  struct promise_type : TaskPromiseBase, TaskResult<T> {  // NOLINT(readability-identifier-naming)
    Task get_return_object() noexcept { return Task(Handle::from_promise(*this)); }
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Task& operator=(Task&&) = delete;
  ~Task() {
    if (handle_) {
      handle_.destroy();
    }
  }

  [[nodiscard]] bool await_ready() const noexcept { return handle_.done(); }
  template <class Promise>
  std::coroutine_handle<> await_suspend(std::coroutine_handle<Promise> caller) noexcept {
    handle_.promise().root = caller.promise().root;
    handle_.promise().caller = caller;
    return handle_;
  }
  T await_resume() {
    if (handle_.promise().exception) {
      std::rethrow_exception(handle_.promise().exception);
    }
    return handle_.promise().take();
  }

 private:
  friend SpawnedTask;
  using Handle = std::coroutine_handle<promise_type>;

  explicit Task(Handle handle) noexcept : handle_(handle) {}

  Handle handle_;
};

/// A task that no other awaits. The handler of its pending operation owns it, so it is destroyed
/// with the `io_context` at the latest.
class SpawnedTask : public std::enable_shared_from_this<SpawnedTask> {
 public:
  /// Gets the task's exception, or null. What it throws comes out of `io_context::run`.
  using OnEnd = std::function<void(const std::exception_ptr&)>;

  SpawnedTask(Task<void> task, OnEnd on_end) noexcept
      : task_(std::move(task)), on_end_(std::move(on_end)) {
    task_.handle_.promise().root = this;
  }

  void start() { resume(task_.handle_); }
  /// `suspended` is the task itself, or one that it awaits.
  void resume(std::coroutine_handle<> suspended) {
    suspended.resume();
    if (task_.handle_.done() && on_end_) {
      on_end_(task_.handle_.promise().exception);
    }
  }

 private:
  Task<void> task_;
  OnEnd on_end_;
};

/// Runs `task` on `executor`. Without `on_end`, an exception only ends the task.
void spawn(const asio::any_io_executor& executor, Task<void> task, SpawnedTask::OnEnd on_end = {});

/// Awaits the operation that `start(handler)` begins, and gives its error code.
template <class Start>
class AsyncOperation : public std::suspend_always {
 public:
  explicit AsyncOperation(Start start) : start_(std::move(start)) {}

  template <class Promise>
  void await_suspend(std::coroutine_handle<Promise> suspended) {
    start_([this, suspended, root = suspended.promise().root->shared_from_this()](
               std::error_code error, auto... /*bytes*/) {
      error_ = error;
      root->resume(suspended);
    });
  }
  [[nodiscard]] std::error_code await_resume() const noexcept { return error_; }

 private:
  Start start_;
  std::error_code error_;
};

inline void throw_if(std::error_code error) {
  if (error) {
    throw std::system_error(error);
  }
}

}  // namespace antiphon::tcp
