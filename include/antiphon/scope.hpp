#pragma once

#include <antiphon/export.hpp>
#include <antiphon/future.hpp>

#include <cstddef>
#include <memory>
#include <utility>

namespace antiphon {

/// Keeps operations from outliving the buffers that they borrow. Its destructor cancels the tracked
/// futures that are still pending, and waits for them. Declare it after the buffers. Thread-safe.
class ANTIPHON_API Scope {
 public:
  Scope();
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  /// Blocks. So it must not run in a continuation that the scope tracks, or on an executor that
  /// such a continuation needs. In those places, attach a continuation to `join()` first.
  ~Scope();

  /// Tracks `future` and returns it. Its failure is the caller's to handle.
  template <class T>
  Future<T> track(Future<T> future) {
    add(detail::Access::state(future), /*is_spawned=*/false);
    return future;
  }

  /// Tracks `future` and drops its value. If it fails, the scope is cancelled. `join` reports
  /// the failure, or the log does if `join` is never called.
  template <class T>
  void spawn(Future<T> future) {
    add(detail::Access::state(future), /*is_spawned=*/true);
  }

  /// Completes when no tracked future is pending. Fails with the first failure of a spawned future.
  Future<void> join();
  /// Cancels the pending futures, and every future that is added later.
  void cancel();
  /// Whether `cancel` has been called, or a spawned future has failed.
  [[nodiscard]] bool cancelled() const;
  /// How many tracked futures have not completed.
  [[nodiscard]] std::size_t pending_count() const;

 private:
  class Members;
  void add(const std::shared_ptr<detail::State>& state, bool is_spawned);

  std::shared_ptr<Members> members_;
};

}  // namespace antiphon
