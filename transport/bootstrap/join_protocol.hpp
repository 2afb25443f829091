#pragma once

#include "runtime/loop/clock.hpp"
#include "transport/bootstrap/fields.hpp"
#include "transport/contact.hpp"
#include "transport/secret.hpp"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// What a newcomer and a member's listener say after the TCP handshake:
//
//     both:     a random token; from the two, they derive the keys for the messages below
//     newcomer: its `JoinTerms`
//     member:   the member's own IP address, or a refusal
//     newcomer: its `Contact`
//     member:   after its next regroup, the welcome or a refusal
//
// While the newcomer waits, both send empty messages as heartbeats. Every release must keep the
// first three steps, since they are how different releases find out about each other.

namespace antiphon {

/// The `listener` of the TCP handshake. No rank has this number.
inline constexpr int join_listener = -2;
inline constexpr std::uint32_t max_join_message_bytes = 1U << 16U;

/// What a newcomer must have in common with its job.
struct JoinTerms {
  [[nodiscard]] std::string encode() const;
  /// Why the job refuses a newcomer that has sent `encoded`, if it does. Throws `Error`.
  [[nodiscard]] std::optional<Error> check(std::string_view encoded) const;

  int protocol = 0;
  std::string job_name;
  std::string settings;
};

struct JoinConfig {
  Secret secret;
  JoinTerms terms;
  Duration heartbeat_timeout{};
};

/// Adds a proof to each message of one direction, so that it cannot be altered on the way.
class JoinMessages {
 public:
  enum class Sender : bool { newcomer, member };

  JoinMessages(const Secret& secret, std::string_view token, Sender sender);

  [[nodiscard]] std::string encode(std::string_view body) const;
  [[nodiscard]] std::string encode_refusal(const Error& error) const;

  struct Decoded {
    std::string body;
    std::optional<Error> refusal;
  };
  /// Throws `Error` if `message` is garbled.
  [[nodiscard]] Decoded decode(std::string_view message) const;

 private:
  Secret key_;
};

[[nodiscard]] std::string encode_contact(const Contact& contact);
/// Throws `Error` unless `encoded` is a newcomer's contact.
[[nodiscard]] Contact decode_contact(std::string_view encoded);

}  // namespace antiphon
