#pragma once

#include "transport/transport.hpp"

#include <memory>
#include <string>
#include <vector>

namespace antiphon {

class Heap;
class Rendezvous;

/// Joins the ranks whose entry in `hosts` equals this rank's, by rings in shared memory. Every
/// rank of the job calls it, and all throw if one fails.
std::unique_ptr<Transport> connect_shared_memory(Rendezvous& rendezvous,
                                                 const std::vector<std::string>& hosts,
                                                 const Heap& heap);

/// Equal for processes that can reach each other's local sockets, and belong to the same user.
std::string host_identity();

/// Equal for processes that run on the same kernel, and so compete for the same processors.
std::string machine_identity();

}  // namespace antiphon
