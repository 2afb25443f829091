#pragma once

#include <antiphon/future.hpp>
#include <antiphon/message.hpp>

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>

namespace antiphon {

/// Counts how many more messages a stream's handler may be given. Thread-safe.
class Semaphore {
 public:
  explicit Semaphore(std::size_t count) noexcept : free_(count) {}

  [[nodiscard]] std::size_t free() {
    const std::scoped_lock lock(mutex_);
    return free_;
  }

  /// Completes once a permit is free, or when it is cancelled. For one caller at a time.
  Future<void> wait_for_permit(std::shared_ptr<detail::Host> host) {
    const auto wait = std::make_shared<PermitWait>(std::move(host));
    const std::scoped_lock lock(mutex_);
    if (free_ > 0) {
      wait->complete();
    } else {
      wait_ = wait;
    }
    return detail::Access::make<void>(wait);
  }

  /// Keeps a message alive, and counts as in use, until the handler's future has completed.
  class Permit final : public detail::Listener {
   public:
    explicit Permit(std::shared_ptr<Semaphore> semaphore) : semaphore_(std::move(semaphore)) {
      const std::scoped_lock lock(semaphore_->mutex_);
      --semaphore_->free_;
    }

    [[nodiscard]] Message& message() noexcept { return message_; }

    void notify() noexcept override {
      message_ = {};
      std::unique_lock lock(semaphore_->mutex_);
      ++semaphore_->free_;
      const auto wait = std::exchange(semaphore_->wait_, nullptr);
      lock.unlock();
      if (wait) {
        wait->complete();
      }
    }

   private:
    std::shared_ptr<Semaphore> semaphore_;
    Message message_;
  };

 private:
  /// Not a promise, since an executor's thread may not wait for a promise.
  class PermitWait final : public detail::ValueState<void> {
   public:
    using ValueState::ValueState;

    void complete() noexcept {
      if (!is_completed_.exchange(true)) {
        settle(nullptr);
      }
    }

   private:
    void interrupt(const std::shared_ptr<State>& /*self*/) override { complete(); }

    std::atomic<bool> is_completed_ = false;
  };

  std::mutex mutex_;
  std::size_t free_;
  std::shared_ptr<PermitWait> wait_;
};

}  // namespace antiphon
