#include "actors/api/launch/join_tcp.hpp"

#include "transport/bootstrap/fields.hpp"
#include "transport/tcp/reachability.hpp"
#include "transport/tcp/tcp_transport.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

namespace antiphon {

namespace {

/// The address at which this rank's TCP peers are to find it.
std::string choose_address(const Census& census, int rank) {
  if (!census.admission.network_interface.empty()) {
    return address_of_interface(census.admission.network_interface);
  }
  const Census::Entry& own = census.ranks[static_cast<std::size_t>(rank)];
  const auto is_neighbour = [&](const Census::Entry& other) {
    return own.whereabouts.shares_loopback_with(other.whereabouts);
  };
  if (std::ranges::all_of(census.ranks, is_neighbour)) {
    return is_loopback(own.local_address) ? own.local_address : "127.0.0.1";
  }
  const auto leads_out = [&](const Census::Entry& other) {
    return is_neighbour(other) && !other.local_address.empty() && !is_loopback(other.local_address);
  };
  // Those on rank 0's host have reached it by some short cut, but it has seen the others arrive.
  const auto guide = std::ranges::find_if(census.ranks, leads_out);
  if (leads_out(own) && guide != census.ranks.begin()) {
    return own.local_address;
  }
  return guide != census.ranks.end() ? guide->local_address : default_address();
}

const Whereabouts& whereabouts_of(const Census& census, int rank) {
  return census.ranks[static_cast<std::size_t>(rank)].whereabouts;
}

/// Gives the same answer at both ends. The addresses count too, because machines that were cloned
/// from a running one have the same `Whereabouts`.
bool is_encrypted(const Census& census, bool shares_loopback, const std::string& own,
                  const std::string& theirs) {
  if (census.settings.tls != TlsMode::automatic) {
    return census.settings.tls == TlsMode::required;
  }
  const bool stays_on_host =
      shares_loopback && (own == theirs || is_loopback(own) || is_loopback(theirs));
  return census.has_secret && !stays_on_host;
}

/// If this rank reached rank 0 through NAT, the ranks of that host advertise an address that may
/// lead nowhere from here. They are then called at the address that did.
void allow_for_nat(Rendezvous& rendezvous, const Census& census,
                   std::vector<SocketAddress>& endpoints) {
  const std::string called = rendezvous.master_address();
  const SocketAddress advertised = endpoints.front();
  const Whereabouts& master = whereabouts_of(census, 0);
  if (called.empty() || advertised.address.empty() ||
      called == census.ranks.front().local_address ||
      master.shares_loopback_with(whereabouts_of(census, rendezvous.rank()))) {
    return;
  }
  const SocketAddress translated{called, advertised.port};
  const auto reachable = tcp::first_reachable({advertised, translated});
  if (!reachable) {
    throw Error(
        ErrorCode::system, "launch",
        fmt::format(
            "rank {} met rank 0 at {}, but cannot connect to it at {} or {}: "
            "MASTER_ADDR must be an address at which every port of rank 0's host can be reached",
            rendezvous.rank(), called, to_string(advertised), to_string(translated)),
        {0});
  }
  for (int peer = 0; SocketAddress & endpoint : endpoints) {
    if (endpoint.address == advertised.address &&
        master.shares_loopback_with(whereabouts_of(census, peer))) {
      endpoint.address = reachable->address;
    }
    ++peer;
  }
}

/// `cards` has the address and port of each rank that listens.
Directory make_directory(Rendezvous& rendezvous, const Census& census, const Fields& cards,
                         const std::vector<int>& peers, const std::string& own_address) {
  const int rank = rendezvous.rank();
  Directory directory{
      .rank = rank,
      .endpoints = std::vector<SocketAddress>(cards.size()),
      .encrypted = std::vector<bool>(cards.size()),
      // The secret covers all that decides on encryption, so two ends that differ cannot connect.
      .credentials = {Secret(census.secret.prove(pack(cards))),
                      census.met_at_store && census.admission.same_user_only() &&
                          is_loopback(own_address)},
      // A little less than the heartbeats allow, since the reason that a call gives says more.
      .patience = std::min<Duration>(census.settings.heartbeat_timeout.length() / 10 * 9,
                                     std::chrono::hours(1))};
  for (const int peer : peers) {
    const auto index = static_cast<std::size_t>(peer);
    const Fields card = unpack(cards[index], 2);
    const bool shares_loopback =
        whereabouts_of(census, rank).shares_loopback_with(whereabouts_of(census, peer));
    if (is_loopback(card[0]) && !shares_loopback) {
      throw Error(
          ErrorCode::invalid_argument, "launch",
          fmt::format("rank {} listens on loopback (ANTIPHON_INTERFACE or `network_interface`), "
                      "where rank {} cannot reach it",
                      peer, rank),
          {peer});
    }
    directory.endpoints[index] = {card[0], number_in(card[1])};
    directory.encrypted[index] = is_encrypted(census, shares_loopback, own_address, card[0]);
  }
  allow_for_nat(rendezvous, census, directory.endpoints);
  return directory;
}

}  // namespace

NetworkLinks connect_tcp(Rendezvous& rendezvous, const Census& census,
                         const std::vector<int>& peers, const Log& log) {
  std::optional<TcpListener> listener;
  std::string own_card;
  Fields cards = rendezvous.together([&] {
    if (peers.empty()) {
      return own_card;
    }
    const std::string address = choose_address(census, rendezvous.rank());
    if (!rendezvous.is_private() && !is_loopback(address)) {
      census.admission.require_secret_for(address);
    }
    // A secret that rank 0 has made up would itself have crossed the network.
    const bool has_private_token = rendezvous.is_private() && is_loopback(address);
    if (census.settings.tls == TlsMode::required && !has_private_token &&
        census.admission.secret.empty()) {
      throw Error(ErrorCode::invalid_argument, "launch",
                  "TLS (ANTIPHON_TLS or `tls`) takes its keys from the job's secret, and there is "
                  "none: give every rank the same ANTIPHON_SECRET or `secret`");
    }
    listener.emplace(address);
    own_card = pack(Fields{address, std::to_string(listener->endpoint.port)});
    return own_card;
  });
  // From memory, so that altering a card for every rank alike still gives different secrets.
  cards.at(static_cast<std::size_t>(rendezvous.rank())) = own_card;
  NetworkLinks links;
  rendezvous.together([&] {
    if (listener) {
      Directory directory =
          make_directory(rendezvous, census, cards, peers, listener->endpoint.address);
      links.encrypted = directory.encrypted;
      links.transport = make_tcp_transport(std::move(*listener), std::move(directory), log);
    }
  });
  return links;
}

}  // namespace antiphon
