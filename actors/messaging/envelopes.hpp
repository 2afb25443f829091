#pragma once

#include "actors/protocol/frames.hpp"
#include "transport/stored_frame.hpp"

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace antiphon {

/// The head of a message of `parts`.
inline EnvelopeHeader envelope_of(FrameKind kind, Context context, Context base_context, Tag tag,
                                  std::span<const ConstBuffer> parts) noexcept {
  return {.kind = kind,
          .part_count = static_cast<std::uint16_t>(parts.size()),
          .context = context,
          .base_context = base_context,
          .tag = tag,
          .first_part = {parts.front().count(), parts.front().type()}};
}

/// A small send of contiguous data, which may be over without ever becoming an operation.
struct Postcard {
  int to = 0;  ///< A peer.
  EnvelopeHeader header;
  Bytes data;

  // For the journal.
  int rank = 0;  ///< What the group calls that peer.
  const std::optional<std::uint64_t>* key = nullptr;
  const std::shared_ptr<const std::string>* label = nullptr;
};

/// The size of `envelope_body`, for parts whose data has `data_bytes`, or 0 without it.
constexpr std::size_t envelope_body_bytes(std::size_t parts, std::size_t data_bytes) noexcept {
  return ((parts - 1) * sizeof(Shape)) + data_bytes;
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
