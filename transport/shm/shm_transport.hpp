#pragma once

#include "transport/transport.hpp"

#include <memory>
#include <span>
#include <string>
#include <vector>

namespace antiphon {

class Heap;
class Rendezvous;
class Secret;

/// What came of trying to share memory.
struct SharedMemory {
  /// Both null if this rank can share none.
  std::unique_ptr<Transport> transport;
  std::shared_ptr<Heap> heap;
  /// For each rank, the first thing that went wrong there, if anything did.
  std::vector<std::string> problems;
};

/// Tries to join the ranks whose entry in `hosts` equals this rank's, by rings in shared memory.
/// The transport serves those with which that has worked in both directions. Every rank of the job
/// calls it. It throws, on all, only for want of descriptors, which no other transport would mend.
SharedMemory connect_shared_memory(Rendezvous& rendezvous, std::span<const int> hosts,
                                   const Secret& secret);

}  // namespace antiphon
