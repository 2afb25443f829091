#pragma once

#include <antiphon/detail/asio_executor.hpp>
#include <antiphon/detail/context_registry.hpp>
#include <antiphon/future.hpp>

#include <atomic>
#include <concepts>
#include <exception>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

namespace antiphon::detail::ANTIPHON_ASIO_FLAVOUR {

/// The handler's argument for a value of type `T`. A failed operation must construct one too.
template <class T>
using HandlerValue = std::conditional_t<std::default_initializable<T>, T, std::optional<T>>;

template <class T>
struct Signature {
  using type = void(std::exception_ptr, HandlerValue<T>);
};
template <>
struct Signature<void> {
  using type = void(std::exception_ptr);
};

/// Cancels a future and waits for it, unless `release` is called first. Asio may drop an operation
/// without starting it, such as the loser of a race, and the buffers must not stay in use then.
template <class T>
class FutureGuard {
 public:
  /// `is_kept` says that the caller keeps the future, and can read it after a cancellation.
  FutureGuard(const Future<T>& future, bool is_kept)
      : state_(Access::state(future)), is_kept_(is_kept) {}
  FutureGuard(FutureGuard&&) noexcept = default;
  FutureGuard(const FutureGuard&) = delete;
  FutureGuard& operator=(const FutureGuard&) = delete;
  ~FutureGuard() {
    if (state_) {
      State::cancel_and_wait(state_);
      if (state_->ready() && !is_kept_) {
        state_->requeue_message(nullptr);
      }
    }
  }

  [[nodiscard]] bool is_kept() const noexcept { return is_kept_; }
  [[nodiscard]] const std::shared_ptr<ValueState<T>>& state() const noexcept { return state_; }
  [[nodiscard]] std::shared_ptr<ValueState<T>> release() noexcept { return std::move(state_); }

 private:
  std::shared_ptr<ValueState<T>> state_;
  bool is_kept_;
};

/// The operation of `async_get`. It posts the handler to its executor when the future is ready.
template <class T, class Handler, class Executor>
class GetOperation final : public ContextEntry,
                           public Listener,
                           public std::enable_shared_from_this<GetOperation<T, Handler, Executor>> {
 public:
  GetOperation(const Executor& executor, Handler handler, FutureGuard<T> future)
      : pending_(Pending{net::executor_work_guard<Executor>(executor), std::move(handler),
                         std::move(future)}) {}

  void start(const Executor& executor) {
    const auto self = this->shared_from_this();
    const auto state = pending_->future.state();
    connect_cancellation_slot(state);
    RegistryService::registry_of(executor).add(self);
    if (!state->subscribe(self)) {
      notify();
    }
  }

 private:
  /// `future` is destroyed first, since the handler may own the operation's buffers.
  struct Pending {
    net::executor_work_guard<Executor> work;
    Handler handler;
    FutureGuard<T> future;
  };

  void notify() noexcept override {
    const auto task = [self = this->shared_from_this()] { self->call_handler(); };
    if constexpr (AsioExecutor<Executor>) {
      try_to_post([&] { net::post(pending_->work.get_executor(), task); });
    } else {
      // The executor of an `any_completion_handler` may run a task inline, so switch threads first.
      try_to_post([&] {
        net::post(net::system_executor(), [this, task] {
          try_to_post([&] { net::dispatch(pending_->work.get_executor(), task); });
        });
      });
    }
  }

  /// If `post` throws, the handler is destroyed without being called.
  template <class Post>
  void try_to_post(const Post& post) noexcept {
    try {
      if_registered(post);
    } catch (...) {
      release();
    }
  }

  void destroy_objects() noexcept override { pending_.reset(); }

  void call_handler() {
    if (!unregister()) {
      return;
    }
    Pending pending = std::move(*pending_);
    pending_.reset();
    const auto state = pending.future.release();
#ifdef ANTIPHON_ASIO_HAS_CANCELLATION
    net::get_associated_cancellation_slot(pending.handler).clear();
#endif
    // The code that cancelled may discard the handler's arguments, so the value stays elsewhere.
    std::exception_ptr failure;
    if (cancelled_.load() && pending.future.is_kept()) {
      failure = make_failure(ErrorCode::cancelled, "async_get",
                             "was cancelled; its future has the result");
    } else if (cancelled_.load() && state->requeue_message(nullptr)) {
      failure = make_failure(ErrorCode::cancelled, "async_get",
                             "was cancelled, and its message can be received again");
    } else {
      failure = state->exception();
    }
    if constexpr (std::is_void_v<T>) {
      std::move(pending.handler)(std::move(failure));
    } else {
      HandlerValue<T> value = take_value(*state, failure);
      std::move(pending.handler)(std::move(failure), std::move(value));
    }
  }

  static auto take_value(ValueState<T>& state, std::exception_ptr& failure) {
    try {
      return failure ? HandlerValue<T>() : HandlerValue<T>(state.take());
    } catch (...) {
      failure = std::current_exception();
      return HandlerValue<T>();
    }
  }

  void connect_cancellation_slot([[maybe_unused]] std::weak_ptr<State> awaited) {
#ifdef ANTIPHON_ASIO_HAS_CANCELLATION
    if (auto slot = net::get_associated_cancellation_slot(pending_->handler); slot.is_connected()) {
      slot.assign([self = this->weak_from_this(),
                   awaited = std::move(awaited)](net::cancellation_type type) {
        const auto operation = self.lock();
        const auto state = awaited.lock();
        // Partial and total cancellation forbid side effects, which only a receive can undo.
        const auto supported = state && state->is_receive() ? net::cancellation_type::all
                                                            : net::cancellation_type::terminal;
        if (operation && state && (type & supported) != net::cancellation_type::none) {
          operation->cancelled_.store(true);
          State::cancel_and_requeue(state);
        }
      });
    }
#endif
  }

  std::optional<Pending> pending_;
  std::atomic<bool> cancelled_ = false;
};

template <class Executor>
struct Initiation {
  using executor_type = Executor;
  [[nodiscard]] Executor get_executor() const noexcept { return fallback; }

  template <class Handler, class T>
  void operator()(Handler&& handler, FutureGuard<T> future) const {
    const auto executor = net::get_associated_executor(handler, fallback);
    std::make_shared<GetOperation<T, std::decay_t<Handler>, std::decay_t<decltype(executor)>>>(
        executor, std::forward<Handler>(handler), std::move(future))
        ->start(executor);
  }

  Executor fallback;
};

template <class Executor, class T, class Token>
auto initiate(const Executor& executor, FutureGuard<T> future, Token&& token) {
  return net::async_initiate<Token, typename Signature<T>::type>(Initiation<Executor>{executor},
                                                                 token, std::move(future));
}

}  // namespace antiphon::detail::ANTIPHON_ASIO_FLAVOUR
