#pragma once

#include "runtime/futures/host.hpp"

#include <memory>
#include <vector>

// The runtimes of this process that have been launched and have not shut down.

namespace antiphon {

/// Adds a runtime to the list, and starts the monitor of its completion threads. If the process
/// exits with status 0, and the runtime is still listed after the program's static objects have
/// been destroyed, its `finish_at_exit` is called. Throws `std::bad_alloc`.
void add_live_runtime(const std::shared_ptr<detail::Host>& runtime);
void remove_live_runtime(const detail::Host& runtime) noexcept;
/// Oldest first. A forked child does not see its parent's runtimes.
[[nodiscard]] std::vector<std::shared_ptr<detail::Host>> live_runtimes();

/// Registers an exit handler that records the status for `is_exiting_with_failure`. The handler
/// runs before the destructors of the static objects that exist now.
void watch_exit_status() noexcept;
[[nodiscard]] bool is_exiting_with_failure() noexcept;

}  // namespace antiphon
