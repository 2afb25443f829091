#pragma once

#include <compare>
#include <string>

namespace antiphon {

/// Where a process runs, as far as that decides whom it can share memory with. A host name would
/// not do: containers with the same one may share nothing.
struct Whereabouts {
  static Whereabouts of_this_process();

  /// Why the two cannot share memory, as a remark about `other`; empty if they may be able to.
  [[nodiscard]] std::string apart_from(const Whereabouts& other) const;
  /// Whether each can reach the other on loopback.
  [[nodiscard]] bool shares_loopback_with(const Whereabouts& other) const noexcept {
    return machine == other.machine && network == other.network;
  }

  friend auto operator<=>(const Whereabouts&, const Whereabouts&) = default;

  std::string machine;  ///< Equal for processes that run on the same kernel.
  std::string network;  ///< Abstract sockets belong to a network namespace.
  std::string user;
  std::string label;  ///< ANTIPHON_HOST_ID
};

}  // namespace antiphon
