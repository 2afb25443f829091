#pragma once

#include "runtime/futures/completion_pool.hpp"

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace antiphon {

/// Hands items to a sink that may be slow, in order, on a completion thread. Whoever brings them
/// never waits: when it is full they are dropped, and the sink is told how many.
template <class T>
class BackgroundQueue : public std::enable_shared_from_this<BackgroundQueue<T>> {
 public:
  /// Must not throw.
  using Sink = std::function<void(const std::vector<T>& items, std::size_t dropped)>;

  BackgroundQueue(std::shared_ptr<CompletionPool> pool, std::size_t capacity, Sink sink)
      : pool_(std::move(pool)), capacity_(capacity), sink_(std::move(sink)) {}

  /// For any thread.
  void push(T item) {
    const std::scoped_lock lock(mutex_);
    if (items_.size() == capacity_) {
      ++dropped_;
      return;
    }
    items_.push_back(std::move(item));
    if (!draining_) {
      pool_->submit([self = this->shared_from_this()] { self->drain(); });
      draining_ = true;
    }
  }

 private:
  void drain() {
    std::unique_lock lock(mutex_);
    while (!items_.empty()) {
      const std::vector<T> items = std::exchange(items_, {});
      const std::size_t dropped = std::exchange(dropped_, 0);
      lock.unlock();
      sink_(items, dropped);
      lock.lock();
    }
    draining_ = false;
  }

  std::shared_ptr<CompletionPool> pool_;
  std::size_t capacity_;
  Sink sink_;

  std::mutex mutex_;
  std::vector<T> items_;
  std::size_t dropped_ = 0;
  bool draining_ = false;
};

}  // namespace antiphon
