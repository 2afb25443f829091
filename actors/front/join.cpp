#include "actors/front/join.hpp"

#include "actors/front/census.hpp"
#include "actors/front/engine.hpp"
#include "transport/rendezvous/fields.hpp"
#include "transport/self_transport.hpp"
#include "transport/shm/shm_transport.hpp"
#include "transport/tcp/tcp_transport.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

namespace antiphon {
namespace {

/// Why each peer has the transport that it has. It holds no secret, and lasts as the runtime does.
struct Reasons {
  int rank;
  TransportKind choice;
  bool tls;
  std::vector<Census::Entry> ranks;
  std::vector<std::string> shm_problems;
  std::vector<bool> shares_memory;

  /// The first, since MPI links need every rank.
  [[nodiscard]] std::string mpi_problem() const {
    const auto unable =
        std::ranges::find_if(ranks, [](auto& each) { return !each.mpi_problem.empty(); });
    return unable != ranks.end() ? unable->mpi_problem : "";
  }

  [[nodiscard]] bool network_is_tcp() const {
    return choice == TransportKind::tcp || tls || !mpi_problem().empty();
  }

  [[nodiscard]] std::string why_no_shared_memory(int peer) const {
    const auto entry = [](const auto& all, int index) {
      return all[static_cast<std::size_t>(index)];
    };
    const std::string apart =
        entry(ranks, rank).whereabouts.apart_from(entry(ranks, peer).whereabouts);
    if (!apart.empty()) {
      return "the peer " + apart;
    }
    const int culprit = entry(shm_problems, rank).empty() ? peer : rank;
    const std::string problem = entry(shm_problems, culprit);
    return problem.empty() ? "the peer's shared memory did not arrive"
                           : fmt::format("rank {} {}", culprit, problem);
  }

  std::string operator()(int peer) const {
    if (peer == rank) {
      return "the peer is this rank";
    }
    if (choice != TransportKind::automatic) {
      return "ANTIPHON_TRANSPORT or `transport` says so";
    }
    if (shares_memory[static_cast<std::size_t>(peer)]) {
      return "the peer is on this host, and its memory could be mapped";
    }
    const std::string problem = tls ? "TLS was asked for" : mpi_problem();
    return why_no_shared_memory(peer) + ", and " +
           (problem.empty() ? "the job was started through MPI" : problem);
  }
};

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

/// Every rank calls it. Returns null if this one has no `peers`.
std::unique_ptr<Transport> connect_tcp(Rendezvous& rendezvous, const Census& census,
                                       const std::vector<int>& peers, const Log& log) {
  std::optional<TcpListener> listener;
  const auto cards = rendezvous.together([&] {
    if (peers.empty()) {
      return std::string();
    }
    const std::string address = choose_address(census, rendezvous.rank());
    if (!rendezvous.is_private() && !is_loopback(address)) {
      census.admission.require_secret_for(address);
    }
    // A secret that rank 0 has made up would itself have crossed the network.
    const bool has_private_token = rendezvous.is_private() && is_loopback(address);
    if (census.settings.tls && !has_private_token && census.admission.secret.empty()) {
      throw Error(ErrorCode::invalid_argument, "launch",
                  "TLS (ANTIPHON_TLS or `tls`) takes its keys from the job's secret, and there is "
                  "none: give every rank the same ANTIPHON_SECRET or `secret`");
    }
    listener.emplace(address);
    return pack(Fields{address, std::to_string(listener->endpoint.port)});
  });
  std::unique_ptr<Transport> transport;
  rendezvous.together([&] {
    std::vector<Endpoint> endpoints(cards.size());
    for (const int peer : peers) {
      const auto index = static_cast<std::size_t>(peer);
      const Fields card = unpack(cards[index], 2);
      const Whereabouts& own =
          census.ranks[static_cast<std::size_t>(rendezvous.rank())].whereabouts;
      if (is_loopback(card[0]) && !own.shares_loopback_with(census.ranks[index].whereabouts)) {
        throw Error(
            ErrorCode::invalid_argument, "launch",
            fmt::format("rank {} listens on loopback (ANTIPHON_INTERFACE or `network_interface`), "
                        "where rank {} cannot reach it",
                        peer, rendezvous.rank()),
            {peer});
      }
      endpoints[index] = {card[0], number_in(card[1])};
    }
    if (listener) {
      // A little less than the heartbeats allow, since the reason that a call gives says more.
      const Duration patience = std::min<Duration>(
          census.settings.heartbeat_timeout.length() / 10 * 9, std::chrono::hours(1));
      transport = make_tcp_transport(
          std::move(*listener), {rendezvous.rank(), std::move(endpoints), census.secret, patience},
          census.settings.tls, log);
    }
  });
  return transport;
}

/// Links to the ranks that shared memory does not reach, or null if there are none.
std::unique_ptr<Transport> connect_network(Rendezvous& rendezvous, const Census& census,
                                           const Reasons& reasons, const Log& log) {
  std::vector<int> peers;
  for (int peer = 0; peer < rendezvous.size(); ++peer) {
    if (peer != reasons.rank && !reasons.shares_memory[static_cast<std::size_t>(peer)]) {
      peers.push_back(peer);
    }
  }
  if (reasons.choice == TransportKind::shm) {
    rendezvous.together([&] {
      if (!peers.empty()) {
        throw Error(
            ErrorCode::invalid_argument, "launch",
            fmt::format("the transport is shm (ANTIPHON_TRANSPORT or `transport`), but rank {} "
                        "cannot share memory with rank {}: {}",
                        reasons.rank, peers.front(), reasons.why_no_shared_memory(peers.front())),
            peers);
      }
    });
    return nullptr;
  }
  if (reasons.network_is_tcp()) {
    return connect_tcp(rendezvous, census, peers, log);
  }
  return peers.empty() ? nullptr : rendezvous.connect_mpi(peers);
}

}  // namespace

std::shared_ptr<detail::Engine> join(Rendezvous& rendezvous, const RuntimeOptions& options) {
  const int rank = rendezvous.rank();
  const Census census = Census::take(rendezvous, options);
  Wiring wiring;
  wiring.world = std::make_shared<Team>(rank, std::make_shared<std::vector<int>>(census.hosts));
  wiring.settings = census.settings;
  wiring.crowded = census.crowded;
  wiring.after_loss = rendezvous.after_loss();
  wiring.log = Log(rank, census.settings.log_level, options.log, wiring.completion_pool);
  wiring.transports.push_back(std::make_unique<SelfTransport>(rank));

  Reasons reasons{rank,
                  census.settings.transport,
                  census.settings.tls,
                  census.ranks,
                  {},
                  std::vector<bool>(census.ranks.size())};
  if (reasons.choice == TransportKind::automatic || reasons.choice == TransportKind::shm) {
    SharedMemory shared = connect_shared_memory(rendezvous, census.hosts, census.secret);
    reasons.shm_problems = std::move(shared.problems);
    wiring.heap = std::move(shared.heap);
    if (shared.transport) {
      for (int peer = 0; peer < rendezvous.size(); ++peer) {
        reasons.shares_memory[static_cast<std::size_t>(peer)] = shared.transport->serves(peer);
      }
      wiring.transports.push_back(std::move(shared.transport));
    }
  }
  if (auto network = connect_network(rendezvous, census, reasons, wiring.log)) {
    wiring.transports.push_back(std::move(network));
  }
  if (reasons.network_is_tcp()) {
    wiring.settings.network_chunk_bytes = max_tcp_body_bytes;
  }
  wiring.transport_reason = std::move(reasons);

  std::shared_ptr<detail::Engine> engine;
  const Log log = wiring.log;
  rendezvous.together([&] {
    if (const std::string& directory = census.settings.trace_directory; !directory.empty()) {
      wiring.trace.emplace(directory, rank, census.admission.job_name, log, wiring.completion_pool);
    }
    engine = std::make_shared<detail::Engine>(std::move(wiring));
    engine->loop().start();
  });
  log.info(fmt::format("joined a job of {} ranks, with {}", rendezvous.size(),
                       census.settings.common()));
  return engine;
}

}  // namespace antiphon
