#pragma once

#include "actors/operation.hpp"
#include "actors/protocol.hpp"
#include "transport/stored_frame.hpp"

#include <cstddef>
#include <span>
#include <vector>

namespace antiphon {

/// The head of a message of `parts` in the context of `operation`.
inline EnvelopeHead envelope_of(const Operation& operation, Tag tag,
                                std::span<const ConstBuffer> parts) noexcept {
  return {.part_count = static_cast<std::uint16_t>(parts.size()),
          .context = operation.context,
          .family = operation.family,
          .tag = tag,
          .first_part = {parts.front().count(), parts.front().type()}};
}

/// The shapes of all parts but the first, and then, for a letter, the data of all.
std::vector<std::byte> envelope_body(std::span<const ConstBuffer> parts, bool with_data);

/// A message that was received, but is to be unmatched again.
struct ReturnedLetter {
  int source = 0;  ///< A peer.
  std::uint64_t arrival = 0;
  StoredFrame frame;
};

}  // namespace antiphon
