#pragma once

#include <antiphon/store.hpp>

#include "transport/tcp/address.hpp"

#include <string>
#include <vector>

// The addresses of a job's listeners, in a user's store. They have the keys
// "antiphon/JOB/listeners/0", "…/1" and so on, and are never removed.

namespace antiphon {

/// What the keys of the job's addresses begin with.
[[nodiscard]] std::string listeners_prefix(const std::string& job_name);

void publish_listener(Store& store, const std::string& job_name, const std::string& address);

/// The addresses, newest first, without repeats.
[[nodiscard]] std::vector<SocketAddress> read_listeners(Store& store, const std::string& job_name);

}  // namespace antiphon
