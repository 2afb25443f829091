#include "runtime/futures/waiter.hpp"

#include "runtime/futures/completion_pool.hpp"
#include "runtime/futures/host.hpp"

#include <utility>

namespace antiphon::detail {

void Waiter::serve(const State& state) {
  try {
    while (true) {
      std::unique_lock lock(mutex_);
      signalled_.store(false, std::memory_order_relaxed);
      if (state.ready()) {
        break;
      }
      if (refusal_ != nullptr) {
        throw Error(ErrorCode::deadlock, "Future::wait", refusal_);
      }
      if (const auto link = std::exchange(link_, nullptr)) {
        lock.unlock();
        link->run(this);
        continue;
      }
      const auto host = host_;
      lock.unlock();
      if (host) {
        host->drive(signalled_, TimePoint::max());
      }
      sleep_until(TimePoint::max());
    }
  } catch (...) {
    close();
    throw;
  }
  close();
}

void Waiter::sleep_until(TimePoint deadline) {
  const auto signalled = [this] { return signalled_.load(std::memory_order_acquire); };
  if (signalled()) {
    return;
  }
  const CompletionPool::Blocked blocked(/*indefinitely=*/deadline == TimePoint::max());
  std::unique_lock lock(mutex_);
  if (deadline == TimePoint::max()) {
    wake_.wait(lock, signalled);
  } else {
    wake_.wait_until(lock, deadline, signalled);
  }
}

bool Waiter::offer(std::shared_ptr<Continuation> link) noexcept {
  std::unique_lock lock(mutex_);
  if (!std::exchange(open_, false)) {
    return false;
  }
  link_ = std::move(link);
  signal(std::move(lock));
  return true;
}

void Waiter::reopen() noexcept {
  const std::scoped_lock lock(mutex_);
  open_ = true;
}

void Waiter::follow(std::shared_ptr<Host> host) noexcept {
  const std::scoped_lock lock(mutex_);
  std::swap(host_, host);
}

void Waiter::refuse(const char* reason) noexcept {
  std::unique_lock lock(mutex_);
  refusal_ = reason;
  signal(std::move(lock));
}

void Waiter::notify() noexcept { signal(std::unique_lock(mutex_)); }

void Waiter::signal(std::unique_lock<std::mutex> lock) noexcept {
  signalled_.store(true, std::memory_order_release);
  lock.unlock();
  wake_.notify_one();
}

void Waiter::close() noexcept {
  std::unique_lock lock(mutex_);
  open_ = false;
  const auto link = std::exchange(link_, nullptr);
  lock.unlock();
  if (link) {
    link->submit();
  }
}

}  // namespace antiphon::detail
