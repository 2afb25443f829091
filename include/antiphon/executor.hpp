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

/// What an `Executor` refers to.
class ANTIPHON_API Venue {
 public:
  virtual ~Venue() = default;
  virtual void submit(std::function<void()> task) = 0;
  /// A venue for just one task, which keeps this one open until that has run. Null if it needs
  /// no such notice.
  virtual std::shared_ptr<Venue> reserve() { return nullptr; }
};

template <class Submit>
class PlainVenue final : public Venue {
 public:
  explicit PlainVenue(Submit submit) : submit_(std::move(submit)) {}
  void submit(std::function<void()> task) override { submit_(std::move(task)); }

 private:
  Submit submit_;
};

/// An opt-in header names, as `type`, the venue for another library's executors.
template <class Handle>
struct VenueFor {};
template <class T>
concept HasVenue = requires { typename VenueFor<T>::type; };
}  // namespace detail

/// A handle to a place that runs tasks, for `Future::via`. Tasks are handed over from any thread,
/// and handing one over must not block.
class Executor {
 public:
  using Task = std::function<void()>;

  /// No executor: continuations run on a waiting thread, else on a completion thread.
  Executor() = default;

  /// Copies one of Asio's executors, once antiphon/asio.hpp has been included.
  template <class Handle, class Venue = typename detail::VenueFor<Handle>::type>
  Executor(const Handle& handle) : venue_(std::make_shared<Venue>(handle)) {}

  /// Copies any other handle whose `execute(task)` is const.
  template <detail::ExecutorHandle Handle>
    requires(!detail::HasVenue<Handle>)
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
      : venue_(std::make_shared<detail::PlainVenue<Submit>>(std::move(submit))) {}

  explicit operator bool() const noexcept { return venue_ != nullptr; }
  void submit(Task task) const { venue_->submit(std::move(task)); }

 private:
  friend detail::Continuation;

  /// An executor for one task that has yet to come.
  [[nodiscard]] Executor reserve() const {
    Executor reserved = *this;
    if (auto venue = venue_ ? venue_->reserve() : nullptr) {
      reserved.venue_ = std::move(venue);
    }
    return reserved;
  }

  std::shared_ptr<detail::Venue> venue_;
};

}  // namespace antiphon
