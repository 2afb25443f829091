#pragma once

#include "transport/peer_id.hpp"

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace antiphon {

/// What a process needs in order to link to another that was not launched with it. It is sent as
/// its bytes.
struct Contact {
  static constexpr std::int32_t no_world_rank = -1;

  /// The IP address of the TCP port.
  [[nodiscard]] std::string address() const;
  /// Throws `Error` if `text` is too long.
  void set_address(std::string_view text);
  /// For errors: "process 4711 at 10.0.0.2", with the rank that it was launched as, if any.
  [[nodiscard]] std::string describe() const;

  [[nodiscard]] bool can_share_memory_with(const Contact& other) const noexcept {
    return host == other.host && local_socket != 0 && other.local_socket != 0;
  }

  PeerName name{};
  std::uint16_t port = 0;         ///< 0 if it has no TCP port.
  std::uint16_t is_loopback = 0;  ///< Only processes with the same `network` can reach the port.
  std::int32_t world_rank = no_world_rank;
  std::int32_t process_id = 0;
  std::uint64_t network = 0;            ///< Equal for processes that reach each other on loopback.
  std::uint64_t host = 0;               ///< Equal for processes that have the same `HostId`.
  std::uint64_t local_socket = 0;       ///< Identifies its `LocalListener`, or is 0 if it has none.
  std::array<char, 56> address_text{};  ///< Padded with NULs.
};

/// Why the two processes cannot be members of one group. Empty if they can.
[[nodiscard]] std::string why_cannot_link(const Contact& first, const Contact& second);

}  // namespace antiphon
