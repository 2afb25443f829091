#pragma once

// `async_get(future) || timer`. Asio's own operator discards the result of the operand that
// finishes second, which may hold a message. These overloads return that result instead.

#include <antiphon/detail/asio_operation.hpp>

#include <concepts>
#include <cstddef>
#include <exception>
#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>

namespace antiphon::detail::ANTIPHON_ASIO_FLAVOUR {

#if defined(ANTIPHON_ASIO_HAS_CO_AWAIT) && defined(ANTIPHON_ASIO_HAS_CANCELLATION)

/// The type of `co_await async_get(future)` for a `Future<T>`.
template <class T>
using Awaited = std::conditional_t<std::is_void_v<T>, void, HandlerValue<Stored<T>>>;

/// Asio's awaitable for a future, together with that future's state.
template <class T>
struct [[nodiscard]] FutureAwaitable : net::awaitable<Awaited<T>> {
  FutureAwaitable(net::awaitable<Awaited<T>> operation, std::shared_ptr<ValueState<T>> awaited)
      : net::awaitable<Awaited<T>>(std::move(operation)), state(std::move(awaited)) {}

  std::shared_ptr<ValueState<T>> state;
};

template <class T>
concept IsErrorCode = requires(const T& code) { code.category(); };

/// Whether a `T` is the result of a wait that reads no data, such as a timer's with any token.
template <class T>
inline constexpr bool has_no_data = std::is_void_v<T> || IsErrorCode<T>;
template <IsErrorCode Code>
inline constexpr bool has_no_data<std::tuple<Code>> = true;

template <class A>
concept TimerAwaitable =
    std::same_as<A, net::awaitable<typename A::value_type>> && has_no_data<typename A::value_type>;

/// Awaits `operation`, and stores its value or its exception. This coroutine never fails, so a
/// failure of `operation` ends a race just as a success does.
template <class T>
net::awaitable<void> store_result(net::awaitable<T> operation, std::optional<Stored<T>>* value,
                                  std::exception_ptr* failure) {
  try {
    if constexpr (std::is_void_v<T>) {
      co_await std::move(operation);
      value->emplace();
    } else {
      value->emplace(co_await std::move(operation));
    }
  } catch (...) {
    *failure = std::current_exception();
  }
}

/// Runs the race. `Index` is the index of the future's value in `Variant`.
template <std::size_t Index, class Variant, class T, class Timer>
net::awaitable<Variant> race_against(FutureAwaitable<T> operation, Timer timer) {
  const auto state = std::move(operation.state);
  std::optional<Stored<Awaited<T>>> value;
  std::exception_ptr failure;
  auto race = net::experimental::awaitable_operators::operator||(
      store_result<Awaited<T>>(std::move(operation), &value, &failure), std::move(timer));
  const auto winner = co_await std::move(race);
  if (winner.index() == 0 && failure) {
    std::rethrow_exception(failure);
  }
  // Asio may not have started the operation at all. A plain receive has then requeued its
  // message, and any other result is still in the state.
  if (!value && state->ready()) {
    if (!state->failed() && !state->is_receive()) {
      value.emplace(state->take());
    } else if (state->failed() && Error::from(state->exception()).code() != ErrorCode::cancelled) {
      std::rethrow_exception(state->exception());
    }
  }
  if (value) {
    co_return Variant(std::in_place_index<Index>, std::move(*value));
  }
  co_return Variant(std::in_place_index<1 - Index>, std::get<1>(winner));
}

template <class T, TimerAwaitable Timer>
auto operator||(FutureAwaitable<T> operation, Timer timer) {
  return race_against<0, std::variant<Stored<Awaited<T>>, Stored<typename Timer::value_type>>>(
      std::move(operation), std::move(timer));
}

template <class T, TimerAwaitable Timer>
auto operator||(Timer timer, FutureAwaitable<T> operation) {
  return race_against<1, std::variant<Stored<typename Timer::value_type>, Stored<Awaited<T>>>>(
      std::move(operation), std::move(timer));
}

#endif

/// Like `initiate`, for a future that the caller has moved in.
template <class Executor, class T, class Token>
auto initiate_owned(const Executor& executor, const Future<T>& future, Token&& token) {
  const auto start = [&] {
    return initiate(executor, FutureGuard<T>(future, /*is_kept=*/false),
                    std::forward<Token>(token));
  };
#if defined(ANTIPHON_ASIO_HAS_CO_AWAIT) && defined(ANTIPHON_ASIO_HAS_CANCELLATION)
  if constexpr (std::same_as<decltype(start()), net::awaitable<Awaited<T>>>) {
    return FutureAwaitable<T>(start(), Access::state(future));
  } else {
    return start();
  }
#else
  return start();
#endif
}

}  // namespace antiphon::detail::ANTIPHON_ASIO_FLAVOUR
