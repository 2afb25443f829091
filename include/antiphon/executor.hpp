#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

namespace antiphon {

namespace detail {
template <class T>
concept Executes = requires(T& target, std::function<void()> task) { target.execute(task); };
template <class T>
concept ExecutorHandle = Executes<const T> && std::copy_constructible<T>;
}  // namespace detail

/// A handle to a place that runs tasks, for `Future::via`. Tasks are handed over from any thread,
/// and handing one over must not block.
class Executor {
 public:
  using Task = std::function<void()>;

  /// No executor: continuations run on a waiting thread, else on a completion thread.
  Executor() = default;

  /// Copies a handle whose `execute(task)` is const, in the style of Asio's executors.
  template <detail::ExecutorHandle Handle>
  Executor(Handle handle)
      : Executor([handle = std::move(handle)](Task task) { handle.execute(std::move(task)); }) {}

  /// Refers to any other object with an `execute(task)`. It must outlive the tasks.
  template <detail::Executes Pool>
    requires(!detail::ExecutorHandle<Pool>)
  Executor(Pool& pool) : Executor([&pool](Task task) { pool.execute(std::move(task)); }) {}

  /// Copies a function that takes a task.
  template <std::invocable<Task> Submit>
    requires(!detail::Executes<Submit>)
  Executor(Submit submit)
      : submit_(std::make_shared<std::function<void(Task)>>(std::move(submit))) {}

  explicit operator bool() const noexcept { return submit_ != nullptr; }
  void submit(Task task) const { (*submit_)(std::move(task)); }

 private:
  std::shared_ptr<const std::function<void(Task)>> submit_;
};

}  // namespace antiphon
