#pragma once

#include <antiphon/detail/continuation.hpp>
#include <antiphon/detail/state.hpp>

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <unordered_set>

namespace antiphon::detail {

/// A thread that is blocked on a future, and meanwhile runs the continuations of that future's
/// chain.
///
/// A waiter accepts one continuation at a time, and none while it is running one. The running
/// continuation may block on the next, which must then be free to run on another thread.
class Waiter final : public Listener, public std::enable_shared_from_this<Waiter> {
 public:
  /// Waits for a promise or a continuation, until `deadline`. Throws `ErrorCode::deadlock` if the
  /// wait might never end. Returns early if memory runs out, and the caller then falls back on
  /// `sleep`.
  static void wait_for_chain(State& state, bool runs_continuations, TimePoint deadline);
  /// Sleeps until `state` is ready, or until `deadline`. Allocates nothing.
  static void sleep(State& state, TimePoint deadline);
  /// Cancels the operations that `state` depends on now, and waits for them.
  static void cancel_operations_and_wait(State& state);

  Waiter(std::shared_ptr<Host> host, bool runs_continuations, bool blocks_executor) noexcept
      : blocks_executor_(blocks_executor),
        host_(std::move(host)),
        is_accepting_(runs_continuations) {}

  /// Makes this the waiter of every continuation that `target` depends on.
  void attach_upstream(const std::shared_ptr<State>& target) noexcept;
  /// Returns whether the waiter will run `continuation`.
  bool offer(std::shared_ptr<Continuation> continuation) noexcept;
  /// Says that the user's code of the running continuation has returned.
  void accept_next() noexcept;

 private:
  class BlockedContinuation;
  using States = std::unordered_set<std::shared_ptr<State>>;

  static States pending_upstream(State& target, bool for_deadlock_check);
  void attach(const std::shared_ptr<State>& state, Continuation::Inputs& upstream);
  void run_until_ready(const State& state, TimePoint deadline);
  bool sleep_until_signalled(TimePoint deadline);
  void detach(State& state) noexcept;
  void notify() noexcept override;

  /// Whether this wait keeps some executor from running its tasks.
  const bool blocks_executor_;
  std::atomic<bool> signalled_ = false;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::shared_ptr<Host> host_;        ///< The runtime whose loop the chain is now waiting for.
  std::shared_ptr<State> operation_;  ///< The operation that it is waiting for there.
  /// Whether some continuation of the chain has several inputs. Otherwise none can be due before
  /// `operation_` has completed, so this thread is free to run that operation's custom reduction.
  std::atomic<bool> has_several_inputs_ = false;
  std::shared_ptr<Continuation> accepted_;
  bool is_accepting_;
  bool may_deadlock_ = false;  ///< The chain might need the executor that this wait blocks.
};

}  // namespace antiphon::detail
