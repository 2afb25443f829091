#include "actors/api/launch/join.hpp"

#include "actors/api/launch/census.hpp"
#include "actors/api/launch/join_tcp.hpp"
#include "actors/api/launch/reasons.hpp"
#include "actors/api/runtime_state.hpp"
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

std::shared_ptr<detail::RuntimeState> join(Rendezvous& rendezvous, const RuntimeOptions& options) {
  const int rank = rendezvous.rank();
  const Census census = Census::take(rendezvous, options);
  RankConfig config;
  config.world = std::make_shared<Members>(rank, std::make_shared<std::vector<int>>(census.hosts));
  config.settings = census.settings;
  config.is_oversubscribed = census.is_oversubscribed;
  config.after_loss = rendezvous.after_loss();
  config.log = Log(rank, census.settings.log_level, options.log, config.completion_pool);
  for (const std::string& sentence : describe_unknown_variables()) {
    config.log.warning(sentence);
  }
  config.transports.push_back(std::make_unique<SelfTransport>(rank));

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
    config.heap = std::move(shared.heap);
    if (shared.transport) {
      for (int peer = 0; peer < rendezvous.size(); ++peer) {
        reasons.shares_memory[static_cast<std::size_t>(peer)] = shared.transport->serves(peer);
      }
      config.transports.push_back(std::move(shared.transport));
    }
  }
  NetworkLinks network = connect_network(rendezvous, census, reasons, config.log);
  if (network.transport) {
    config.transports.push_back(std::move(network.transport));
  }
  reasons.encrypted = std::move(network.encrypted);
  if (reasons.network_is_tcp()) {
    config.settings.network_chunk_bytes = max_tcp_body_bytes;
  }
  config.transport_reason = std::move(reasons);

  std::shared_ptr<detail::RuntimeState> engine;
  const Log log = config.log;
  rendezvous.together([&] {
    if (const std::string& directory = census.settings.trace_directory; !directory.empty()) {
      config.trace.emplace(directory, rank, census.admission.job_name, log, config.completion_pool);
    }
    engine = std::make_shared<detail::RuntimeState>(std::move(config));
    engine->loop().start();
  });
  log.info(fmt::format("joined a job of {} ranks, with {}", rendezvous.size(),
                       census.settings.common()));
  return engine;
}

}  // namespace antiphon
