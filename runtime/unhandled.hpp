#pragma once

#include <antiphon/error.hpp>

#include <exception>

// Warnings about futures that failed, and whose failure the program never took.

namespace antiphon {

namespace detail {
class Host;
}

/// An error that healthy programs get too, such as that of a receive which is still posted at
/// shutdown. It causes no warning, also after it has passed down a chain of continuations.
class ExpectedError final : public Error {
 public:
  explicit ExpectedError(const Error& error) noexcept : Error(error) {}
};

/// Logs `failure`, unless it is a cancellation or an `ExpectedError`. A future that belongs to no
/// runtime has no `host`, and uses the log of the newest runtime, or else stderr.
void warn_of_unhandled(const std::exception_ptr& failure, detail::Host* host) noexcept;

}  // namespace antiphon
