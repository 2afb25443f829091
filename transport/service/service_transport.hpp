#pragma once

#include "transport/transport.hpp"

#include <memory>

namespace antiphon {

/// Links to the clients and servers of services, over shared memory or TCP. It takes links that are
/// already connected, and opens no descriptor until the first of them.
std::unique_ptr<Transport> make_service_transport();

}  // namespace antiphon
