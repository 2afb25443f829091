#pragma once

#include <antiphon/options.hpp>

#include "transport/bootstrap/rendezvous.hpp"

#include <memory>

namespace antiphon {

namespace detail {
class RuntimeState;
}

/// Chooses a transport for each peer, connects them, and starts the rank. Every rank calls it. If
/// it throws on one, it throws on all.
std::shared_ptr<detail::RuntimeState> join(Rendezvous& rendezvous, const RuntimeOptions& options);

}  // namespace antiphon
