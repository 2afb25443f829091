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
class Places {
 public:
  explicit Places(std::size_t count) noexcept : free_(count) {}

  [[nodiscard]] std::size_t free() {
    const std::scoped_lock lock(mutex_);
    return free_;
  }

  /// Completes once one is free, or it is cancelled. For one caller at a time.
  Future<void> vacancy(std::shared_ptr<detail::Host> host) {
    const auto vacancy = std::make_shared<Vacancy>(std::move(host));
    const std::scoped_lock lock(mutex_);
    if (free_ > 0) {
      vacancy->announce();
    } else {
      vacancy_ = vacancy;
    }
    return detail::Access::make<void>(vacancy);
  }

  /// Keeps a message and a place until it hears that the handler's future has completed.
  class Occupant final : public detail::Listener {
   public:
    explicit Occupant(std::shared_ptr<Places> places) : places_(std::move(places)) {
      const std::scoped_lock lock(places_->mutex_);
      --places_->free_;
    }

    [[nodiscard]] Message& message() noexcept { return message_; }

    void notify() noexcept override {
      message_ = {};
      std::unique_lock lock(places_->mutex_);
      ++places_->free_;
      const auto vacancy = std::exchange(places_->vacancy_, nullptr);
      lock.unlock();
      if (vacancy) {
        vacancy->announce();
      }
    }

   private:
    std::shared_ptr<Places> places_;
    Message message_;
  };

 private:
  /// Like an operation's state, not a promise's, which a thread of an executor may not wait for.
  class Vacancy final : public detail::ValueState<void> {
   public:
    using ValueState::ValueState;

    void announce() noexcept {
      if (!announced_.exchange(true)) {
        settle(nullptr);
      }
    }

   private:
    void interrupt() override { announce(); }

    std::atomic<bool> announced_ = false;
  };

  std::mutex mutex_;
  std::size_t free_;
  std::shared_ptr<Vacancy> vacancy_;
};

}  // namespace antiphon
