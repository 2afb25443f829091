#pragma once

#include "transport/tcp/address.hpp"

#include <optional>
#include <vector>

namespace antiphon::tcp {

/// The first of `endpoints` that accepts a connection. It blocks for a few seconds on each one that
/// does not answer, and sends no data.
[[nodiscard]] std::optional<SocketAddress> first_reachable(
    const std::vector<SocketAddress>& endpoints);

}  // namespace antiphon::tcp
