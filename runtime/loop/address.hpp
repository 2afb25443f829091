#pragma once

#include "runtime/loop/loop.hpp"

#include <concepts>
#include <tuple>
#include <type_traits>
#include <utility>

namespace antiphon {

/// The address of an actor that receives `Messages`. It gives no access to the actor's state.
template <class... Messages>
class Address {
 public:
  Address() = default;
  Address(Loop& loop, const std::tuple<Handler<Messages>...>& handlers) noexcept
      : loop_(&loop), handlers_(&handlers) {}

  [[nodiscard]] Loop& loop() const noexcept { return *loop_; }

  template <class Message>
  [[nodiscard]] const Handler<Message>& handler() const noexcept {
    return std::get<Handler<Message>>(*handlers_);
  }

 private:
  Loop* loop_ = nullptr;
  const std::tuple<Handler<Messages>...>* handlers_ = nullptr;
};

/// Sends a message from a handler. It is delivered after that handler has returned, and after every
/// message that was sent before it, to whichever actor.
template <class Message, class... Messages>
[[gnu::always_inline]] inline void send(const Address<Messages...>& to, Message&& message) {
  to.loop().scheduler().send(to.template handler<Message>(),
                             [&] { return Message(std::forward<Message>(message)); });
}

/// The same, for the message that `make` returns. This saves copying a large message. `make` must
/// not send.
template <std::invocable Make, class... Messages>
[[gnu::always_inline]] inline void send(const Address<Messages...>& to, Make&& make) {
  to.loop().scheduler().send(to.template handler<std::invoke_result_t<Make>>(),
                             std::forward<Make>(make));
}

/// Calls `send` for a thread that is not in a handler, as `Loop::post` describes.
template <class Message, class... Messages>
bool post(const Address<Messages...>& to, Message&& message) noexcept {
  return to.loop().post(
      [to, own = std::forward<Message>(message)]() mutable { send(to, std::move(own)); });
}

/// Has the loop send the actor one `Poll`: in this turn if the actor's place in it is yet to come,
/// and otherwise in the next.
template <class... Messages>
void request_poll(const Address<Messages...>& actor) noexcept {
  actor.template handler<message::Poll>().is_requested = true;
}

}  // namespace antiphon
