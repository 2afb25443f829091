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

/// Spawns the handler's future in the scope, and returns its state, if it has one.
using ErasedHandler = std::function<std::shared_ptr<State>(Message&, Scope&)>;

/// One that takes its message by value gets it so.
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
/// It takes messages only when the program is ready for them. The others stay in their senders'
/// backlogs, so a slow server slows its senders, and whatever it has not handed out can still be
/// received after it has ended. It ends after `stop`, and once every sender has shut down. If all
/// have gone but some were lost or failed, it fails with `ErrorCode::peer_lost` instead. A message
/// that is too large to allocate fails its send and is logged, and the stream goes on.
class ANTIPHON_API MessageStream {
 public:
  /// For the library; programs call `Group::recv_stream`.
  explicit MessageStream(std::shared_ptr<detail::StreamState> inflow) noexcept;
  // No move: a handle is never left empty.
  MessageStream(const MessageStream&) = default;
  MessageStream& operator=(const MessageStream&) = default;
  ~MessageStream() = default;

  /// The next message, or none at the end. A call that fails consumes nothing.
  Future<std::optional<Message>> next() const;

  /// Calls `handler(Message&)` for each message, in order, one call at a time, and never inside
  /// this one. It returns nothing, or a future, which the message then outlives. Completes once the
  /// stream has ended and all those futures have completed. A handler's failure, or `cancel`, ends
  /// it early and cancels them; the stream itself can then be used again.
  template <class Handler>
  Future<void> for_each(Handler handler, const ForEachOptions& options = {}) const {
    constexpr bool is_plain =
        std::is_void_v<decltype(detail::handle(handler, std::declval<Message&>()))>;
    return serve(
        [own = std::make_shared<Handler>(std::move(handler))](Message& message,
                                                              [[maybe_unused]] Scope& scope) {
          std::shared_ptr<detail::State> state;
          if constexpr (is_plain) {
            detail::handle(*own, message);
          } else {
            auto future = detail::handle(*own, message);
            state = detail::Access::state(future);
            scope.spawn(std::move(future));
          }
          return state;
        },
        is_plain, options);
  }

  /// Ends the stream for good. Returns at once, on any thread, also from a handler.
  void stop() const;

 private:
  Future<void> serve(detail::ErasedHandler handler, bool is_plain,
                     const ForEachOptions& options) const;

  std::shared_ptr<detail::StreamState> state_;
};

}  // namespace antiphon
