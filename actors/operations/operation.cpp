#include "actors/operations/operation.hpp"

#include "runtime/futures/unhandled.hpp"
#include "runtime/system/out_of_memory.hpp"

namespace antiphon {
namespace {

/// Whether a program that drops the future of `operation` loses nothing by `error`.
bool is_harmless(const Operation& operation, const Error& error) noexcept {
  return operation.expects(error) ||
         (error.code() == ErrorCode::shutdown && operation.kind != OperationKind::send) ||
         (error.code() == ErrorCode::peer_left && operation.kind == OperationKind::receive);
}

}  // namespace

std::exception_ptr Operation::failure_for(const Error& error) const noexcept try {
  const std::string place = label ? "in \"" + *label + "\": " : "";
  const Error named(error.code(), name, place + error.reason(), error.ranks(), outcome_of(error));
  return is_harmless(*this, error) ? std::make_exception_ptr(ExpectedError(named))
                                   : std::make_exception_ptr(named);
} catch (const std::bad_alloc&) {
  return out_of_memory_error();
}

bool ReceiveOperation::succeeds_on(const Error& error) noexcept {
  const bool is_over = mode == ReceiveMode::next && is_end_of_stream(error, stream_stop);
  if (is_over) {
    static_cast<detail::ValueState<std::optional<Message>>*>(state)->store();
  }
  return is_over;
}

bool ReceiveOperation::expects(const Error& error) const noexcept {
  switch (error.code()) {
    case ErrorCode::cancelled:
    case ErrorCode::shutdown: return true;
    case ErrorCode::peer_left:
      return is_of_stream() || !has_one_sender() || mode == ReceiveMode::discard;
    case ErrorCode::timeout: return mode == ReceiveMode::discard;
    default: return false;
  }
}

}  // namespace antiphon
