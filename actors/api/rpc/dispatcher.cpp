#include "actors/api/rpc/dispatcher.hpp"

#include <antiphon/parts.hpp>
#include <antiphon/scope.hpp>
#include <antiphon/timer.hpp>

#include "actors/api/arguments.hpp"
#include "actors/protocol/method_text.hpp"
#include "actors/protocol/rpc.hpp"
#include "runtime/futures/unhandled.hpp"

namespace antiphon {
namespace {

/// How long after `serve` or `on` the program may be about to set another handler.
constexpr std::chrono::seconds setup_time{1};
/// The longest that a thread runs the loop for the next request. It stops earlier if the loop is
/// idle. This is not tuned.
constexpr std::chrono::milliseconds max_wait_for_request{1};

/// The dispatcher whose handler this thread is running, if any.
thread_local const Dispatcher* current_dispatcher = nullptr;

}  // namespace

/// Waits for the future that a handler has returned, and cancels it at a stop request.
class Dispatcher::PendingReply final : public detail::Listener {
 public:
  PendingReply(std::shared_ptr<Dispatcher> dispatcher, Call call,
               std::shared_ptr<detail::ValueState<rpc::Reply>> future)
      : dispatcher_(std::move(dispatcher)),
        call_(std::move(call)),
        future_(std::move(future)),
        on_stop_(call_->stop.get_token(), Cancel{future_}) {}

  void notify() noexcept override {
    Lock lock(dispatcher_->mutex_);
    dispatcher_->pending_futures_.erase(future_);
    lock.unlock();
    try {
      rpc::Reply value = future_->take();
      dispatcher_->reply(std::move(call_), std::move(value));
    } catch (...) {
      dispatcher_->fail(std::move(call_), std::current_exception());
    }
  }

 private:
  struct Cancel {
    void operator()() const { detail::State::cancel(std::shared_ptr(future)); }
    std::shared_ptr<detail::State> future;
  };

  std::shared_ptr<Dispatcher> dispatcher_;
  Call call_;
  std::shared_ptr<detail::ValueState<rpc::Reply>> future_;
  std::stop_callback<Cancel> on_stop_;
};

Dispatcher::Dispatcher(std::shared_ptr<detail::RuntimeState> runtime,
                       const rpc::ServerOptions& options)
    : runtime_(std::move(runtime)), executor_(options.executor), setup_end_(now() + setup_time) {
  if (options.on_disconnect) {
    on_disconnect_ = std::make_shared<std::function<void(const rpc::Peer&)>>(options.on_disconnect);
  }
}

// The queue.

void Dispatcher::push(Item item) {
  const std::scoped_lock lock(mutex_);
  queue_.push_back(std::move(item));
  has_items_.store(true, std::memory_order_release);
  if (!std::exchange(is_running_, true)) {
    start_run();
  }
}

void Dispatcher::start_run() {
  runtime_->loop().run_off_loop(ended_, [self = shared_from_this()] { self->run(); });
}

void Dispatcher::run() noexcept {
  // A run may last as long as the server, and must not hold up the other continuations.
  const CompletionPool::Blocked blocked(/*indefinitely=*/false);
  Lock lock(mutex_);
  while (std::optional<Item> item = next_item(lock)) {
    if (must_defer(*item)) {
      defer(std::get<Call>(std::move(*item)), lock);
      continue;
    }
    {
      const Executor executor = executor_;
      lock.unlock();
      executor ? submit(executor, std::move(*item)) : handle(std::move(*item));
    }
    lock.lock();
  }
}

std::optional<Dispatcher::Item> Dispatcher::next_item(Lock& lock) {
  // In the simulator, which has one thread, nothing could arrive during a wait.
  if (queue_.empty() && !is_closed_ && !runtime_->executor()) {
    has_items_.store(false, std::memory_order_relaxed);
    lock.unlock();
    runtime_->loop().drive(has_items_, TimePoint::clock::now() + max_wait_for_request, nullptr);
    lock.lock();
  }
  if (queue_.empty()) {
    is_running_ = false;
    return std::nullopt;
  }
  Item item = std::move(queue_.front());
  queue_.pop_front();
  return item;
}

void Dispatcher::submit(const Executor& executor, Item item) noexcept {
  // If the executor drops the task, the call is answered all the same.
  struct Task {
    Task(std::shared_ptr<Dispatcher> owner, Item& own) noexcept
        : dispatcher(std::move(owner)), item(std::move(own)) {}
    Task(const Task&) = delete;
    Task& operator=(const Task&) = delete;
    ~Task() { dispatcher->drop(item); }

    std::shared_ptr<Dispatcher> dispatcher;
    Item item;
  };
  try {
    executor.submit([task = std::make_shared<Task>(shared_from_this(), item)] {
      task->dispatcher->handle(std::move(task->item));
    });
  } catch (...) {
    drop(item);
  }
}

void Dispatcher::drop(Item& item) noexcept {
  if (Call* const call = std::get_if<Call>(&item); call != nullptr && *call) {
    refuse(std::move(*call), ErrorCode::broken_promise, "the server's executor dropped the task");
  }
}

// Handlers.

void Dispatcher::handle(Item item) noexcept {
  Call* const call = std::get_if<Call>(&item);
  Lock lock(mutex_);
  auto on_disconnect = call == nullptr ? on_disconnect_ : nullptr;
  const auto found = call != nullptr ? handlers_.find((*call)->counted.method) : handlers_.end();
  auto handler = found != handlers_.end() ? found->second : nullptr;
  if (call != nullptr && !handler) {
    const bool is_closed = is_closed_;
    lock.unlock();
    return is_closed
               ? refuse(*call, ErrorCode::peer_left, "the server has stopped")
               : refuse(*call, ErrorCode::unsupported, no_handler_for((*call)->counted.method));
  }
  ++running_handlers_;
  lock.unlock();

  const Dispatcher* const outer = std::exchange(current_dispatcher, this);
  try {
    if (handler) {
      run_handler(*call, *handler);
    } else if (on_disconnect) {
      (*on_disconnect)(*std::get<std::shared_ptr<const rpc::Peer>>(item));
    }
  } catch (...) {
    handler ? fail(*call, std::current_exception())
            : warn_of_unhandled(std::current_exception(), runtime_.get());
  }
  current_dispatcher = outer;
  handler.reset();  // `close` must be the one to destroy the program's functions.
  on_disconnect.reset();

  lock.lock();
  --running_handlers_;
  handler_returned_.notify_all();
}

void Dispatcher::run_handler(const Call& call, const detail::RequestHandler& handler) {
  rpc::Request request = std::exchange(call->request, std::nullopt).value();
  if (request.deadline() <= now()) {
    return refuse(call, ErrorCode::timeout, "its deadline passed at the server");
  }
  if (!call->claim()) {
    return report(call);
  }
  detail::HandlerResult result = handler(request);
  if (auto* const value = std::get_if<rpc::Reply>(&result)) {
    return reply(call, std::move(*value));
  }

  const auto future = detail::Access::state(std::get<Future<rpc::Reply>>(result));
  const auto pending = std::make_shared<PendingReply>(shared_from_this(), call, future);
  Lock lock(mutex_);
  pending_futures_.insert(future);
  lock.unlock();
  if (!future->subscribe(pending)) {
    pending->notify();
  }
}

void Dispatcher::reply(Call call, rpc::Reply reply) noexcept {
  try {
    if (reply.parts().size() > Parts::max_count) {
      refuse_argument("the handler's reply has {} parts; a reply has at most {}",
                      reply.parts().size(), Parts::max_count);
    }
    for (const ConstBuffer& part : reply.parts()) {
      add_buffer(call->answer, "reply", part);
      call->answer.bytes += part.size_bytes();
    }
    call->reply = std::move(reply);
    call->answer.parts = call->reply.parts();
  } catch (...) {
    return fail(std::move(call), std::current_exception());
  }
  report(std::move(call));
}

void Dispatcher::fail(Call call, const std::exception_ptr& thrown) noexcept {
  const Error error = Error::from(thrown);
  const std::string place = error.operation().empty() ? "" : error.operation() + ": ";
  call->handler_error.emplace(error.code(), "", place + error.reason(), error.ranks(),
                              CallOutcome::handler_failed);
  report(std::move(call));
}

void Dispatcher::refuse(Call call, ErrorCode code, std::string reason) {
  call->handler_error = call_failure(code, std::move(reason), CallOutcome::not_executed);
  report(std::move(call));
}

// Setting up and closing.

void Dispatcher::set_handler(rpc::Method method, detail::RequestHandler handler) {
  auto own = std::make_shared<const detail::RequestHandler>(std::move(handler));
  Lock lock(mutex_);
  std::swap(handlers_[method], own);
  if (setup_end_) {
    setup_end_ = now() + setup_time;
  }
  requeue_deferred(std::move(lock));
}

void Dispatcher::end_setup() {
  Lock lock(mutex_);
  setup_end_.reset();
  requeue_deferred(std::move(lock));
}

bool Dispatcher::must_defer(const Item& item) const {
  const Call* const call = std::get_if<Call>(&item);
  return setup_end_ && call != nullptr && !handlers_.contains((*call)->counted.method) &&
         now() < *setup_end_;
}

void Dispatcher::defer(Call call, Lock& lock) {
  deferred_.push_back(std::move(call));
  if (deferred_.size() > 1) {
    return;
  }
  const TimePoint end = setup_end_.value_or(TimePoint::min());
  lock.unlock();
  static_cast<void>(
      Timer(runtime_).sleep_until(end).via(runtime_->executor()).then([self = shared_from_this()] {
        self->requeue_deferred(Lock(self->mutex_));
      }));
  lock.lock();
}

void Dispatcher::requeue_deferred(Lock lock) {
  if (deferred_.empty()) {
    return;
  }
  queue_.insert(queue_.begin(), deferred_.begin(), deferred_.end());
  deferred_.clear();
  has_items_.store(true, std::memory_order_release);
  if (!std::exchange(is_running_, true)) {
    lock.unlock();
    if (!runtime_->loop().post([self = shared_from_this()] { self->start_run(); })) {
      run();  // The runtime has shut down, so this only drops the calls.
    }
  }
}

void Dispatcher::close() noexcept {
  Lock lock(mutex_);
  is_closed_ = true;
  setup_end_.reset();
  const auto handlers = std::exchange(handlers_, {});
  const auto on_disconnect = std::exchange(on_disconnect_, nullptr);
  const Executor executor = std::exchange(executor_, {});
  {
    const CompletionPool::Blocked blocked(/*indefinitely=*/false);
    const int own = current_dispatcher == this ? 1 : 0;
    handler_returned_.wait(lock, [&] { return running_handlers_ <= own; });
  }
  const auto futures = std::exchange(pending_futures_, {});
  const auto deferred = std::exchange(deferred_, {});
  lock.unlock();
  {
    Scope scope;  // Its destructor cancels the futures, and waits for them.
    for (const auto& future : futures) {
      static_cast<void>(scope.track(detail::Access::make(future)));
    }
  }
  for (const Call& call : deferred) {
    refuse(call, ErrorCode::peer_left, "the server has stopped");
  }
}

}  // namespace antiphon
