#include <antiphon/detail/continuation.hpp>
#include <antiphon/detail/state.hpp>

#include "runtime/host.hpp"
#include "runtime/waiter.hpp"

namespace antiphon::detail {
namespace {

/// A waiter's subscription, which ends with the wait however that ends.
class Subscription {
 public:
  explicit Subscription(State& state)
      : state_(state),
        waiter_(std::make_shared<Waiter>(state.host())),
        active_(state.subscribe(waiter_)) {}
  Subscription(const Subscription&) = delete;
  Subscription& operator=(const Subscription&) = delete;
  ~Subscription() { state_.unsubscribe(*waiter_); }

  explicit operator bool() const noexcept { return active_; }
  [[nodiscard]] const std::shared_ptr<Waiter>& waiter() const noexcept { return waiter_; }

 private:
  State& state_;
  std::shared_ptr<Waiter> waiter_;
  bool active_;
};

}  // namespace

State::~State() = default;

bool State::poll() {
  if (!ready() && host_) {
    host_->poll();
  }
  return ready();
}

void State::wait() {
  if (ready()) {
    return;
  }
  if (host_ && producer() == nullptr) {
    wait_until(TimePoint::max());  // A bare operation has no chain to serve.
  } else if (const Subscription subscription{*this}) {
    const Continuation::Blocking blocking(*this);
    Continuation::enlist(*this, subscription.waiter());
    subscription.waiter()->serve(*this);
  }
}

bool State::wait_until(TimePoint deadline) {
  if (!ready() && host_) {
    host_->drive(ready_, deadline);
  }
  if (!ready()) {
    if (const Subscription subscription{*this}) {
      subscription.waiter()->sleep_until(deadline);
    }
  }
  return ready();
}

void State::cancel() { Continuation::cancel_chain(*this); }

void State::settle(std::exception_ptr exception) noexcept {
  for (const auto& listener : publish(std::move(exception))) {
    listener->notify();
  }
}

Listeners State::publish(std::exception_ptr exception) noexcept {
  exception_ = std::move(exception);
  const std::scoped_lock lock(mutex_);
  ready_.store(true, std::memory_order_release);
  return std::exchange(listeners_, {});
}

bool State::subscribe(std::shared_ptr<Listener> listener) {
  const std::scoped_lock lock(mutex_);
  if (ready()) {
    return false;
  }
  listeners_.push_back(std::move(listener));
  return true;
}

void State::unsubscribe(const Listener& listener) noexcept {
  const std::scoped_lock lock(mutex_);
  std::erase_if(listeners_, [&](const auto& other) { return other.get() == &listener; });
}

void throw_misuse(const char* operation, const char* reason) {
  throw Error(ErrorCode::invalid_argument, operation, reason);
}

}  // namespace antiphon::detail
