#pragma once

#include <antiphon/message.hpp>
#include <antiphon/promise.hpp>

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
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

  /// Completes once one is free. For one caller at a time.
  Future<void> vacancy() {
    Promise<void> promise;
    Future<void> future = promise.get_future();
    const std::scoped_lock lock(mutex_);
    if (free_ > 0) {
      promise.set_value();
    } else {
      vacancy_ = std::move(promise);
    }
    return future;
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
      auto vacancy = std::exchange(places_->vacancy_, std::nullopt);
      lock.unlock();
      if (vacancy) {
        vacancy->set_value();
      }
    }

   private:
    std::shared_ptr<Places> places_;
    Message message_;
  };

 private:
  std::mutex mutex_;
  std::size_t free_;
  std::optional<Promise<void>> vacancy_;
};

}  // namespace antiphon
