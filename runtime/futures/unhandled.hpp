#pragma once

#include <antiphon/diagnostics.hpp>
#include <antiphon/error.hpp>

#include <exception>
#include <string_view>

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

/// Records the newest runtime's rank and log level, for the futures that outlive every runtime.
void set_last_log_settings(int rank, LogLevel level) noexcept;

/// Logs a warning through `host`. Without a host it uses the newest runtime's log, or else stderr.
void log_warning(detail::Host* host, std::string_view text) noexcept;

/// Logs `failure`, unless it is an `ExpectedError` or a cancellation. This rank's own shutdown
/// counts as a cancellation, except for a send, whose message is lost.
void warn_of_unhandled(const std::exception_ptr& failure, detail::Host* host) noexcept;

}  // namespace antiphon
