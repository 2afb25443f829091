#pragma once

#include "runtime/loop/clock.hpp"
#include "transport/peer_id.hpp"

#include <cstdint>
#include <memory>
#include <string>

namespace antiphon {

class ServiceLink;

/// The settings of one end of a service's connection that the other end must respect. Unlike the
/// ranks of a job, a client and its server need not have the same settings.
struct ServiceLimits {
  std::uint64_t backlog_bytes = 0;
  std::uint64_t eager_limit = 0;
  Duration heartbeat_timeout{};
  /// The name that the other end must use in `speculative_stream`.
  PeerName sender_name{};
  std::uint32_t reserved = 0;
};

/// An authenticated connection between a service's client and its server, as one end sees it.
struct ServiceConnection {
  bool is_to_client = false;
  bool shares_memory = false;
  std::shared_ptr<ServiceLink> link;
  ServiceLimits own_limits;
  ServiceLimits peer_limits;
  std::string client_name;
  std::uint64_t server_id = 0;  ///< Random, and new for each server.
  /// At least this process's clock minus the peer's.
  Duration clock_offset{};
};

}  // namespace antiphon
