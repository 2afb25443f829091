#pragma once

#include "actors/operations/operation.hpp"

#include <concepts>
#include <optional>

namespace antiphon {

/// Checks `from`, and writes the pattern of `receive`. Returns false if `from` is `no_rank`.
[[nodiscard]] bool set_pattern(ReceiveOperation& receive, const SourceFilter& from, TagFilter tag);

/// The value of a receive that takes its message.
template <class T>
concept ReceivedValue =
    std::same_as<T, Status> || std::same_as<T, Message> || std::same_as<T, std::optional<Message>>;

// These make the message of a receive that has succeeded unmatched again, in its old place. They
// return false if there is no memory for that, or the runtime has shut down. `moved` is where the
// receive's buffer is now, if it has moved.

bool requeue(const ReceiveOperation& receive, const Status& status, const Buffer* moved) noexcept;
bool requeue(const ReceiveOperation& receive, const Message& message, const Buffer* moved) noexcept;
bool requeue(const ReceiveOperation& receive, const std::optional<Message>& message,
             const Buffer* moved) noexcept;

}  // namespace antiphon
