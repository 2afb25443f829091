#include <antiphon/coroutine.hpp>
#include <antiphon/promise.hpp>
#include <antiphon/scope.hpp>

#include "actors/api/semaphore.hpp"
#include "actors/api/stream_state.hpp"

#include <algorithm>
#include <utility>

namespace antiphon {

namespace {

using detail::StreamState;

/// Enough to empty the links of a few senders, and still a fraction of a millisecond on the loop
/// (`antiphon-bench --scenarios server_rate`).
constexpr std::size_t max_harvest = 1024;

/// Awaiting it lets others run, moves to the executor or to a thread that has come to wait, and
/// throws if the coroutine has been cancelled. Under load, nothing else might ever suspend.
class Breather : public std::suspend_always {
 public:
  Breather(const StreamState& inflow, Executor executor)
      : now_(inflow.engine()->success()), executor_(std::move(executor)) {}

  void await_suspend(std::coroutine_handle<detail::CoroutinePromise<void>> coroutine) noexcept {
    link_ = &coroutine.promise().link();
    link_->suspend(coroutine, now_, executor_);
  }
  void await_resume() const {
    link_->check_resumption();
    if (link_->is_cancelled()) {
      throw Error(ErrorCode::cancelled, StreamState::name, "its for_each was cancelled");
    }
  }

 private:
  std::shared_ptr<detail::State> now_;
  Executor executor_;
  detail::Resumption* link_ = nullptr;
};

/// One call of `for_each`.
class Server {
 public:
  Server(std::shared_ptr<StreamState> inflow, detail::ErasedHandler handler, bool is_plain,
         std::size_t max_in_flight)
      : state_(std::move(inflow)),
        handler_(std::move(handler)),
        is_plain_(is_plain),
        is_serial_(max_in_flight == 1),
        places_(std::make_shared<Places>(is_plain ? max_harvest : max_in_flight)),
        harvest_(std::min(places_->free(), max_harvest)) {}

  static Future<void> run(std::unique_ptr<Server> self, Executor executor) {
    Breather breather(*self->state_, std::move(executor));
    try {
      while (true) {
        co_await breather;
        const std::size_t places = self->places_->free();
        if (self->scope_.cancelled()) {
          break;
        }
        // Named, since GCC 12 would evaluate both branches inside a co_await.
        const Future<void> progress = places == 0 ? self->any_place() : self->reap(places);
        co_await progress;
        self->hand_out();
      }
    } catch (...) {
      self->note_ending(std::current_exception());
    }
    self->give_back_the_rest();
    co_await self->scope_.join();
    if (self->failure_) {
      std::rethrow_exception(self->failure_);
    }
  }

 private:
  Future<void> any_place() {
    // By waiting for the handler's own future, a thread that waits can run its continuations too.
    return is_serial_ ? detail::after({latest_}, detail::Continuation::Trigger::all, {}, [] {})
                      : places_->vacancy(state_->engine());
  }

  Future<void> reap(std::size_t places) {
    latest_.reset();
    harvest_.restart(places);
    handed_out_ = 0;
    return scope_.track(state_->reap(harvest_));
  }

  void hand_out() {
    const auto items = harvest_.items();
    while (handed_out_ < items.size() && (is_plain_ || !scope_.cancelled())) {
      if (state_->stop_token().stop_requested()) {
        throw failure(ErrorCode::cancelled, "was stopped");
      }
      try {
        handle(items[handed_out_++].message);
      } catch (...) {
        Promise<void> thrown;
        thrown.set_exception(std::current_exception());
        scope_.spawn(thrown.get_future());
        return;
      }
    }
  }

  void handle(Message& message) {
    if (is_plain_) {
      handler_(message, scope_);
      return;
    }
    // The place comes first: once the handler has begun, the message must not go.
    const auto occupant = insist([&] { return std::make_shared<Places::Occupant>(places_); });
    occupant->message() = std::move(message);
    latest_ = handler_(occupant->message(), scope_);
    if (!insist([&] { return latest_->subscribe(occupant); })) {
      if (latest_->exception()) {
        scope_.cancel();  // It may not have heard yet.
      }
      occupant->notify();
    }
  }

  void note_ending(const std::exception_ptr& cause) {
    if (!is_end_of_stream(Error::from(cause), state_->stop_token())) {
      failure_ = cause;
    }
  }

  void give_back_the_rest() {
    for (const Harvest::Item& item : harvest_.items().subspan(handed_out_)) {
      if (!state_->give_back(item) && !failure_) {
        failure_ = std::make_exception_ptr(
            Error(ErrorCode::resource_exhausted, StreamState::name,
                  "a message that was not handled has been lost: out of memory, or shut down"));
      }
    }
  }

  std::shared_ptr<StreamState> state_;
  detail::ErasedHandler handler_;
  bool is_plain_;
  bool is_serial_;
  std::shared_ptr<Places> places_;
  Harvest harvest_;
  std::size_t handed_out_ = 0;
  std::shared_ptr<detail::State> latest_;  ///< The handler's latest future.
  std::exception_ptr failure_;             ///< The stream's own. A handler's goes to the scope.
  Scope scope_;
};

}  // namespace

Future<void> MessageStream::serve(detail::ErasedHandler handler, bool is_plain,
                                  const ForEachOptions& options) const {
  if (options.max_in_flight == 0) {
    return make_failed_future(Error(ErrorCode::invalid_argument, "for_each",
                                    "`max_in_flight` is 0; expected at least 1"));
  }
  return Server::run(
      std::make_unique<Server>(state_, std::move(handler), is_plain, options.max_in_flight),
      options.executor);
}

}  // namespace antiphon
