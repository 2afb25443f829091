#include "transport/bootstrap/tcp_rendezvous.hpp"

#include "runtime/system/posix.hpp"
#include "runtime/system/text.hpp"
#include "transport/bootstrap/tcp_store.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

namespace antiphon {
namespace {

struct MasterAddresses {
  std::string connect;  ///< Where the other ranks connect.
  std::string listen;   ///< Where rank 0 listens. Empty for all addresses.
  std::string hint;     ///< For the error about a missing rank.
};

/// This rank was given a loopback address. Ranks on other hosts may have been given a real address.
MasterAddresses addresses_for_loopback(const TcpRendezvousConfig& config,
                                       const std::string& loopback) {
  const BootstrapSettings& settings = config.settings;
  if (config.one_host == true) {
    return {loopback, loopback, {}};
  }
  if (settings.secret.empty()) {
    return {
        loopback, loopback,
        "only ranks on this host can join, since rank 0 listens on loopback. For several hosts, "
        "give every rank the same ANTIPHON_SECRET, and an address of rank 0's host as MASTER_ADDR"};
  }
  if (settings.network_interface == "lo" || is_loopback(settings.network_interface)) {
    return {loopback, loopback, {}};
  }
  return {loopback, {}, "ranks on other hosts need an address of rank 0's host as MASTER_ADDR"};
}

MasterAddresses choose_master_addresses(const TcpRendezvousConfig& config) {
  constexpr std::string_view setting = "MASTER_ADDR or `master_address`";
  const std::string& given = config.master.address;
  const auto literal = parse_address(given);
  if (!literal && !is_host_name(given)) {
    throw_invalid_setting(
        setting, given,
        "only a host name or an IP address; the port goes in MASTER_PORT or `master_port`");
  }
  if (literal && is_loopback(*literal)) {
    return addresses_for_loopback(config, *literal);
  }
  const std::string loopback = "127.0.0.1";
  if (config.one_host == true || lowercase(given) == "localhost") {
    return addresses_for_loopback(config, loopback);
  }
  if (literal) {
    config.settings.require_secret_for(*literal);
    return {*literal, *literal, {}};
  }
  // Rank 0 listens on all addresses, because a host often resolves its own name to 127.0.1.1.
  if (config.settings.may_leave_loopback()) {
    return {given, {}, {}};
  }
  const auto addresses = resolve_name(given);
  if (addresses.empty()) {
    throw_invalid_setting(setting, given, "an address, or a name that resolves");
  }
  if (config.one_host == false || std::ranges::none_of(addresses, is_local)) {
    config.settings.require_secret_for(given);
  }
  return {loopback, loopback,
          "only ranks on this host can join, since the job has no ANTIPHON_SECRET"};
}

/// If this host lacks the address, NAT or a load balancer may still forward that address to this
/// host. A job with a secret then listens on all addresses.
std::unique_ptr<BootstrapStore> start_server(const TcpRendezvousConfig& config,
                                             const MasterAddresses& addresses) {
  try {
    return serve_tcp_store(config, addresses.listen, addresses.hint);
  } catch (const std::system_error& error) {
    if (error.code().value() != EADDRNOTAVAIL) {
      throw;
    }
  }
  const std::string problem = fmt::format(
      "{} (MASTER_ADDR or `master_address`) is not an address of rank 0's host, which has {}",
      addresses.listen, describe_local_addresses());
  if (config.settings.secret.empty()) {
    throw Error(ErrorCode::system, "launch",
                fmt::format("could not listen at {}: {}; give rank 0 one of those",
                            to_string(config.master), problem));
  }
  return serve_tcp_store(config, {}, problem);
}

std::unique_ptr<Rendezvous> open_as_client(const TcpRendezvousConfig& config) {
  const TimePoint start = TimePoint::clock::now();
  const Timeout timeout = config.settings.timeout;
  while (true) {
    try {
      return open_store_rendezvous(connect_to_tcp_store(config, timeout.after(start)), config.claim,
                                   timeout, start);
    } catch (const Error& error) {
      // Rank 0 has died before all ranks arrived, and may be started again.
      if (error.code() != ErrorCode::peer_lost || TimePoint::clock::now() >= timeout.after(start)) {
        throw;
      }
    }
  }
}

std::unique_ptr<Rendezvous> open_as_server(TcpRendezvousConfig config,
                                           const MasterAddresses& addresses) {
  try {
    return open_store_rendezvous(start_server(config, addresses), config.claim,
                                 config.settings.timeout);
  } catch (const std::system_error& error) {
    if (error.code().value() != EADDRINUSE) {
      throw;
    }
  }
  // If another rank 0 of this job has the port, claiming rank 0 there reports that to both.
  config.settings.timeout = std::chrono::seconds(0);
  try {
    open_as_client(config);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::mismatch) {
      throw;
    }
  }
  throw Error(ErrorCode::system, "launch",
              fmt::format("rank 0 cannot listen at {}: the port is already in use; choose another "
                          "with MASTER_PORT, ANTIPHON_MASTER_PORT or `master_port`",
                          to_string(config.master)));
}

}  // namespace

std::unique_ptr<Rendezvous> open_tcp_rendezvous(TcpRendezvousConfig config) {
  const bool is_server = config.claim.rank == 0;
  const std::string action = (is_server ? "listen at " : "call ") + to_string(config.master);
  try {
    const MasterAddresses addresses = choose_master_addresses(config);
    config.master.address = addresses.connect;
    if (is_loopback(addresses.connect)) {
      config.other_hosts.clear();
    }
    return is_server ? open_as_server(std::move(config), addresses) : open_as_client(config);
  } catch (const std::system_error& error) {
    throw_system_error(action, error.code().value());
  }
}

}  // namespace antiphon
