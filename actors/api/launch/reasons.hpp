#pragma once

#include "actors/api/launch/census.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <vector>

namespace antiphon {

/// Why each peer has the transport that it has. It holds no secret, and lasts as the runtime does.
struct Reasons {
  int rank;
  TransportKind choice;
  TlsMode tls;
  bool has_secret;
  std::vector<Census::Entry> ranks;
  std::vector<std::string> shm_problems;
  std::vector<bool> shares_memory;
  std::vector<bool> encrypted;  ///< By peer, if the network is TCP.

  /// The first, since MPI links need every rank.
  [[nodiscard]] std::string mpi_problem() const {
    const auto unable =
        std::ranges::find_if(ranks, [](auto& each) { return !each.mpi_problem.empty(); });
    return unable != ranks.end() ? unable->mpi_problem : "";
  }

  [[nodiscard]] bool network_is_tcp() const {
    return choice == TransportKind::tcp || tls == TlsMode::required || !mpi_problem().empty();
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

  [[nodiscard]] std::string why_this_transport(int peer) const {
    if (choice != TransportKind::automatic) {
      return "ANTIPHON_TRANSPORT or `transport` says so";
    }
    if (shares_memory[static_cast<std::size_t>(peer)]) {
      return "the peer is on this host, and its memory could be mapped";
    }
    const std::string problem = tls == TlsMode::required ? "TLS was asked for" : mpi_problem();
    return why_no_shared_memory(peer) + ", and " +
           (problem.empty() ? "the job was started through MPI" : problem);
  }

  /// For a peer that the network serves.
  [[nodiscard]] std::string_view encryption(int peer) const {
    if (!network_is_tcp()) {
      return "not encrypted, unless MPI does so";
    }
    if (encrypted[static_cast<std::size_t>(peer)]) {
      return "encrypted";
    }
    if (tls == TlsMode::off) {
      return "not encrypted, since ANTIPHON_TLS or `tls` is 0";
    }
    const bool is_same_host =
        ranks[static_cast<std::size_t>(rank)].whereabouts.shares_loopback_with(
            ranks[static_cast<std::size_t>(peer)].whereabouts);
    return has_secret || is_same_host ? "not encrypted, since it stays on this host"
                                      : "not encrypted, since the job has no secret";
  }

  std::string operator()(int peer) const {
    if (peer == rank) {
      return "the peer is this rank";
    }
    return shares_memory[static_cast<std::size_t>(peer)]
               ? why_this_transport(peer)
               : fmt::format("{}; the link is {}", why_this_transport(peer), encryption(peer));
  }
};

}  // namespace antiphon
