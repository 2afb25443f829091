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
constexpr std::size_t max_batch = 1024;

/// Suspends the coroutine, which under load might otherwise never do so. That lets other tasks run,
/// moves it to its executor or to a waiting thread, and throws if it has been cancelled.
class YieldPoint : public std::suspend_always {
 public:
  YieldPoint(const StreamState& stream, Executor executor)
      : now_(stream.runtime()->success()), executor_(std::move(executor)) {}

  void await_suspend(std::coroutine_handle<detail::CoroutinePromise<void>> coroutine) noexcept {
    continuation_ = &coroutine.promise().continuation();
    continuation_->suspend(coroutine, now_, executor_);
  }
  void await_resume() const {
    continuation_->check_resumption();
    if (continuation_->is_cancelled()) {
      throw Error(ErrorCode::cancelled, StreamState::name, "its for_each was cancelled");
    }
  }

 private:
  std::shared_ptr<detail::State> now_;
  Executor executor_;
  detail::CoroutineContinuation* continuation_ = nullptr;
};

/// One call of `for_each`.
class ForEachLoop {
 public:
  ForEachLoop(std::shared_ptr<StreamState> stream, detail::ErasedHandler handler, bool returns_void,
              std::size_t max_in_flight)
      : stream_(std::move(stream)),
        handler_(std::move(handler)),
        returns_void_(returns_void),
        is_serial_(max_in_flight == 1),
        permits_(std::make_shared<Semaphore>(returns_void ? max_batch : max_in_flight)),
        batch_(std::min(permits_->free(), max_batch)) {}

  static Future<void> run(std::unique_ptr<ForEachLoop> self, Executor executor) {
    YieldPoint yield_point(*self->stream_, std::move(executor));
    try {
      while (true) {
        co_await yield_point;
        const std::size_t permits = self->permits_->free();
        if (self->scope_.cancelled()) {
          break;
        }
        // A variable, since GCC 12 evaluates both branches of `?:` inside a co_await.
        const Future<void> progress =
            permits == 0 ? self->wait_for_permit() : self->receive_batch(permits);
        co_await progress;
        self->handle_batch();
      }
    } catch (...) {
      self->record_end(std::current_exception());
    }
    self->requeue_unhandled();
    co_await self->scope_.join();
    if (self->failure_) {
      std::rethrow_exception(self->failure_);
    }
  }

 private:
  Future<void> wait_for_permit() {
    // By waiting for the handler's own future, a thread that waits can run its continuations too.
    return is_serial_ ? detail::after({latest_}, detail::Continuation::Trigger::all, {}, [] {})
                      : permits_->wait_for_permit(stream_->runtime());
  }

  Future<void> receive_batch(std::size_t permits) {
    latest_.reset();
    batch_.restart(permits);
    handled_ = 0;
    return scope_.track(stream_->fill(batch_));
  }

  void handle_batch() {
    const auto items = batch_.items();
    while (handled_ < items.size() && (returns_void_ || !scope_.cancelled())) {
      if (stream_->stop_token().stop_requested()) {
        throw failure(ErrorCode::cancelled, "was stopped");
      }
      try {
        handle(items[handled_++].message);
      } catch (...) {
        Promise<void> thrown;
        thrown.set_exception(std::current_exception());
        scope_.spawn(thrown.get_future());
        return;
      }
    }
  }

  void handle(Message& message) {
    if (returns_void_) {
      handler_(message, scope_);
      return;
    }
    // The permit comes first: once the handler has begun, the message must stay alive.
    const auto permit = std::make_shared<Semaphore::Permit>(permits_);
    permit->message() = std::move(message);
    latest_ = handler_(permit->message(), scope_);
    if (!latest_->subscribe(permit)) {
      if (latest_->exception()) {
        scope_.cancel();  // The scope may not have been notified of the failure yet.
      }
      permit->notify();
    }
  }

  void record_end(const std::exception_ptr& cause) {
    if (!is_end_of_stream(Error::from(cause), stream_->stop_token())) {
      failure_ = cause;
    }
  }

  void requeue_unhandled() {
    for (const MessageBatch::Item& item : batch_.items().subspan(handled_)) {
      if (!stream_->requeue(item) && !failure_) {
        failure_ = std::make_exception_ptr(Error(
            ErrorCode::resource_exhausted, StreamState::name,
            "an unhandled message was lost, because the runtime ran out of memory or shut down"));
      }
    }
  }

  std::shared_ptr<StreamState> stream_;
  detail::ErasedHandler handler_;
  bool returns_void_;
  bool is_serial_;
  std::shared_ptr<Semaphore> permits_;
  MessageBatch batch_;
  std::size_t handled_ = 0;
  std::shared_ptr<detail::State> latest_;  ///< The handler's latest future.
  std::exception_ptr failure_;             ///< The stream's own. A handler's goes to the scope.
  Scope scope_;
};

}  // namespace

Future<void> MessageStream::serve(detail::ErasedHandler handler, bool returns_void,
                                  const ForEachOptions& options) const {
  if (options.max_in_flight == 0) {
    return make_failed_future(Error(ErrorCode::invalid_argument, "for_each",
                                    "`max_in_flight` is 0; expected at least 1"));
  }
  return ForEachLoop::run(std::make_unique<ForEachLoop>(state_, std::move(handler), returns_void,
                                                        options.max_in_flight),
                          options.executor);
}

}  // namespace antiphon
