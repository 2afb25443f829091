#pragma once

#include "runtime/futures/completion_pool.hpp"

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

namespace antiphon {

/// Passes items to a sink that may be slow, in order, on a completion thread. Producers never wait.
/// If the queue is full or memory runs out, items are dropped, and the sink is told how many.
template <class T>
class BackgroundQueue final : public detail::PoolTask,
                              public std::enable_shared_from_this<BackgroundQueue<T>> {
 public:
  /// Must not throw.
  using Sink = std::function<void(const std::vector<T>& items, std::size_t dropped)>;

  BackgroundQueue(std::shared_ptr<CompletionPool> pool, std::size_t capacity, Sink sink)
      : pool_(std::move(pool)), capacity_(capacity), sink_(std::move(sink)) {}

  /// Thread-safe.
  void push(T item) noexcept {
    const std::scoped_lock lock(mutex_);
    try {
      if (items_.size() < capacity_) {
        items_.push_back(std::move(item));
      } else {
        ++dropped_;
      }
    } catch (const std::bad_alloc&) {
      ++dropped_;
    }
    if (!std::exchange(is_submitted_, true)) {
      pool_->submit(this->shared_from_this());
    }
  }

 private:
  [[nodiscard]] bool is_diagnostic() const noexcept override { return true; }

  void run() noexcept override {
    std::unique_lock lock(mutex_);
    while (!items_.empty()) {
      const std::vector<T> items = std::exchange(items_, {});
      const std::size_t dropped = std::exchange(dropped_, 0);
      lock.unlock();
      sink_(items, dropped);
      lock.lock();
    }
    is_submitted_ = false;
  }

  std::shared_ptr<CompletionPool> pool_;
  std::size_t capacity_;
  Sink sink_;

  std::mutex mutex_;
  std::vector<T> items_;
  std::size_t dropped_ = 0;
  bool is_submitted_ = false;
};

}  // namespace antiphon
