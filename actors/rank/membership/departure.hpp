#pragma once

#include "actors/messages.hpp"

#include <cstdint>
#include <string>

namespace antiphon {

/// What is known of a peer that has gone. A quorum leaves out only `left` and `exited` peers.
enum class PeerState : std::uint8_t {
  left,             ///< It said that it was shutting down.
  failed,           ///< It said that it was shutting down because of a failure.
  exited,           ///< Its process ended without a shutdown.
  never_connected,  ///< It had shut down or exited before this rank first connected to it.
  timed_out,        ///< It may be alive, but has been evicted for not answering.
  partitioned,      ///< It may be working with other ranks, but no longer with this one.
};

/// Why a peer will post nothing more.
struct Departure {
  /// The departure of a peer that has announced its shutdown.
  [[nodiscard]] static Departure from_shutdown(ShutdownReason reason) {
    const auto failed = [](const char* text) {
      return Departure{ErrorCode::peer_lost, text, PeerState::failed};
    };
    switch (reason) {
      case ShutdownReason::normal: return {ErrorCode::peer_left, "has shut down"};
      case ShutdownReason::runtime_failed:
        return failed("has failed: an error stopped its runtime");
      case ShutdownReason::undelivered:
        return failed(
            "has failed: it ended, or its shutdown timed out, before all its messages were "
            "received");
      default: return failed("has failed: its program shut down because of an exception or error");
    }
  }

  [[nodiscard]] bool may_be_alive() const noexcept {
    return state == PeerState::timed_out || state == PeerState::partitioned;
  }

  /// The failure of an operation of `members` that needed the departed `peer`.
  [[nodiscard]] Error error_in(const Members& members, PeerId peer) const {
    return code == ErrorCode::shutdown ? failure(code, what_happened)
                                       : failure(code, members.describe(peer) + " " + what_happened,
                                                 {members.display_rank(members.rank_of(peer))});
  }

  ErrorCode code;
  std::string what_happened;  ///< Follows the peer's name: "has shut down".
  PeerState state = PeerState::left;
};

/// What operations fail with once this rank has begun to shut down.
inline Error shutdown_error() { return failure(ErrorCode::shutdown, "the runtime has shut down"); }

}  // namespace antiphon
