#pragma once

#include "runtime/system/cgroup.hpp"
#include "runtime/system/settings.hpp"
#include "transport/bootstrap/host_id.hpp"
#include "transport/bootstrap/rendezvous.hpp"
#include "transport/secret.hpp"

#include <string>
#include <vector>

namespace antiphon {

/// What the launched ranks learn about each other before they choose their transports.
struct LaunchTable {
  struct Entry {
    HostId host;
    std::string local_address;  ///< The address by which the rank reached the rendezvous, if known.
  };

  /// Every rank must call it. Throws on all ranks if their settings are invalid or differ.
  static LaunchTable gather(Rendezvous& rendezvous, const RuntimeOptions& options,
                            const Cgroup& cgroup = Cgroup::of_this_process());

  [[nodiscard]] const Entry& operator[](PeerId peer) const {
    return entries[static_cast<std::size_t>(peer)];
  }
  [[nodiscard]] bool shares_loopback(PeerId first, PeerId second) const {
    return (*this)[first].host.shares_loopback_with((*this)[second].host);
  }

  Settings settings;
  BootstrapSettings bootstrap;
  std::vector<Entry> entries;  ///< By world rank.
  /// A number for each rank. Ranks with equal numbers may be able to share memory.
  std::vector<int> host_numbers;
  /// Why some rank cannot have links over MPI. Empty if every rank can.
  std::string mpi_problem;
  /// Whether this machine has more ranks than the processors that those ranks may run on.
  bool is_oversubscribed = false;
  /// Whether this machine has more ranks than this rank's CPU quota has processors.
  bool is_throttled = false;
  /// Unique to this launch, so that a rank of another launch cannot pass for a peer. It is derived
  /// from all the entries, so two ranks share it only if they received the same entries.
  Secret secret;
  /// Whether the user gave a secret, or rank 0 generated one and could pass it on privately.
  bool has_secret = false;
  /// Whether the ranks met at a user's store, where other users may have read rank 0's token.
  bool uses_user_store = false;
};

}  // namespace antiphon
