#pragma once

#include "runtime/system/hash.hpp"

#include <compare>
#include <string>

namespace antiphon {

/// Identifies the processes that can share memory. A host name is not enough: two containers can
/// have the same name and share nothing.
struct HostId {
  static HostId of_this_process();

  /// Why `other` cannot share memory with this process, as in "is on another host". Empty if
  /// sharing may be possible.
  [[nodiscard]] std::string describe_difference(const HostId& other) const;
  /// Whether the two processes can reach each other on loopback.
  [[nodiscard]] bool shares_loopback_with(const HostId& other) const noexcept {
    return machine == other.machine && network == other.network;
  }

  /// Equal for processes that reach each other on loopback.
  [[nodiscard]] std::uint64_t network_number() const {
    return hash_combine(hash_combine(0, machine), network);
  }
  /// Equal for processes that have the same `HostId`.
  [[nodiscard]] std::uint64_t host_number() const {
    return hash_combine(hash_combine(network_number(), user + '/'), label);
  }

  friend auto operator<=>(const HostId&, const HostId&) = default;

  std::string machine;  ///< Equal for processes that run on the same kernel.
  std::string network;  ///< The network namespace, which is the scope of abstract sockets.
  std::string user;
  std::string label;  ///< ANTIPHON_HOST_ID
};

}  // namespace antiphon
