#pragma once

#include "runtime/host.hpp"

#include <memory>
#include <vector>

// The runtimes of this process that have been launched and have not shut down.

namespace antiphon {

/// Adds a runtime to the list. If it is still listed when the process calls `exit(0)`, its
/// `finish_at_exit` is called.
void add_live_host(const std::shared_ptr<detail::Host>& host);
void remove_live_host(const detail::Host& host) noexcept;
/// Oldest first. A forked child does not see those of its parent.
[[nodiscard]] std::vector<std::shared_ptr<detail::Host>> live_hosts();

}  // namespace antiphon
