#pragma once

#include <exception>

// The messages that the loop itself sends. actors/messages.hpp has all the others.

namespace antiphon::message {

/// The base of the messages that an actor still handles after `Halt`.
struct HandledAfterHalt {};

/// Goes once in a turn to each actor that has called `request_poll`: first to the transport actors,
/// and last to the rank actor.
struct Poll : HandledAfterHalt {
  /// The loop will sleep if this turn finds nothing to do. An actor that nothing would wake must
  /// call `Loop::limit_sleep`.
  bool is_before_sleep = false;
};

/// The time that was given to `Loop::set_alarm` has come.
struct Alarm {};

/// The rank cannot go on: a handler has thrown, or the runtime is being destroyed. Every actor
/// gets this ahead of the messages that are waiting, since its state may be inconsistent.
struct Halt {
  std::exception_ptr cause;
};

}  // namespace antiphon::message
