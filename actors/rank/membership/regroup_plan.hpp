#pragma once

#include <antiphon/options.hpp>

#include "actors/protocol/context.hpp"
#include "runtime/kernels/bytes.hpp"
#include "transport/contact.hpp"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

// What ranks tell each other in a `regroup`. Each `decode` throws `ProtocolViolation`.

namespace antiphon {

/// One member's input.
struct RegroupRequest {
  [[nodiscard]] std::vector<std::byte> encode() const;
  [[nodiscard]] static RegroupRequest decode(Bytes bytes);

  int min_size = 1;
  int max_size = 0;
  /// The member's own, followed by those of the newcomers that wait at its listeners. Empty if the
  /// member cannot link to newcomers.
  std::vector<Contact> contacts;
};

/// The decision.
struct RegroupPlan {
  [[nodiscard]] std::vector<std::byte> encode() const;
  [[nodiscard]] static RegroupPlan decode(Bytes bytes);

  /// A `Consensus::Choose`. It keeps every survivor, and adds the newcomers that can link to all
  /// before them, up to the smallest `max_size`. It waits while that is below the largest
  /// `min_size`.
  [[nodiscard]] static std::optional<std::vector<std::byte>> choose(
      std::span<const std::vector<std::byte>* const> requests);

  int max_size = 0;
  std::vector<std::uint8_t> stays;  ///< For each rank of the old group.
  /// For each rank of the new group. Empty if no newcomer could be considered.
  std::vector<Contact> contacts;
};

/// What a newcomer is told when it is admitted.
struct Welcome {
  [[nodiscard]] std::vector<std::byte> encode() const;
  [[nodiscard]] static Welcome decode(Bytes bytes);

  Context context = 0;
  int max_size = 0;
  int survivors = 0;  ///< The ranks below this number were members before.
  // The job's settings that its schedules depend on, and that a newcomer cannot have by itself.
  std::uint32_t network_chunk_bytes = 0;
  TransportKind transport = TransportKind::automatic;
  std::vector<Contact> contacts;  ///< By rank.
};

}  // namespace antiphon
