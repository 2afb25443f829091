#include "transport/bootstrap/join_protocol.hpp"

#include "runtime/system/text.hpp"
#include "transport/tcp/address.hpp"

#include <fmt/format.h>

namespace antiphon {
namespace {

[[noreturn]] void throw_garbled_join_message() {
  throw Error(ErrorCode::system, "", "a message was invalid, or was altered in transit");
}

std::string describe_job_name(std::string_view name) {
  return name.empty() ? "no name" : fmt::format("the name \"{}\"", escaped(name));
}

}  // namespace

std::string JoinTerms::encode() const {
  return pack(Fields{std::to_string(protocol), job_name, settings});
}

std::optional<Error> JoinTerms::check(std::string_view encoded) const {
  const auto mismatch = [](std::string reason) {
    return Error(ErrorCode::mismatch, "", std::move(reason));
  };
  if (const int theirs = to_int(unpack(encoded, 1)[0]); theirs != protocol) {
    return mismatch(
        fmt::format("the job runs a different release of Antiphon: it has protocol version {}, and "
                    "the newcomer has {}",
                    protocol, theirs));
  }
  const Fields theirs = unpack(encoded, 3);
  if (theirs[1] != job_name) {
    return mismatch(
        fmt::format("the job has {}, but the newcomer has {} (ANTIPHON_JOB_NAME or `job_name`)",
                    describe_job_name(job_name), describe_job_name(theirs[1])));
  }
  if (theirs[2] != settings) {
    return mismatch(fmt::format("the settings differ: the job has {}, but the newcomer has {}",
                                settings, escaped(theirs[2])));
  }
  return std::nullopt;
}

JoinMessages::JoinMessages(const Secret& secret, std::string_view token, Sender sender)
    : key_(secret.prove(
          fmt::format("{} {}", sender == Sender::newcomer ? "newcomer" : "member", token))) {}

std::string JoinMessages::encode(std::string_view body) const {
  const std::string contents = pack(Fields{"ok", std::string(body)});
  return key_.prove(contents) + contents;
}

std::string JoinMessages::encode_refusal(const Error& error) const {
  const std::string contents = pack(Fields{"refused", pack(error)});
  return key_.prove(contents) + contents;
}

JoinMessages::Decoded JoinMessages::decode(std::string_view message) const {
  if (message.size() < token_bytes ||
      !key_.verifies(message.substr(token_bytes), message.substr(0, token_bytes))) {
    throw_garbled_join_message();
  }
  Fields fields = unpack(message.substr(token_bytes), 2);
  return fields[0] == "ok" ? Decoded{std::move(fields[1]), std::nullopt}
                           : Decoded{{}, unpack_error(fields[1])};
}

std::string encode_contact(const Contact& contact) {
  return {reinterpret_cast<const char*>(&contact), sizeof contact};
}

Contact decode_contact(std::string_view encoded) {
  Contact contact;
  encoded.copy(reinterpret_cast<char*>(&contact), sizeof contact);
  if (encoded.size() != sizeof contact || !parse_address(contact.address()) ||
      contact.name != make_peer_name(static_cast<std::uint32_t>(contact.name))) {
    throw_garbled_join_message();
  }
  return contact;
}

}  // namespace antiphon
