#pragma once

#include <antiphon/export.hpp>
#include <antiphon/future.hpp>

#include <cstddef>
#include <memory>
#include <utility>

namespace antiphon {

/// Keeps operations from outliving what they borrow: when it ends, it cancels those that are
/// still pending and waits for them. Declare it after the buffers. It is thread-safe.
class ANTIPHON_API Scope {
 public:
  Scope();
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  /// Blocks, so it must not run in a continuation that the scope tracks, nor on an executor that
  /// such a continuation needs: there, chain on `join()` first.
  ~Scope();

  /// Tracks `future` and hands it back.
  template <class T>
  Future<T> track(Future<T> future) {
    add(detail::Access::state(future), /*report_failure=*/false);
    return future;
  }

  /// Tracks `future` and drops its value. Its failure cancels the scope, and goes to `join`, or
  /// to the log if `join` is never called.
  template <class T>
  void spawn(Future<T> future) {
    add(detail::Access::state(future), /*report_failure=*/true);
  }

  /// Completes when nothing is pending; fails with the first failure of a spawned future.
  Future<void> join();
  /// Cancels what is pending, and whatever is added from now on.
  void cancel();
  /// Whether `cancel` has been called, or a spawned future has failed.
  [[nodiscard]] bool cancelled() const;
  /// How many of its futures have not completed.
  [[nodiscard]] std::size_t pending_count() const;

 private:
  class Members;
  void add(const std::shared_ptr<detail::State>& state, bool report_failure);

  std::shared_ptr<Members> members_;
};

}  // namespace antiphon
