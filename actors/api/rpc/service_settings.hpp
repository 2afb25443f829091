#pragma once

#include "actors/api/runtime_state.hpp"
#include "transport/service/service_config.hpp"

#include <optional>
#include <string>

namespace antiphon {

/// The settings for a service's connections. `secret` is the server's or the channel's option.
/// Throws `Error`.
[[nodiscard]] ServiceConfig make_service_config(detail::RuntimeState& runtime,
                                                const std::optional<std::string>& secret);

/// Takes `operation` out of the world, so that no group's failure affects it.
void move_to_service_context(Operation& operation) noexcept;

}  // namespace antiphon
