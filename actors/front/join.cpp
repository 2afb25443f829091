#include "actors/front/join.hpp"

#include "actors/front/engine.hpp"
#include "actors/protocol.hpp"
#include "transport/self_transport.hpp"
#include "transport/shm/heap.hpp"
#include "transport/shm/shm_transport.hpp"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <cstring>

namespace antiphon {
namespace {

void check_common_settings(const std::vector<std::string>& settings) {
  for (int rank = 0; const std::string& theirs : settings) {
    if (theirs != settings.front()) {
      throw Error(ErrorCode::mismatch, "launch",
                  fmt::format("the ranks' settings differ: rank 0 has {}, but rank {} has {}",
                              settings.front(), rank, theirs),
                  {0, rank});
    }
    ++rank;
  }
}

/// Whether the ranks on this machine outnumber the processors that they may run on.
bool find_whether_crowded(Rendezvous& rendezvous) {
  cpu_set_t own{};
  sched_getaffinity(0, sizeof own, &own);
  const std::string machine = machine_identity();
  cpu_set_t all{};
  int ranks = 0;
  for (const std::string& card : rendezvous.all_gather(text_of(object_bytes(own)) + machine)) {
    if (card.substr(sizeof own) == machine) {
      cpu_set_t theirs{};
      std::memcpy(&theirs, card.data(), sizeof theirs);
      CPU_OR(&all, &all, &theirs);
      ++ranks;
    }
  }
  return ranks > CPU_COUNT(&all);
}

/// The ranks that shared memory does not reach.
std::vector<int> remote_peers(const Wiring& wiring) {
  std::vector<int> peers;
  for (int peer = 0; peer < wiring.size; ++peer) {
    if (std::ranges::none_of(wiring.transports,
                             [&](auto& each) { return each->link_to(peer) != nullptr; })) {
      peers.push_back(peer);
    }
  }
  if (!peers.empty() && wiring.settings.transport == TransportKind::shm) {
    throw Error(
        ErrorCode::invalid_argument, "launch",
        fmt::format("the transport is shm (ANTIPHON_TRANSPORT or `transport`), but rank {} is "
                    "on another host than rank {}, or belongs to another user",
                    peers.front(), wiring.rank),
        peers);
  }
  return peers;
}

}  // namespace

std::shared_ptr<detail::Engine> join(Rendezvous& rendezvous, const RuntimeOptions& options) {
  Wiring wiring;
  wiring.rank = rendezvous.rank();
  wiring.size = rendezvous.size();
  check_common_settings(rendezvous.together([&] {
    wiring.settings = Settings::resolve(options);
    wiring.heap = std::make_shared<Heap>();
    wiring.transports.push_back(std::make_unique<SelfTransport>(wiring.rank));
    return fmt::format("protocol={} {}", protocol_version, wiring.settings.common());
  }));
  wiring.crowded = find_whether_crowded(rendezvous);

  if (wiring.size > 1 && wiring.settings.transport != TransportKind::mpi) {
    const auto hosts = rendezvous.together(host_identity);
    wiring.transports.push_back(connect_shared_memory(rendezvous, hosts, *wiring.heap));
  }

  std::shared_ptr<detail::Engine> engine;
  rendezvous.together([&] {
    if (const auto peers = remote_peers(wiring); !peers.empty()) {
      wiring.transports.push_back(rendezvous.connect_network(peers));
    }
    engine = std::make_shared<detail::Engine>(std::move(wiring));
    engine->loop().start();
  });
  return engine;
}

}  // namespace antiphon
