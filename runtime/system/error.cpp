#include <antiphon/error.hpp>

#include "runtime/system/out_of_memory.hpp"

#include <new>
#include <ostream>
#include <utility>

namespace antiphon {

struct Error::Details {
  ErrorCode code;
  std::string operation;
  std::string reason;
  std::vector<int> ranks;
  std::optional<CallOutcome> outcome;
};

namespace {

/// `what()` is a C string, which a NUL would cut short. All other characters stay as they are.
std::string without_nul(std::string text) {
  for (std::size_t at = 0; (at = text.find('\0', at)) != std::string::npos;) {
    text.replace(at, 1, "\\x00");
  }
  return text;
}

}  // namespace

Error::Error(ErrorCode code, std::string operation, std::string reason, std::vector<int> ranks,
             std::optional<CallOutcome> outcome)
    : std::runtime_error(without_nul(
          (operation.empty() ? "" : operation + ": ") +
          (outcome == CallOutcome::handler_failed ? "the server's handler failed: " : "") +
          reason)),
      details_(std::make_shared<const Details>(
          Details{code, std::move(operation), std::move(reason), std::move(ranks), outcome})) {}

Error::~Error() = default;

Error Error::from(const std::exception_ptr& exception) try {
  if (!exception) {
    throw Error(ErrorCode::invalid_argument, "Error::from", "`exception` is null");
  }
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    return {ErrorCode::exception, "", error.what()};
  } catch (...) {
    return {ErrorCode::exception, "", "an exception that is not a std::exception"};
  }
} catch (const std::bad_alloc&) {
  return from(out_of_memory_error());
}

ErrorCode Error::code() const noexcept { return details_->code; }
const std::string& Error::operation() const noexcept { return details_->operation; }
const std::string& Error::reason() const noexcept { return details_->reason; }
const std::vector<int>& Error::ranks() const noexcept { return details_->ranks; }
std::optional<CallOutcome> Error::outcome() const noexcept { return details_->outcome; }

std::string_view to_string(ErrorCode code) noexcept {
  switch (code) {
    case ErrorCode::invalid_argument: return "invalid_argument";
    case ErrorCode::mismatch: return "mismatch";
    case ErrorCode::timeout: return "timeout";
    case ErrorCode::cancelled: return "cancelled";
    case ErrorCode::peer_left: return "peer_left";
    case ErrorCode::peer_lost: return "peer_lost";
    case ErrorCode::shutdown: return "shutdown";
    case ErrorCode::broken_promise: return "broken_promise";
    case ErrorCode::deadlock: return "deadlock";
    case ErrorCode::resource_exhausted: return "resource_exhausted";
    case ErrorCode::unsupported: return "unsupported";
    case ErrorCode::system: return "system";
    case ErrorCode::exception: return "exception";
    case ErrorCode::aborted: return "aborted";
    case ErrorCode::excluded: return "excluded";
    case ErrorCode::no_quorum: return "no_quorum";
  }
  return "unknown";
}

std::ostream& operator<<(std::ostream& out, ErrorCode code) { return out << to_string(code); }

std::string_view to_string(CallOutcome outcome) noexcept {
  switch (outcome) {
    case CallOutcome::not_executed: return "not_executed";
    case CallOutcome::handler_failed: return "handler_failed";
    case CallOutcome::unknown: break;
  }
  return "unknown";
}

std::ostream& operator<<(std::ostream& out, CallOutcome outcome) {
  return out << to_string(outcome);
}

}  // namespace antiphon
