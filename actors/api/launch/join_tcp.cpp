#include "actors/api/launch/join_tcp.hpp"

#include "transport/bootstrap/fields.hpp"
#include "transport/tcp/sockets.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

namespace antiphon {

std::string choose_listen_address(const LaunchTable& table, PeerId self) {
  if (!table.bootstrap.network_interface.empty()) {
    return address_of_interface(table.bootstrap.network_interface);
  }
  const LaunchTable::Entry& own = table[self];
  const auto is_on_this_host = [&](const LaunchTable::Entry& other) {
    return own.host.shares_loopback_with(other.host);
  };
  if (std::ranges::all_of(table.entries, is_on_this_host)) {
    return is_loopback(own.local_address) ? own.local_address : "127.0.0.1";
  }
  const auto knows_external_address = [&](const LaunchTable::Entry& other) {
    return is_on_this_host(other) && !other.local_address.empty() &&
           !is_loopback(other.local_address);
  };
  // On rank 0's host, rank 0's address is preferred, because other hosts have reached it. The other
  // ranks of that host may have used an address that works only locally.
  const auto first = std::ranges::find_if(table.entries, knows_external_address);
  if (knows_external_address(own) && first != table.entries.begin()) {
    return own.local_address;
  }
  return first != table.entries.end() ? first->local_address : default_address();
}

namespace {

void check_may_listen_on(const std::string& address, const Rendezvous& rendezvous,
                         const LaunchTable& table) {
  if (!rendezvous.is_private() && !is_loopback(address)) {
    table.bootstrap.require_secret_for(address);
  }
  // Between hosts, a secret that rank 0 has generated would have crossed the network unencrypted.
  const bool has_private_token = rendezvous.is_private() && is_loopback(address);
  if (table.settings.tls == TlsMode::required && !has_private_token &&
      table.bootstrap.secret.empty()) {
    throw Error(ErrorCode::invalid_argument, "launch",
                "TLS (ANTIPHON_TLS or `tls`) takes its keys from the job's secret, and none is "
                "set: give every rank the same ANTIPHON_SECRET or `secret`");
  }
}

/// Decodes the endpoint that `peer` has published. Both ends decide alike whether to encrypt.
TcpPeer decode_tcp_peer(const LaunchTable& table, PeerId self, const std::string& own_address,
                        PeerId peer, const std::string& packed) {
  const Fields fields = unpack(packed, 2);
  const std::string& address = fields[0];
  const bool shares_loopback = table.shares_loopback(self, peer);
  if (is_loopback(address) && !shares_loopback) {
    throw Error(
        ErrorCode::invalid_argument, "launch",
        fmt::format("rank {} listens on loopback (ANTIPHON_INTERFACE or `network_interface`), "
                    "where rank {} cannot reach it",
                    peer, self),
        {peer});
  }
  // The addresses are compared too, because clones of a running machine have the same `HostId`.
  const bool stays_on_host = shares_loopback && (own_address == address ||
                                                 is_loopback(own_address) || is_loopback(address));
  const TlsMode tls = table.settings.tls;
  return {
      {address, to_int(fields[1])},
      tls == TlsMode::automatic ? table.has_secret && !stays_on_host : tls == TlsMode::required};
}

/// If this rank reached rank 0 through NAT, it may be unable to reach the address that the ranks on
/// rank 0's host have published. It then connects to those ranks at the rendezvous' address.
void adjust_for_nat(Rendezvous& rendezvous, const LaunchTable& table, TcpPeers& peers) {
  const std::string master = rendezvous.master_address();
  if (master.empty() || !peers.contains(0) || master == table[0].local_address ||
      table.shares_loopback(0, rendezvous.rank())) {
    return;
  }
  const SocketAddress published = peers.at(0).endpoint;
  const SocketAddress translated{master, published.port};
  if (tcp::is_reachable(published)) {
    return;
  }
  if (!tcp::is_reachable(translated)) {
    throw Error(
        ErrorCode::system, "launch",
        fmt::format(
            "rank {} reached rank 0 at {}, but cannot connect to it at {} or {}: MASTER_ADDR must "
            "be an address at which every port of rank 0's host can be reached",
            rendezvous.rank(), master, to_string(published), to_string(translated)),
        {0});
  }
  for (auto& [id, peer] : peers) {
    if (peer.endpoint.address == published.address && table.shares_loopback(0, id)) {
      peer.endpoint.address = master;
    }
  }
}

}  // namespace

TcpLinks connect_tcp(Rendezvous& rendezvous, const LaunchTable& table,
                     const std::vector<PeerId>& peers, const Log& log) {
  const PeerId self = rendezvous.rank();
  std::optional<TcpListener> listener;
  std::string address;
  std::string own_endpoint;
  Fields endpoints = rendezvous.run_on_all([&] {
    if (!peers.empty()) {
      address = choose_listen_address(table, self);
      check_may_listen_on(address, rendezvous, table);
      own_endpoint = pack(
          Fields{address, std::to_string(listener.emplace(SocketAddress{address}).endpoint.port)});
    }
    return own_endpoint;
  });
  // As in `LaunchTable::gather`, a rank trusts only its local copy of what it has published.
  endpoints.at(static_cast<std::size_t>(self)) = own_endpoint;

  TcpLinks links;
  rendezvous.run_on_all([&] {
    if (peers.empty()) {
      return;
    }
    for (const PeerId peer : peers) {
      links.peers[peer] =
          decode_tcp_peer(table, self, address, peer, endpoints[static_cast<std::size_t>(peer)]);
    }
    adjust_for_nat(rendezvous, table, links.peers);
    // The secret is derived from everything that decides on encryption, so two ends that disagree
    // about encryption cannot connect.
    const Credentials credentials{
        Secret(table.secret.prove(pack(endpoints))),
        table.uses_user_store && table.bootstrap.same_user_only() && is_loopback(address)};
    links.transport = make_tcp_transport(
        std::move(*listener), {self, credentials, table.settings.connect_retry_time(), log},
        links.peers);
  });
  return links;
}

}  // namespace antiphon
