#include <antiphon/detail/continuation.hpp>
#include <antiphon/detail/state.hpp>
#include <antiphon/promise.hpp>

#include "runtime/futures/host.hpp"
#include "runtime/futures/running.hpp"
#include "runtime/futures/unhandled.hpp"
#include "runtime/futures/waiter.hpp"
#include "runtime/system/insist.hpp"

namespace antiphon::detail {
namespace {

/// A waiter's subscription, which ends with the wait however that ends.
class Subscription {
 public:
  Subscription(State& state, const std::shared_ptr<Waiter>& waiter)
      : state_(state), waiter_(*waiter), active_(insist([&] { return state.subscribe(waiter); })) {}
  Subscription(const Subscription&) = delete;
  Subscription& operator=(const Subscription&) = delete;
  ~Subscription() { state_.unsubscribe(waiter_); }

  explicit operator bool() const noexcept { return active_; }

 private:
  State& state_;
  Waiter& waiter_;
  bool active_;
};

}  // namespace

State::~State() {
  if (exception_ && !observed_.load(std::memory_order_relaxed)) {
    warn_of_unhandled(exception_, host_.get());
  }
}

bool State::poll() {
  if (!ready() && host_) {
    host_->poll();
  }
  return ready();
}

void State::wait() { block(/*lends_thread=*/true); }

bool State::wait_until(TimePoint deadline) {
  deadline == TimePoint::max() ? block(/*lends_thread=*/false) : sleep_until(deadline);
  return ready();
}

void State::block(bool lends_thread) {
  if (ready()) {
    return;
  }
  try {
    if (host_ && producer() == nullptr) {
      sleep_until(TimePoint::max());  // A bare operation has no chain to serve.
      return;
    }
    const Continuation::Blocking blocking(*this);
    const auto waiter = insist([&] {
      return std::make_shared<Waiter>(host_, lends_thread && !Continuation::Blocking::too_deep(),
                                      blocking.blocks_executor());
    });
    if (const Subscription subscription{*this, waiter}) {
      Continuation::enlist(*this, waiter);
      waiter->serve(*this);
    }
  } catch (const Error&) {
    // The caller is about to unwind, and may free buffers on the way.
    for (const auto& operation : Continuation::cancel_operations(*this)) {
      while (!operation->ready()) {
        operation->sleep_until(TimePoint::clock::now() + std::chrono::seconds(1));
      }
    }
    throw;
  }
}

void State::sleep_until(TimePoint deadline) {
  if (!ready() && host_) {
    host_->drive(ready_, deadline);
  }
  if (!ready()) {
    const auto waiter = insist([&] {
      return std::make_shared<Waiter>(host_, /*lends_thread=*/false, /*blocks_executor=*/false);
    });
    if (const Subscription subscription{*this, waiter}) {
      waiter->sleep_until(deadline);
    }
  }
}

void State::cancel() { Continuation::cancel_chain(*this, Continuation::Cancellation::cancel); }

void State::cancel_and_requeue() {
  Continuation::cancel_chain(*this, Continuation::Cancellation::cancel_and_requeue);
}

void State::cancel_and_wait() noexcept {
  // As on an executor, a wait that might need this thread ends once the operations are over.
  const bool before = std::exchange(Running::on_executor, true);
  try {
    cancel_and_requeue();
    block(/*lends_thread=*/false);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
  Running::on_executor = before;
}

void State::settle(std::exception_ptr exception) noexcept {
  if (publish(std::move(exception))) {
    notify_listeners();
  }
}

bool State::publish(std::exception_ptr exception) noexcept {
  exception_ = std::move(exception);
  const std::scoped_lock lock(mutex_);
  ready_.store(true, std::memory_order_release);
  return !listeners_.empty();
}

void State::notify_listeners() noexcept {
  std::unique_lock lock(mutex_);
  Listeners listeners = std::exchange(listeners_, {});
  lock.unlock();
  notify_all(std::move(listeners));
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

std::exception_ptr promise_failure(ErrorCode code, const char* reason) noexcept {
  return insist([&] { return std::make_exception_ptr(Error(code, "Promise", reason)); });
}

void throw_misuse(const char* operation, const char* reason) {
  throw Error(ErrorCode::invalid_argument, operation, reason);
}

}  // namespace antiphon::detail
