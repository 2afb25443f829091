#pragma once

// Futures as Asio operations, and Asio's executors for `Future::via`.
//
// This uses standalone Asio, unless ANTIPHON_BOOST_ASIO is defined as 1, Boost.Asio alone has been
// included before, or standalone Asio is not installed.

#include <antiphon/antiphon.hpp>
#include <antiphon/detail/asio_race.hpp>

#include <utility>

namespace antiphon::inline ANTIPHON_ASIO_FLAVOUR {

/// Makes `future` an asynchronous operation of Asio's, for any completion token.
///
/// The signature is `void(std::exception_ptr, T)`: without the `T` for `void`, and with a
/// `std::optional<T>` if it has no default constructor. The handler runs on its own executor, or
/// else on `executor`, and never inside this call. That executor has work until then.
///
/// Terminal cancellation cancels the future. A receive honours every type, and then consumes
/// nothing even if it had just completed; nor does a receive whose continuation has not started. If
/// the operation is dropped before it has been started, or its execution context is destroyed, the
/// future is cancelled and its operations waited for.
///
/// `async_get(future) || timer` gives the timer's result only if the future was cancelled in time.
/// Otherwise it gives the future's value or throws its failure.
template <detail::ANTIPHON_ASIO_FLAVOUR::AsioExecutor Executor, class T, class Token>
auto async_get(const Executor& executor, Future<T>&& future, Token&& token) {
  const Future<T> owned = std::move(future);
  return detail::ANTIPHON_ASIO_FLAVOUR::initiate_owned(executor, owned, std::forward<Token>(token));
}

/// The same for a future that the caller keeps. After a cancellation the handler always gets
/// `ErrorCode::cancelled`, and `future.result()` gives the value if it had come too late to stop.
template <detail::ANTIPHON_ASIO_FLAVOUR::AsioExecutor Executor, class T, class Token>
auto async_get(const Executor& executor, Future<T>& future, Token&& token) {
  namespace inside = detail::ANTIPHON_ASIO_FLAVOUR;
  return inside::initiate(executor, inside::Claim<T>(future, /*is_kept=*/true),
                          std::forward<Token>(token));
}

/// Either form, where a handler without an executor runs on Asio's `system_executor`.
template <detail::AnyFuture Awaited, class Token>
auto async_get(Awaited&& future, Token&& token) {
  return async_get(ANTIPHON_ASIO_NAMESPACE::system_executor(), std::forward<Awaited>(future),
                   std::forward<Token>(token));
}

#ifdef ANTIPHON_ASIO_HAS_CO_AWAIT
/// Either form, with `use_awaitable`.
template <detail::AnyFuture Awaited>
[[nodiscard]] auto async_get(Awaited&& future) {
  return async_get(std::forward<Awaited>(future), ANTIPHON_ASIO_NAMESPACE::use_awaitable);
}
#endif

}  // namespace antiphon::inline ANTIPHON_ASIO_FLAVOUR
