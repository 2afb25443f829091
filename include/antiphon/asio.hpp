#pragma once

/// @file
/// Futures as Asio operations, and Asio's executors for `Future::via`.
///
/// This uses standalone Asio, unless ANTIPHON_BOOST_ASIO is defined as 1, Boost.Asio alone has been
/// included before, or standalone Asio is not installed. The version need not be the one that the
/// library was built with. Boost 1.74 has neither cancellation slots nor `||`, and has coroutines
/// only with GCC. With Clang, Asio 1.22 needs `-DASIO_HAS_CO_AWAIT -DASIO_HAS_STD_COROUTINE`.
///
/// A continuation after `via` counts as outstanding work of its context. While the context is
/// stopped, the chain stays pending, so a `Scope` that tracks it blocks. If the context is
/// destroyed, the chain fails with `ErrorCode::broken_promise` on a completion thread, so it should
/// own nothing that belongs to the context.

#include <antiphon/antiphon.hpp>
#include <antiphon/detail/asio_race.hpp>

#include <utility>

namespace antiphon::inline ANTIPHON_ASIO_FLAVOUR {

/// Makes `future` an Asio asynchronous operation, for any completion token.
///
/// The signature is `void(std::exception_ptr, T)`. It has no `T` for `void`, and a
/// `std::optional<T>` if `T` has no default constructor. The handler runs on its associated
/// executor, or else on `executor`, and never inside this call. Until then it counts as
/// outstanding work of that executor.
///
/// Terminal cancellation cancels the future. A receive supports every cancellation type, and then
/// consumes no message even if it had just completed. The same holds for a receive whose
/// continuation has not started. If Asio drops the operation without starting it, or its execution
/// context is destroyed, the future is cancelled and its operations are waited for.
///
/// `async_get(future) || timer` gives the timer's result only if the future was cancelled in time.
/// Otherwise it gives the future's value or throws its failure.
///
/// In any other race, Asio discards the result of an operand that finishes second: with two
/// futures, with three operands, or with a coroutine around `async_get`. A plain receive still
/// loses nothing. Pass a future from `then` without `std::move`, and read `future.result()` if
/// another operand wins.
///
/// With several threads on the context, cancellation needs a strand. The context of an
/// `any_completion_handler` must outlive the operation.
template <detail::ANTIPHON_ASIO_FLAVOUR::AsioExecutor Executor, class T, class Token>
auto async_get(const Executor& executor, Future<T>&& future, Token&& token) {
  const Future<T> owned = std::move(future);
  return detail::ANTIPHON_ASIO_FLAVOUR::initiate_owned(executor, owned, std::forward<Token>(token));
}

/// The same for a future that the caller keeps. After a cancellation the handler always gets
/// `ErrorCode::cancelled`, and `future.result()` gives the value if the cancellation came late.
template <detail::ANTIPHON_ASIO_FLAVOUR::AsioExecutor Executor, class T, class Token>
auto async_get(const Executor& executor, Future<T>& future, Token&& token) {
  namespace flavour = detail::ANTIPHON_ASIO_FLAVOUR;
  return flavour::initiate(executor, flavour::FutureGuard<T>(future, /*is_kept=*/true),
                           std::forward<Token>(token));
}

/// The same without an executor. A handler that has none runs on Asio's `system_executor`.
template <detail::AnyFuture Awaited, class Token>
auto async_get(Awaited&& future, Token&& token) {
  return async_get(ANTIPHON_ASIO_NAMESPACE::system_executor(), std::forward<Awaited>(future),
                   std::forward<Token>(token));
}

#ifdef ANTIPHON_ASIO_HAS_CO_AWAIT
/// The same with the completion token `use_awaitable`.
template <detail::AnyFuture Awaited>
[[nodiscard]] auto async_get(Awaited&& future) {
  return async_get(std::forward<Awaited>(future), ANTIPHON_ASIO_NAMESPACE::use_awaitable);
}
#endif

}  // namespace antiphon::inline ANTIPHON_ASIO_FLAVOUR
