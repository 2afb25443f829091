#pragma once

#include <antiphon/error.hpp>

#include <cstdint>
#include <string>

namespace antiphon {

/// What is known of a peer that has gone.
enum class Fate : std::uint8_t {
  left,       ///< It said that it was shutting down.
  failed,     ///< It said that it was shutting down because of a failure.
  exited,     ///< Its process ended without a word.
  vanished,   ///< It had shut down or exited before this rank first called it.
  silent,     ///< It may be alive, but nobody is to listen to it any more.
  estranged,  ///< It may be well, and at work with others, but not with this rank.
};

/// Why a rank shuts down, as it tells its peers.
enum class ShutdownReason : std::uint8_t {
  normal,
  program_failed,  ///< By an exception, or `Runtime::shutdown_as_failed`.
  runtime_failed,  ///< The library could not go on, as when it is out of memory.
  undelivered,     ///< The shutdown timeout passed while messages to this peer were pending.
  process_exit,    ///< By `exit(0)`. Peers are told `normal` or `undelivered` instead.
};

/// Why a peer will post nothing more.
struct Departure {
  /// The departure of a peer that has announced its shutdown.
  [[nodiscard]] static Departure from_shutdown(ShutdownReason reason) {
    const auto failed = [](const char* text) {
      return Departure{ErrorCode::peer_lost, text, Fate::failed};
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

  ErrorCode code;
  std::string what_happened;  ///< "has shut down"
  Fate fate = Fate::left;

  [[nodiscard]] bool may_be_alive() const noexcept {
    return fate == Fate::silent || fate == Fate::estranged;
  }
};

}  // namespace antiphon
