#pragma once

#include <antiphon/detail/option.hpp>
#include <antiphon/executor.hpp>
#include <antiphon/export.hpp>
#include <antiphon/future.hpp>
#include <antiphon/message.hpp>
#include <antiphon/scope.hpp>

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

namespace antiphon {

namespace detail {

class StreamState;

/// Calls a handler. If the handler returns a future, spawns it in the scope and returns its state.
using ErasedHandler = std::function<std::shared_ptr<State>(Message&, Scope&)>;

/// Calls `handler`, and moves the message into it if the handler takes a `Message` by value.
template <class Handler>
decltype(auto) handle(Handler& handler, Message& message) {
  if constexpr (std::invocable<Handler&, Message&>) {
    return handler(message);
  } else {
    static_assert(std::is_void_v<std::invoke_result_t<Handler&, Message>>,
                  "a handler that returns a future takes its Message by reference, which then "
                  "lasts as long as that future is pending");
    handler(std::move(message));
  }
}

}  // namespace detail

// NOLINTBEGIN(readability-redundant-member-init): as in options.hpp
struct ForEachOptions {
  /// How many of the handler's futures may be pending at once.
  std::size_t max_in_flight = 1;
  /// Where the handler runs. By default, where a continuation would.
  detail::Option<Executor> executor{};
};
// NOLINTEND(readability-redundant-member-init)

/// A server's messages, from `Group::recv_stream`: a cheap, thread-safe handle.
///
/// A stream takes messages only when the program is ready for them. The other messages stay in
/// their senders' backlogs. So a slow server slows its senders, and after a stream has ended, every
/// message that it did not deliver can still be received.
///
/// A stream ends after `stop`, or once every sender has shut down. If all senders are gone but some
/// were lost or have failed, it fails with `ErrorCode::peer_lost` instead. A message that is too
/// large to allocate fails its send and is logged, and the stream continues.
class ANTIPHON_API MessageStream {
 public:
  /// For the library; programs call `Group::recv_stream`.
  explicit MessageStream(std::shared_ptr<detail::StreamState> state) noexcept;
  // No move: a handle is never left empty.
  MessageStream(const MessageStream&) = default;
  MessageStream& operator=(const MessageStream&) = default;
  ~MessageStream() = default;

  /// Gives the next message, or nothing at the end of the stream. A failed call consumes nothing.
  Future<std::optional<Message>> next() const;

  /// Calls `handler(Message&)` for each message, in order, one call at a time, and never inside
  /// `for_each`. The handler returns nothing or a future; the message lives until that future has
  /// completed. The result completes once the stream has ended and all those futures have
  /// completed. If a handler fails or the result is cancelled, `for_each` ends early and cancels
  /// the pending futures. The stream can then be used again.
  ///
  /// A handler that returns nothing gets up to 1,024 small messages from one operation, and up to
  /// 64 in a row from one sender, which makes this the fastest way to receive. One sender's death
  /// does not end the stream, but it fails a send to that sender. So a handler that returns such a
  /// send should `recover` from that.
  template <class Handler>
  Future<void> for_each(Handler handler, const ForEachOptions& options = {}) const {
    constexpr bool returns_void =
        std::is_void_v<decltype(detail::handle(handler, std::declval<Message&>()))>;
    return serve(
        [own = std::make_shared<Handler>(std::move(handler))](Message& message,
                                                              [[maybe_unused]] Scope& scope) {
          std::shared_ptr<detail::State> state;
          if constexpr (returns_void) {
            detail::handle(*own, message);
          } else {
            auto future = detail::handle(*own, message);
            state = detail::Access::state(future);
            scope.spawn(std::move(future));
          }
          return state;
        },
        returns_void, options);
  }

  /// Ends the stream permanently. Returns at once, and may be called from any thread or a handler.
  void stop() const;

 private:
  Future<void> serve(detail::ErasedHandler handler, bool returns_void,
                     const ForEachOptions& options) const;

  std::shared_ptr<detail::StreamState> state_;
};

}  // namespace antiphon
