#pragma once

#include <antiphon/options.hpp>

#include "transport/bootstrap/rendezvous.hpp"

#include <memory>

namespace antiphon {

namespace detail {
class RuntimeState;
}

/// Chooses a transport for each peer, connects the transports, and starts the rank. Every rank must
/// call it. If it throws on one rank, it throws on all ranks.
std::shared_ptr<detail::RuntimeState> join(Rendezvous& rendezvous, const RuntimeOptions& options);

}  // namespace antiphon
