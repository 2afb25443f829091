#pragma once

#include <antiphon/buffer.hpp>

#include "actors/protocol/frames.hpp"

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace antiphon {

/// The header of a message of `parts`.
inline EnvelopeHeader envelope_of(FrameKind kind, Context context, Context base_context, Tag tag,
                                  std::span<const ConstBuffer> parts) noexcept {
  return {.kind = kind,
          .part_count = static_cast<std::uint16_t>(parts.size()),
          .context = context,
          .base_context = base_context,
          .tag = tag,
          .first_part = {parts.front().count(), parts.front().type()}};
}

/// The shapes of all parts but the first, followed for an eager message by the data of all parts.
std::vector<std::byte> envelope_body(std::span<const ConstBuffer> parts, bool with_data);

/// The size of that body. `data_bytes` is 0 if it has no data.
constexpr std::size_t envelope_body_bytes(std::size_t parts, std::size_t data_bytes) noexcept {
  return ((parts - 1) * sizeof(Shape)) + data_bytes;
}

/// The credit that an envelope uses. The constant stands for the receiver's bookkeeping.
constexpr std::uint64_t envelope_cost(std::size_t body_bytes) noexcept { return 256 + body_bytes; }

}  // namespace antiphon
