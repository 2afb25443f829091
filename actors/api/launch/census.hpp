#pragma once

#include "runtime/system/settings.hpp"
#include "transport/bootstrap/rendezvous.hpp"
#include "transport/bootstrap/whereabouts.hpp"
#include "transport/secret.hpp"

#include <string>
#include <vector>

namespace antiphon {

/// What the ranks learn of each other before they choose their transports.
struct Census {
  struct Entry {
    Whereabouts whereabouts;
    std::string local_address;  ///< By which it reached the rendezvous, if it knows.
    std::string mpi_problem;    ///< Why it can have no links over MPI, if so.
  };

  /// Every rank calls it. Throws, on all, if their settings are bad or differ.
  static Census take(Rendezvous& rendezvous, const RuntimeOptions& options);

  Settings settings;
  Admission admission;
  std::vector<Entry> ranks;
  /// A number for each rank, equal for those that may be able to share memory.
  std::vector<int> hosts;
  /// Whether the ranks on this machine outnumber the processors that they may run on.
  bool is_oversubscribed = false;
  /// Of this launch alone, so that no rank of another can be mistaken for a peer.
  /// It depends on all that the ranks told each other, so only ranks that heard the same share it.
  Secret secret;
  /// Whether the user gave a secret, or rank 0 could make one up and pass it privately.
  bool has_secret = false;
  /// Whether the ranks met at a store, from which other users may have read rank 0's secret.
  bool met_at_store = false;
};

}  // namespace antiphon
