#pragma once

// Futures as Asio operations, and Asio's executors for `Future::via`.
//
// This uses standalone Asio, unless ANTIPHON_BOOST_ASIO is defined as 1, Boost.Asio alone has been
// included before, or standalone Asio is not installed.

#include <antiphon/antiphon.hpp>
#include <antiphon/detail/asio_delivery.hpp>

#include <utility>

namespace antiphon::inline ANTIPHON_ASIO_FLAVOUR {

/// Makes `future` an asynchronous operation of Asio's, for any completion token.
///
/// The signature is `void(std::exception_ptr, T)`: without the `T` for `void`, and with a
/// `std::optional<T>` if it has no default constructor. The handler runs on its own executor, or
/// else on `executor`, and never inside this call. That executor has work until then.
///
/// Terminal cancellation cancels the future. A receive honours every type, and then consumes
/// nothing even if it had just completed. If the operation is dropped before it has been started,
/// or its execution context is destroyed, the future is cancelled and its operations waited for.
template <detail::ANTIPHON_ASIO_FLAVOUR::AsioExecutor Executor, class T, class Token>
auto async_get(const Executor& executor, Future<T> future, Token&& token) {
  namespace inside = detail::ANTIPHON_ASIO_FLAVOUR;
  return inside::net::async_initiate<Token, typename inside::Signature<T>::type>(
      inside::Initiation<Executor>{executor}, token, inside::Claim<T>(future));
}

/// The same, where a handler without an executor runs on Asio's `system_executor`.
template <class T, class Token>
auto async_get(Future<T> future, Token&& token) {
  return async_get(ANTIPHON_ASIO_NAMESPACE::system_executor(), std::move(future),
                   std::forward<Token>(token));
}

#ifdef ANTIPHON_ASIO_HAS_CO_AWAIT
/// The same with `use_awaitable`.
template <class T>
[[nodiscard]] auto async_get(Future<T> future) {
  return async_get(std::move(future), ANTIPHON_ASIO_NAMESPACE::use_awaitable);
}
#endif

}  // namespace antiphon::inline ANTIPHON_ASIO_FLAVOUR
