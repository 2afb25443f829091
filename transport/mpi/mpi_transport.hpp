#pragma once

#include "transport/mpi/session.hpp"
#include "transport/transport.hpp"

#include <memory>
#include <vector>

namespace antiphon {

/// Links to `peers` that carry each frame as one MPI message. MPI cannot cancel a transfer, so it
/// only ever sees the transport's own buffers.
std::unique_ptr<Transport> make_mpi_transport(std::shared_ptr<mpi::Communicator> communicator,
                                              const std::vector<int>& peers);

}  // namespace antiphon
