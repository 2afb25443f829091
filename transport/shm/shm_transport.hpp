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

/// The result of `connect_shared_memory`.
struct SharedMemory {
  /// Both are null if this rank cannot use shared memory.
  std::unique_ptr<Transport> transport;
  std::shared_ptr<Heap> heap;
  /// For each rank, the reason for its first failure, or empty.
  std::vector<std::string> problems;
};

/// Tries to link this rank, through shared memory, to the ranks with the same entry in `hosts`. The
/// transport serves the peers with which that has worked in both directions. Every rank of the job
/// must call it. It throws, on all ranks, only if a rank runs out of descriptors, since any other
/// transport would need descriptors too.
SharedMemory connect_shared_memory(Rendezvous& rendezvous, std::span<const int> hosts,
                                   const Secret& secret);

}  // namespace antiphon
