#pragma once

// Chooses between standalone Asio and Boost.Asio, and includes what antiphon/asio.hpp needs.

#ifndef ANTIPHON_BOOST_ASIO
#if !defined(ASIO_DETAIL_CONFIG_HPP) && \
    (defined(BOOST_ASIO_DETAIL_CONFIG_HPP) || !__has_include(<asio/version.hpp>))
#define ANTIPHON_BOOST_ASIO 1
#else
#define ANTIPHON_BOOST_ASIO 0
#endif
#endif

#include <utility>  // Boost 1.74 uses it without including it.

// IWYU pragma: begin_exports
#if ANTIPHON_BOOST_ASIO

#include <boost/asio/associated_executor.hpp>
#include <boost/asio/async_result.hpp>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/execution/context.hpp>
#include <boost/asio/execution_context.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/query.hpp>
#include <boost/asio/system_executor.hpp>
#include <boost/asio/use_awaitable.hpp>
#if __has_include(<boost/asio/associated_cancellation_slot.hpp>)
#include <boost/asio/associated_cancellation_slot.hpp>
#define ANTIPHON_ASIO_HAS_CANCELLATION 1
#endif
#ifdef BOOST_ASIO_HAS_CO_AWAIT
#define ANTIPHON_ASIO_HAS_CO_AWAIT 1
#ifdef ANTIPHON_ASIO_HAS_CANCELLATION
#include <boost/asio/experimental/awaitable_operators.hpp>
#endif
#endif
#define ANTIPHON_ASIO_FLAVOUR with_boost_asio
#define ANTIPHON_ASIO_NAMESPACE ::boost::asio

#else

#include <asio/associated_executor.hpp>
#include <asio/async_result.hpp>
#include <asio/dispatch.hpp>
#include <asio/execution/context.hpp>
#include <asio/execution_context.hpp>
#include <asio/executor_work_guard.hpp>
#include <asio/post.hpp>
#include <asio/query.hpp>
#include <asio/system_executor.hpp>
#include <asio/use_awaitable.hpp>
#if __has_include(<asio/associated_cancellation_slot.hpp>)
#include <asio/associated_cancellation_slot.hpp>
#define ANTIPHON_ASIO_HAS_CANCELLATION 1
#endif
#ifdef ASIO_HAS_CO_AWAIT
#define ANTIPHON_ASIO_HAS_CO_AWAIT 1
#ifdef ANTIPHON_ASIO_HAS_CANCELLATION
#include <asio/experimental/awaitable_operators.hpp>
#endif
#endif
#define ANTIPHON_ASIO_FLAVOUR with_asio
#define ANTIPHON_ASIO_NAMESPACE ::asio

#endif
// IWYU pragma: end_exports

// Code that depends on the choice has a namespace of its own, so that a program may use both.
namespace antiphon::detail::ANTIPHON_ASIO_FLAVOUR {
namespace net = ANTIPHON_ASIO_NAMESPACE;
}
