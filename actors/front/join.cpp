#include "actors/front/join.hpp"

#include "actors/front/census.hpp"
#include "actors/front/engine.hpp"
#include "actors/front/join_tcp.hpp"
#include "actors/front/reasons.hpp"
#include "transport/self_transport.hpp"
#include "transport/shm/shm_transport.hpp"
#include "transport/tcp/tcp_transport.hpp"

#include <fmt/core.h>

namespace antiphon {
namespace {

/// Links to the ranks that shared memory does not reach.
NetworkLinks connect_network(Rendezvous& rendezvous, const Census& census, const Reasons& reasons,
                             const Log& log) {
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
    return {};
  }
  if (reasons.network_is_tcp()) {
    return connect_tcp(rendezvous, census, peers, log);
  }
  return {peers.empty() ? nullptr : rendezvous.connect_mpi(peers), {}};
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
  for (const std::string& sentence : describe_unknown_variables()) {
    wiring.log.warning(sentence);
  }
  wiring.transports.push_back(std::make_unique<SelfTransport>(rank));

  Reasons reasons{rank,
                  census.settings.transport,
                  census.settings.tls,
                  census.has_secret,
                  census.ranks,
                  {},
                  std::vector<bool>(census.ranks.size()),
                  {}};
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
  NetworkLinks network = connect_network(rendezvous, census, reasons, wiring.log);
  if (network.transport) {
    wiring.transports.push_back(std::move(network.transport));
  }
  reasons.encrypted = std::move(network.encrypted);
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
