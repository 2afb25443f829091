#pragma once

#include <antiphon/message.hpp>
#include <antiphon/rpc/request.hpp>

#include "actors/protocol/frames.hpp"

#include <algorithm>
#include <optional>
#include <vector>

// How a call travels. A request and its reply are ordinary messages, whose tag is the call's id.
// They have contexts of their own, so no receive of the program's can take them.
//
// A call that gives no reply message ends with a `call_ended` frame. A server answers every request
// that it has taken before it says goodbye. So after a normal goodbye, a client knows that its
// unanswered calls were not executed.
namespace antiphon {

/// Stands in for the group's context on the links between a listener and its clients.
inline constexpr Context service_context = child_context(world_context) + 5;

constexpr Context request_context(Context group) noexcept { return child_context(group) + 6; }
constexpr Context reply_context(Context group) noexcept { return child_context(group) + 7; }

/// The base context of every reply. A reply's receive is posted before its request is sent, so a
/// reply that finds no receive is late, and is dropped.
inline constexpr Context reply_base_context = reply_context(service_context) + 1;

/// The last part of a request, as bytes. Its times are on the client's clock.
struct RequestHeader {
  /// Stands for "no deadline". Sums of two times up to this cannot overflow.
  static constexpr std::uint64_t max_time_ns = std::uint64_t{1} << 61U;

  rpc::Method method;
  /// Changes when the client finds that a server's estimate of the client's clock is wrong.
  std::uint32_t clock_epoch = 0;
  std::uint64_t sent_ns = 0;
  std::uint64_t timeout_ns = max_time_ns;  ///< From `sent_ns` to the deadline.
};

/// Removes the header from `request`. Returns nothing if the request has no valid header.
inline std::optional<RequestHeader> take_request_header(Message& request) {
  Bytes bytes = request.parts().empty() ? Bytes() : bytes_of(request.parts().back());
  if (bytes.size() != sizeof(RequestHeader)) {
    return std::nullopt;
  }
  detail::drop_last_part(request);
  const auto header = take<RequestHeader>(bytes);
  return std::max(header.sent_ns, header.timeout_ns) <= RequestHeader::max_time_ns
             ? std::optional(header)
             : std::nullopt;
}

/// The failure of a call, with what became of the call.
[[gnu::cold, gnu::noinline]] inline Error call_failure(ErrorCode code, std::string reason,
                                                       CallOutcome outcome) {
  return {code, "", std::move(reason), {}, outcome};
}

/// The body of `call_ended` for a call that has failed. `error` has an outcome.
inline std::vector<std::byte> encode_call_failure(const Error& error) {
  std::vector<std::byte> body;
  append(body, object_bytes(error.outcome().value_or(CallOutcome::unknown)));
  append(body, error);
  return body;
}

/// Throws `ProtocolViolation`.
inline Error decode_call_failure(Bytes body) {
  const auto outcome = take<CallOutcome>(body);
  expect(outcome <= CallOutcome::handler_failed, "it ended a call with an invalid outcome");
  const Error error = error_of(body);
  return {error.code(), "", error.reason(), error.ranks(), outcome};
}

}  // namespace antiphon
