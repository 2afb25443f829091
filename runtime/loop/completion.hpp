#pragma once

#include <antiphon/detail/state.hpp>

#include <atomic>
#include <exception>
#include <memory>
#include <utility>

namespace antiphon {

/// The outcome of a future, on its way to being published.
struct Completion {
  /// Whether a `CompletionGuard` exists.
  [[nodiscard]] bool is_guarded() const noexcept {
    return holds.load(std::memory_order_acquire) > 1;
  }
  /// Gives up one hold. Returns true for the last, whose holder must then settle `state`.
  [[nodiscard]] bool release() noexcept { return !is_guarded() || holds.fetch_sub(1) == 1; }

  /// It keeps this object alive too, and is null once the future is ready.
  std::shared_ptr<detail::State> state;
  std::exception_ptr failure;
  /// One for the loop, and one for each `CompletionGuard`.
  std::atomic<int> holds = 1;

  // For the loop.
  Completion* next = nullptr;
  bool has_listeners = false;
};

/// Keeps a future from completing while a GPU or a user's function may still be at work on its
/// operation. Create it in a handler, and destroy it on a thread that does not hold the loop.
class CompletionGuard {
 public:
  explicit CompletionGuard(Completion& completion) noexcept : completion_(completion) {
    ++completion.holds;
  }
  CompletionGuard(const CompletionGuard&) = delete;
  CompletionGuard& operator=(const CompletionGuard&) = delete;
  ~CompletionGuard() {
    if (completion_.holds.fetch_sub(1) == 1) {
      std::exchange(completion_.state, nullptr)->settle(std::move(completion_.failure));
    }
  }

 private:
  Completion& completion_;
};

}  // namespace antiphon
