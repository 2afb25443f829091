#pragma once

#include "transport/mpi/session.hpp"
#include "transport/transport.hpp"

#include <memory>
#include <vector>

namespace antiphon {

/// Links to `peers` that carry each frame as one MPI message. MPI cannot cancel a transfer, so the
/// links give MPI only their own buffers, never a user's.
std::unique_ptr<Transport> make_mpi_transport(std::shared_ptr<mpi::Communicator> communicator,
                                              const std::vector<PeerId>& peers);

}  // namespace antiphon
