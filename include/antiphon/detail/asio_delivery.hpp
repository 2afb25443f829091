#pragma once

#include <antiphon/detail/appointment.hpp>
#include <antiphon/detail/asio_venue.hpp>
#include <antiphon/future.hpp>

#include <atomic>
#include <concepts>
#include <exception>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

namespace antiphon::detail::ANTIPHON_ASIO_FLAVOUR {

/// What a handler gets for a `T`. After a failure there must still be one.
template <class T>
using Passed = std::conditional_t<std::default_initializable<T>, T, std::optional<T>>;

template <class T>
struct Signature {
  using type = void(std::exception_ptr, Passed<T>);
};
template <>
struct Signature<void> {
  using type = void(std::exception_ptr);
};

/// A future that is on its way to a handler. Asio drops an operation that it has yet to start, such
/// as the loser of a race, so dropping this cancels the future and waits for it.
template <class T>
class Claim {
 public:
  /// `is_kept` says that the caller keeps the future, and can read it after a cancellation.
  Claim(const Future<T>& future, bool is_kept) : state_(Access::state(future)), is_kept_(is_kept) {}
  Claim(Claim&&) noexcept = default;
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() {
    if (state_) {
      state_->cancel_and_wait();
      if (state_->ready() && !is_kept_) {
        state_->give_back(nullptr);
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

/// Takes the outcome of a future to a handler, on its executor.
template <class T, class Handler, class Executor>
class Delivery final : public Appointment, public Listener {
 public:
  Delivery(const Executor& executor, Handler handler, Claim<T> claim)
      : load_(Load{net::executor_work_guard<Executor>(executor), std::move(handler),
                   std::move(claim)}) {}

  static void start(const Executor& executor, Handler handler, Claim<T> claim) {
    const auto state = claim.state();
    const auto self = std::make_shared<Delivery>(executor, std::move(handler), std::move(claim));
    self->listen_for_cancellation(self, state);
    DiaryService::diary_of(executor).add(self);
    try {
      if (!state->subscribe(self)) {
        self->notify();
      }
    } catch (...) {
      self->call_off();
      throw;
    }
  }

 private:
  /// The claim goes first, since the handler may own the operation's buffers.
  struct Load {
    net::executor_work_guard<Executor> work;
    Handler handler;
    Claim<T> claim;
  };

  void notify() noexcept override {
    const auto task = [this, self = shared_from_this()] { complete(); };
    if constexpr (AsioExecutor<Executor>) {
      hand_over([&] { net::post(load_->work.get_executor(), task); });
    } else {
      // That of an `any_completion_handler` may run a task on the spot, so ask it from elsewhere.
      hand_over([&] {
        net::post(net::system_executor(), [this, task] {
          hand_over([&] { net::dispatch(load_->work.get_executor(), task); });
        });
      });
    }
  }

  void forsake() noexcept override { load_.reset(); }

  void complete() {
    if (!close()) {
      return;
    }
    Load load = std::move(*load_);
    load_.reset();
    const auto state = load.claim.release();
#ifdef ANTIPHON_ASIO_HAS_CANCELLATION
    net::get_associated_cancellation_slot(load.handler).clear();
#endif
    // Whoever has cancelled may discard what the handler gets.
    std::exception_ptr failure;
    if (cancelled_.load() && load.claim.is_kept()) {
      failure = cancellation("was cancelled, and has left the outcome in its future");
    } else if (cancelled_.load() && state->give_back(nullptr)) {
      failure = cancellation("was cancelled, and has given its message back");
    } else {
      failure = state->exception();
    }
    if constexpr (std::is_void_v<T>) {
      std::move(load.handler)(std::move(failure));
    } else {
      Passed<T> value = take(*state, failure);
      std::move(load.handler)(std::move(failure), std::move(value));
    }
  }

  static std::exception_ptr cancellation(const char* reason) {
    return std::make_exception_ptr(Error(ErrorCode::cancelled, "async_get", reason));
  }

  static auto take(ValueState<T>& state, std::exception_ptr& failure) {
    try {
      return failure ? Passed<T>() : Passed<T>(state.take());
    } catch (...) {
      failure = std::current_exception();
      return Passed<T>();
    }
  }

  void listen_for_cancellation([[maybe_unused]] std::weak_ptr<Delivery> self,
                               [[maybe_unused]] std::weak_ptr<State> awaited) {
#ifdef ANTIPHON_ASIO_HAS_CANCELLATION
    if (auto slot = net::get_associated_cancellation_slot(load_->handler); slot.is_connected()) {
      slot.assign(
          [self = std::move(self), awaited = std::move(awaited)](net::cancellation_type type) {
            const auto delivery = self.lock();
            const auto state = awaited.lock();
            // Only a receive can be cancelled without a trace, as the other types demand.
            const auto honoured = state && state->is_receive() ? net::cancellation_type::all
                                                               : net::cancellation_type::terminal;
            if (delivery && state && (type & honoured) != net::cancellation_type::none) {
              delivery->cancelled_.store(true);
              state->cancel_and_requeue();
            }
          });
    }
#endif
  }

  std::optional<Load> load_;
  std::atomic<bool> cancelled_ = false;
};

template <class Executor>
struct Initiation {
  using executor_type = Executor;
  [[nodiscard]] Executor get_executor() const noexcept { return fallback; }

  template <class Handler, class T>
  void operator()(Handler&& handler, Claim<T> claim) const {
    const auto executor = net::get_associated_executor(handler, fallback);
    Delivery<T, std::decay_t<Handler>, std::decay_t<decltype(executor)>>::start(
        executor, std::forward<Handler>(handler), std::move(claim));
  }

  Executor fallback;
};

template <class Executor, class T, class Token>
auto initiate(const Executor& executor, Claim<T> claim, Token&& token) {
  return net::async_initiate<Token, typename Signature<T>::type>(Initiation<Executor>{executor},
                                                                 token, std::move(claim));
}

}  // namespace antiphon::detail::ANTIPHON_ASIO_FLAVOUR
