#pragma once

#include "runtime/system/settings.hpp"
#include "transport/bootstrap/rank_claim.hpp"
#include "transport/bootstrap/rendezvous.hpp"
#include "transport/secret.hpp"
#include "transport/tcp/address.hpp"

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace antiphon {

struct TcpRendezvousConfig {
  [[nodiscard]] std::string name() const { return "the rendezvous at " + to_string(master); }
  [[nodiscard]] Credentials credentials() const {
    return {Secret(settings.secret), settings.same_user_only()};
  }

  RankClaim claim;
  SocketAddress master;  ///< Where rank 0 listens. The address may be a host name.
  std::optional<bool> one_host;
  BootstrapSettings settings;
  /// Further hosts on which rank 0 may be, if the launcher does not name rank 0's host.
  std::vector<std::string> other_hosts{};  // NOLINT(readability-redundant-member-init)
};

/// Opens a store rendezvous on a store that rank 0 serves over TCP. Blocks until all ranks have
/// arrived, in any order. Throws `Error`.
///
/// Rank 0 serves only while it is inside `all_gather` or the destructor. So between those calls it
/// must not wait for another rank.
std::unique_ptr<Rendezvous> open_tcp_rendezvous(TcpRendezvousConfig config);

}  // namespace antiphon
