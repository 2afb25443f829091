#pragma once

#include <antiphon/export.hpp>

#include <cstdint>
#include <exception>
#include <iosfwd>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace antiphon {

/// The kind of a failure. The numbers are part of the protocol, and never change.
enum class ErrorCode : std::uint8_t {
  invalid_argument = 0,    ///< A bad argument or setting, here or on a collective's other rank.
  mismatch = 1,            ///< Ranks made different calls, or a message does not fit its receive.
  timeout = 2,             ///< The deadline passed.
  cancelled = 3,           ///< Cancelled here, or by a rank that the operation needed.
  peer_left = 4,           ///< A needed rank has shut down, or had gone before any call.
  peer_lost = 5,           ///< A rank that the operation needed has died, or stopped responding.
  shutdown = 6,            ///< This runtime has shut down.
  broken_promise = 7,      ///< A `Promise`, or a task given to an executor, was dropped.
  deadlock = 8,            ///< A blocking wait was refused, since it might never have ended.
  resource_exhausted = 9,  ///< Out of memory, descriptors or threads, or a message is too large.
  unsupported = 10,        ///< Not possible in this build, launcher, machine or forked child.
  system = 11,             ///< The operating system, MPI, CUDA or NCCL reported a failure.
  exception = 12,          ///< A user's code threw an exception of another type.
  aborted = 13,            ///< A member has called `Group::abort`.
  excluded = 14,           ///< A rank that the operation needed has declared this rank lost.
  no_quorum = 15,          ///< Too few members can be reached to agree or to regroup.
};

ANTIPHON_API std::string_view to_string(ErrorCode code) noexcept;
ANTIPHON_API std::ostream& operator<<(std::ostream& out, ErrorCode code);

/// What became of a failed `rpc::Channel::call`. The numbers are part of the protocol.
enum class CallOutcome : std::uint8_t {
  not_executed = 0,    ///< No handler has seen the request, and none will. It is safe to repeat.
  unknown = 1,         ///< The handler may have run, in whole or in part.
  handler_failed = 2,  ///< The handler has failed. The code and the reason are the handler's.
};

ANTIPHON_API std::string_view to_string(CallOutcome outcome) noexcept;
ANTIPHON_API std::ostream& operator<<(std::ostream& out, CallOutcome outcome);

/// Every failure that the library reports. `what()` reads "operation: reason".
class ANTIPHON_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, std::string operation, std::string reason, std::vector<int> ranks = {},
        std::optional<CallOutcome> outcome = {});

  /// The `Error` that `exception` holds. `std::bad_alloc` becomes `ErrorCode::resource_exhausted`,
  /// and any other type becomes `ErrorCode::exception`.
  [[nodiscard]] static Error from(const std::exception_ptr& exception);

  [[nodiscard]] ErrorCode code() const noexcept;
  /// The name of the call that failed, such as "all_reduce".
  [[nodiscard]] const std::string& operation() const noexcept;
  [[nodiscard]] const std::string& reason() const noexcept;
  /// The ranks that the reason names, in the group that was called. They need not be at fault.
  [[nodiscard]] const std::vector<int>& ranks() const noexcept;
  /// Empty unless this is the failure of a call on an `rpc::Channel`.
  [[nodiscard]] std::optional<CallOutcome> outcome() const noexcept;

  // Copying cannot throw and leaves the source valid, so there is no need for a move.
  Error(const Error&) noexcept = default;
  Error& operator=(const Error&) noexcept = default;
  ~Error() override;

 private:
  struct Details;
  std::shared_ptr<const Details> details_;
};

}  // namespace antiphon
