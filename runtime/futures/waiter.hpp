#pragma once

#include <antiphon/detail/continuation.hpp>
#include <antiphon/detail/state.hpp>

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>

namespace antiphon::detail {

/// A thread that is blocked on a future, and meanwhile lends itself to that future's chain.
///
/// It takes one continuation at a time, and none while it is running one: that one may block on
/// the next, which must then be free to run elsewhere.
class Waiter final : public Listener {
 public:
  Waiter(std::shared_ptr<Host> host, bool lends_thread, bool blocks_executor) noexcept
      : blocks_executor_(blocks_executor), host_(std::move(host)), open_(lends_thread) {}

  /// Returns once `state`, to which this has subscribed, is ready. Throws `ErrorCode::deadlock`.
  void serve(const State& state);
  /// Returns once notified, or at `deadline`.
  void sleep_until(TimePoint deadline);

  /// Returns whether the waiter will run `link`.
  bool offer(std::shared_ptr<Continuation> link) noexcept;
  /// Says that the user's part of the running continuation is over.
  void reopen() noexcept;
  /// Names the runtime whose loop the chain is now waiting for.
  void follow(std::shared_ptr<Host> host) noexcept;
  /// Ends the wait with an error.
  void refuse(const char* reason) noexcept;

  /// Whether this wait keeps some executor from running its tasks.
  [[nodiscard]] bool blocks_executor() const noexcept { return blocks_executor_; }

 private:
  void notify() noexcept override;
  void signal(std::unique_lock<std::mutex> lock) noexcept;
  void close() noexcept;

  const bool blocks_executor_;
  std::atomic<bool> signalled_ = false;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::shared_ptr<Host> host_;
  std::shared_ptr<Continuation> link_;
  const char* refusal_ = nullptr;
  bool open_;
};

}  // namespace antiphon::detail
