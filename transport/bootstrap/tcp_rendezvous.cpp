#include "transport/bootstrap/tcp_rendezvous.hpp"

#include "runtime/system/posix.hpp"
#include "runtime/system/text.hpp"
#include "transport/bootstrap/tcp_party.hpp"

#include <asio/co_spawn.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <cstring>

namespace antiphon {
namespace {

constexpr std::uint32_t max_note_bytes = 1U << 28U;

/// Where ranks call, and where rank 0 listens.
struct Venue {
  std::string called;
  std::string listened;  ///< Empty for all addresses.
  std::string remark;
};

/// The ranks were given a loopback address. Those of other hosts may have been given a real one.
Venue venue_for_loopback(const Meeting& meeting, const std::string& loopback) {
  const Admission& admission = meeting.admission;
  if (meeting.one_host == true) {
    return {loopback, loopback, {}};
  }
  if (admission.secret.empty()) {
    return {
        loopback, loopback,
        "only ranks of this host can, since rank 0 listens on loopback. For several hosts, give "
        "every rank the same ANTIPHON_SECRET, and an address of rank 0's host as MASTER_ADDR"};
  }
  const bool keeps_to_loopback =
      admission.network_interface == "lo" || is_loopback(admission.network_interface);
  if (keeps_to_loopback) {
    return {loopback, loopback, {}};
  }
  return {loopback, {}, "ranks on other hosts need an address of rank 0's host as MASTER_ADDR"};
}

Venue choose_venue(const Meeting& meeting) {
  const std::string& given = meeting.master.address;
  const auto literal = parse_address(given);
  if (!literal && !is_host_name(given)) {
    refuse_setting(
        "MASTER_ADDR or `master_address`", given,
        "only a host name or an IP address; the port goes in MASTER_PORT or `master_port`");
  }
  if (literal && is_loopback(*literal)) {
    return venue_for_loopback(meeting, *literal);
  }
  const std::string loopback = "127.0.0.1";
  if (meeting.one_host == true || lowered(given) == "localhost") {
    return venue_for_loopback(meeting, loopback);
  }
  if (literal) {
    meeting.admission.require_secret_for(*literal);
    return {*literal, *literal, {}};
  }
  // What a name means on its own host says little: it is often 127.0.1.1.
  if (meeting.admission.may_leave_loopback()) {
    return {given, {}, {}};
  }
  const auto addresses = resolve_name(given);
  if (addresses.empty()) {
    refuse_setting("MASTER_ADDR or `master_address`", given, "an address, or a name that resolves");
  }
  if (meeting.one_host == false || std::ranges::none_of(addresses, is_local)) {
    meeting.admission.require_secret_for(given);
  }
  return {loopback, loopback, "only ranks of this host can, since the job has no ANTIPHON_SECRET"};
}

/// The address to listen on may be one that NAT or a load balancer leads to this host.
std::unique_ptr<Rendezvous> host_at(const Meeting& meeting, const Venue& venue) {
  try {
    return host_meeting(meeting, venue.listened, venue.remark);
  } catch (const std::system_error& error) {
    if (error.code().value() != EADDRNOTAVAIL) {
      throw;
    }
  }
  const std::string problem = fmt::format(
      "{} (MASTER_ADDR or `master_address`) is not an address of rank 0's host, which has {}",
      venue.listened, describe_local_addresses());
  if (meeting.admission.secret.empty()) {
    throw Error(ErrorCode::system, "launch",
                fmt::format("could not listen at {}: {}; give rank 0 one of those",
                            to_string(meeting.master), problem));
  }
  return host_meeting(meeting, {}, problem);
}

/// The port is taken. If that is by another rank 0 of this job, both are told so.
[[noreturn]] void explain_busy_port(Meeting meeting) {
  meeting.admission.timeout = std::chrono::seconds(0);
  try {
    attend_meeting(meeting);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::mismatch) {
      throw;
    }
  }
  throw Error(ErrorCode::system, "launch",
              fmt::format("rank 0 cannot listen at {}: the port is already in use; choose another "
                          "with MASTER_PORT, ANTIPHON_MASTER_PORT or `master_port`",
                          to_string(meeting.master)));
}

}  // namespace

std::unique_ptr<Rendezvous> meet_over_tcp(const Meeting& meeting) try {
  const Venue venue = choose_venue(meeting);
  Meeting there = meeting;
  there.master.address = venue.called;
  if (is_loopback(venue.called)) {
    there.other_hosts.clear();
  }
  if (meeting.self.rank != 0) {
    return attend_meeting(there);
  }
  try {
    return host_at(there, venue);
  } catch (const std::system_error& error) {
    if (error.code() != asio::error::address_in_use) {
      throw;
    }
  }
  explain_busy_port(there);
} catch (const std::system_error& error) {
  errno = error.code().value();
  throw_system_error(fmt::format("{} {}", meeting.self.rank == 0 ? "listen at" : "call",
                                 to_string(meeting.master)));
}

std::vector<std::string> resolve_name(const std::string& name) {
  if (const auto literal = parse_address(name)) {
    return {*literal};
  }
  asio::io_context io;
  asio::error_code unknown;
  std::vector<std::string> addresses;
  for (const auto& entry : asio::ip::tcp::resolver(io).resolve(name, "", unknown)) {
    addresses.push_back(entry.endpoint().address().to_string());
  }
  return addresses;
}

bool TcpParty::run(asio::awaitable<void> task, TimePoint deadline) {
  const auto outcome = std::make_shared<std::optional<std::exception_ptr>>();
  asio::co_spawn(io_, std::move(task),
                 [outcome](std::exception_ptr thrown) { *outcome = std::move(thrown); });
  io_.restart();
  while (!*outcome && io_.run_one_until(deadline) > 0) {
  }
  if (*outcome && **outcome) {
    std::rethrow_exception(**outcome);
  }
  return outcome->has_value();
}

asio::awaitable<std::string> TcpParty::read_note(tcp::Socket& socket) {
  std::uint32_t bytes = 0;
  const std::string prefix = co_await tcp::read_exactly(socket, sizeof bytes);
  std::memcpy(&bytes, prefix.data(), sizeof bytes);
  if (bytes > max_note_bytes) {
    throw std::system_error(asio::error::message_size);
  }
  co_return co_await tcp::read_exactly(socket, bytes);
}

std::string TcpParty::note_of(std::string_view text) {
  const auto bytes = static_cast<std::uint32_t>(text.size());
  return std::string(reinterpret_cast<const char*>(&bytes), sizeof bytes).append(text);
}

}  // namespace antiphon
