#pragma once

#include "transport/secret.hpp"
#include "transport/transport.hpp"

#include <memory>

namespace antiphon {

class Heap;

/// Links to joined peers on this host, through shared memory. Each link has memory of its own,
/// which is freed with the link. The peers must prove `secret`, and may read `heap`.
std::unique_ptr<Transport> make_joined_shm_transport(Secret secret, std::shared_ptr<Heap> heap);

}  // namespace antiphon
