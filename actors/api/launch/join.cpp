#include "actors/api/launch/join.hpp"

#include "actors/api/launch/join_tcp.hpp"
#include "actors/api/launch/launch_table.hpp"
#include "actors/api/runtime_state.hpp"
#include "transport/self_transport.hpp"
#include "transport/service/service_transport.hpp"
#include "transport/shm/joined_shm_transport.hpp"
#include "transport/shm/shm_transport.hpp"
#include "transport/tcp/tcp_transport.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <thread>

namespace antiphon {
namespace {

/// For each peer, the text that `Runtime::transport_reason` returns.
using TransportReasons = std::map<PeerId, std::string>;

constexpr const char* forced_by_setting = "it is set by ANTIPHON_TRANSPORT or `transport`";

std::string why_no_shared_memory(const LaunchTable& table, const SharedMemory& shared, PeerId self,
                                 PeerId peer) {
  if (const std::string difference = table[self].host.describe_difference(table[peer].host);
      !difference.empty()) {
    return "the peer " + difference;
  }
  for (const PeerId rank : {self, peer}) {
    if (const auto& problem = shared.problems[static_cast<std::size_t>(rank)]; !problem.empty()) {
      return fmt::format("rank {} {}", rank, problem);
    }
  }
  return "the peer's shared memory did not arrive";
}

/// Why the network links use TCP. Empty if they can use MPI.
std::string why_no_mpi(const LaunchTable& table) {
  return table.settings.tls == TlsMode::required ? "TLS was asked for" : table.mpi_problem;
}

const char* describe_tcp_encryption(const LaunchTable& table, bool is_encrypted, bool is_local) {
  return is_encrypted                         ? "encrypted"
         : table.settings.tls == TlsMode::off ? "not encrypted, since ANTIPHON_TLS or `tls` is 0"
         : table.has_secret || is_local       ? "not encrypted, since it stays on this host"
                                              : "not encrypted, since the job has no secret";
}

/// Adds the MPI or TCP transport for `peers`, and their reasons. Every rank must call it.
void connect_network(Rendezvous& rendezvous, const LaunchTable& table, const SharedMemory& shared,
                     const std::vector<PeerId>& peers, RankConfig& config,
                     TransportReasons& reasons) {
  const PeerId self = rendezvous.rank();
  const std::string mpi_problem = why_no_mpi(table);
  const bool uses_tcp = table.settings.transport == TransportKind::tcp || !mpi_problem.empty();
  TcpLinks links;
  if (uses_tcp) {
    links = connect_tcp(rendezvous, table, peers, config.log);
    config.settings.network_chunk_bytes = max_tcp_body_bytes;
  }
  if (!peers.empty()) {
    config.transports.push_back(uses_tcp ? std::move(links.transport)
                                         : rendezvous.connect_mpi(peers));
  }
  for (const PeerId peer : peers) {
    const std::string choice =
        table.settings.transport != TransportKind::automatic
            ? forced_by_setting
            : why_no_shared_memory(table, shared, self, peer) + ", and " +
                  (uses_tcp ? mpi_problem : "the job was started through MPI");
    reasons[peer] = choice + "; the link is " +
                    (uses_tcp ? describe_tcp_encryption(table, links.peers.at(peer).is_encrypted,
                                                        table.shares_loopback(self, peer))
                              : "not encrypted, unless MPI does so");
  }
}

/// Adds to `config` a link to every rank. Every rank must call it.
void connect_transports(Rendezvous& rendezvous, const LaunchTable& table, RankConfig& config) {
  const PeerId self = rendezvous.rank();
  const TransportKind choice = table.settings.transport;
  SharedMemory shared;
  if (choice == TransportKind::automatic || choice == TransportKind::shm) {
    shared = connect_shared_memory(rendezvous, table.host_numbers, table.secret);
  }
  TransportReasons reasons{{self, "the peer is this rank"}};
  std::vector<PeerId> remote;
  for (PeerId peer = 0; peer < rendezvous.size(); ++peer) {
    if (shared.transport && shared.transport->serves(peer)) {
      reasons[peer] = choice == TransportKind::shm
                          ? forced_by_setting
                          : "the peer is on this host, and its memory could be mapped";
    } else if (peer != self) {
      remote.push_back(peer);
    }
  }
  config.heap = shared.heap;
  config.transports.push_back(std::make_unique<SelfTransport>(self));
  if (shared.transport) {
    config.transports.push_back(std::move(shared.transport));
  }

  if (choice != TransportKind::shm) {
    connect_network(rendezvous, table, shared, remote, config, reasons);
  } else {
    rendezvous.run_on_all([&] {
      if (!remote.empty()) {
        throw Error(
            ErrorCode::invalid_argument, "launch",
            fmt::format("the transport is shm (ANTIPHON_TRANSPORT or `transport`), but rank {} "
                        "cannot share memory with rank {}: {}",
                        self, remote[0], why_no_shared_memory(table, shared, self, remote[0])),
            remote);
      }
    });
  }
  config.transport_reason = [all = std::move(reasons)](PeerId peer) { return all.at(peer); };
}

/// If the user has set a secret, adds the transports for peers that join later. They have no socket
/// until the first `regroup` or `join_job`.
void prepare_for_newcomers(const LaunchTable& table, PeerId self, RankConfig& config) {
  if (table.bootstrap.secret.empty()) {
    return;
  }
  const Settings& settings = table.settings;
  const Secret secret(table.bootstrap.secret);
  const Secret link_secret(secret.prove("links of the job " + table.bootstrap.job_name));
  const bool spans_hosts = std::ranges::any_of(table.entries, [&](const LaunchTable::Entry& entry) {
    return !entry.host.shares_loopback_with(table[self].host);
  });
  PortOpener::Config ports{.uses_shared_memory = config.heap != nullptr,
                           .uses_tcp = settings.transport != TransportKind::shm,
                           .network_interface = table.bootstrap.network_interface,
                           .launch_address = spans_hosts ? choose_listen_address(table, self) : ""};
  if (ports.uses_shared_memory) {
    config.transports.push_back(make_joined_shm_transport(link_secret, config.heap));
  }
  if (ports.uses_tcp) {
    config.transports.push_back(make_joined_tcp_transport(
        {0, {link_secret}, settings.connect_retry_time(), config.log}, settings.tls));
  }

  // A newcomer has no MPI links, so to it `mpi` and `auto` are the same choice.
  Settings shared = settings;
  if (shared.transport == TransportKind::mpi) {
    shared.transport = TransportKind::automatic;
  }
  std::string described = shared.describe_shared();
  if (settings.eager_limit() < settings.inline_bytes) {
    described += fmt::format(" max_message_bytes={}", settings.eager_limit());
  }
  config.joins = {{secret,
                   {protocol_version, table.bootstrap.job_name, std::move(described)},
                   settings.heartbeat_timeout.length()},
                  std::make_shared<PortOpener>(std::move(ports))};
}

}  // namespace

std::shared_ptr<detail::RuntimeState> join(Rendezvous& rendezvous, const RuntimeOptions& options) {
  const int rank = rendezvous.rank();
  const LaunchTable table = LaunchTable::gather(rendezvous, options);
  RankConfig config;
  config.world =
      std::make_shared<Members>(rank, std::make_shared<std::vector<int>>(table.host_numbers));
  std::memcpy(&config.job_id, table.secret.prove("job id").data(), sizeof config.job_id);
  config.settings = table.settings;
  config.processors = static_cast<int>(std::thread::hardware_concurrency());
  config.is_oversubscribed = table.is_oversubscribed;
  config.is_throttled = table.is_throttled;
  config.after_loss = rendezvous.peer_loss_handler();
  // Every process that may become a newcomer is rank 0 of its own world.
  const bool may_join = table.entries.size() == 1 && !table.bootstrap.secret.empty();
  config.log =
      Log(rank, table.settings.log_level,
          !options.log && may_join ? print_with_process_id : options.log, config.completion_pool);
  const Log log = config.log;
  for (const std::string& warning : describe_unknown_variables()) {
    log.warning(warning);
  }
  connect_transports(rendezvous, table, config);

  std::shared_ptr<detail::RuntimeState> state;
  rendezvous.run_on_all([&] {
    prepare_for_newcomers(table, rank, config);
    config.joins.bootstrap = table.bootstrap;
    config.transports.push_back(make_service_transport());
    if (const std::string& directory = table.settings.trace_directory; !directory.empty()) {
      config.trace.emplace(directory, rank, table.bootstrap.job_name, log, config.completion_pool);
    }
    if (const std::string& directory = table.settings.flight_record_directory; !directory.empty()) {
      config.flight_record_file.emplace(directory, rank, log, config.completion_pool);
    }
    state = std::make_shared<detail::RuntimeState>(std::move(config));
    state->loop().start();
  });
  log.info(fmt::format("joined a job of {} ranks, with {}", rendezvous.size(),
                       table.settings.describe_shared()));
  return state;
}

}  // namespace antiphon
