#pragma once

#include <antiphon/export.hpp>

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

class Continuation;

/// The interface behind an `Executor`.
class ANTIPHON_API ExecutorAdapter {
 public:
  virtual ~ExecutorAdapter() = default;
  virtual void submit(std::function<void()> task) = 0;
  /// An object that counts as outstanding work while it lives. Null if the executor needs none.
  virtual std::shared_ptr<void> make_work_guard() { return nullptr; }
};

template <class Submit>
class FunctionAdapter final : public ExecutorAdapter {
 public:
  explicit FunctionAdapter(Submit submit) : submit_(std::move(submit)) {}
  void submit(std::function<void()> task) override { submit_(std::move(task)); }

 private:
  Submit submit_;
};

/// An opt-in header specialises this with `type`, the adapter for another library's executors.
template <class Handle>
struct AdapterFor {};
template <class T>
concept HasAdapter = requires { typename AdapterFor<T>::type; };
}  // namespace detail

/// A handle to something that runs tasks, for `Future::via`. Any thread may submit a task, and
/// submitting must not block. If the executor drops a task or throws, the continuation's future
/// fails with `ErrorCode::broken_promise`.
class Executor {
 public:
  using Task = std::function<void()>;

  /// No executor: continuations run on a waiting thread, or else on a completion thread.
  Executor() = default;

  /// Copies an Asio executor. Needs antiphon/asio.hpp.
  template <class Handle, class Adapter = typename detail::AdapterFor<Handle>::type>
  Executor(const Handle& handle) : adapter_(std::make_shared<Adapter>(handle)) {}

  /// Copies any other handle that has a const `execute(task)`.
  template <detail::ExecutorHandle Handle>
    requires(!detail::HasAdapter<Handle>)
  Executor(Handle handle)
      : Executor([handle = std::move(handle)](Task task) { handle.execute(std::move(task)); }) {}

  /// Refers to any other object that has an `execute(task)`. `pool` must outlive the tasks.
  template <detail::Executes Pool>
    requires(!detail::ExecutorHandle<Pool>)
  Executor(Pool& pool) : Executor([&pool](Task task) { pool.execute(std::move(task)); }) {}

  /// Copies a function that takes a task.
  template <std::invocable<Task> Submit>
    requires(!detail::Executes<Submit>)
  Executor(Submit submit)
      : adapter_(std::make_shared<detail::FunctionAdapter<Submit>>(std::move(submit))) {}

  /// False for "no executor".
  explicit operator bool() const noexcept { return adapter_ != nullptr; }
  void submit(Task task) const { adapter_->submit(std::move(task)); }

 private:
  friend detail::Continuation;

  [[nodiscard]] std::shared_ptr<void> make_work_guard() const {
    return adapter_ ? adapter_->make_work_guard() : nullptr;
  }

  std::shared_ptr<detail::ExecutorAdapter> adapter_;
};

}  // namespace antiphon
