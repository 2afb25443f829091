#pragma once

#include <antiphon/options.hpp>

#include "actors/operation.hpp"

#include <concepts>
#include <optional>

namespace antiphon {

/// Checks `from`, and writes what `receive` is waiting for. Returns false for `no_rank`.
[[nodiscard]] bool aim(ReceiveOperation& receive, const SourceFilter& from, TagFilter tag);

/// The value of a receive that takes its message.
template <class T>
concept Receipt =
    std::same_as<T, Status> || std::same_as<T, Message> || std::same_as<T, std::optional<Message>>;

// These undo a receive that has succeeded, as `State::give_back` says.
bool give_back(const ReceiveOperation& receive, const Status& status, const Buffer* moved) noexcept;
bool give_back(const ReceiveOperation& receive, const Message& message,
               const Buffer* moved) noexcept;
bool give_back(const ReceiveOperation& receive, const std::optional<Message>& message,
               const Buffer* moved) noexcept;

}  // namespace antiphon
