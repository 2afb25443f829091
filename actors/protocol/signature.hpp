#pragma once

#include <antiphon/buffer.hpp>
#include <antiphon/data_type.hpp>
#include <antiphon/reduce_op.hpp>

#include "actors/algorithms/schedules/schedule_key.hpp"
#include "runtime/kernels/shape.hpp"

#include <cstdint>
#include <string>

namespace antiphon {

/// What must be the same in every rank's call of a collective.
struct Signature {
  /// Tells apart the calls that have one flow.
  enum class Variant : std::uint8_t {
    plain,       ///< The shape is that of the buffer, or of one block.
    uneven,      ///< The shape is that of all blocks, whose counts are in the digest.
    negotiated,  ///< No rank knows all counts, so they are exchanged first. The shape has none.
    coalesced,   ///< The shape is that of all buffers, whose own are in the digest.
    split,
    subgroup,  ///< The order of its ranks is in the digest.
    duplicate,
  };

  CollectiveKind kind = CollectiveKind::barrier;
  Variant variant = Variant::plain;
  RedOpType reduction = RedOpType::SUM;
  std::uint8_t reserved = 0;
  std::int32_t root = 0;
  Shape shape{};
  /// A hash of what does not fit here. It has a custom reduction's name too.
  std::uint64_t digest = 0;

  friend bool operator==(const Signature&, const Signature&) = default;
};

constexpr bool reduces(CollectiveKind kind) noexcept {
  return kind >= CollectiveKind::all_reduce && kind <= CollectiveKind::exclusive_scan;
}

/// The name of the member of `Group`.
const char* name_of(CollectiveKind kind, Signature::Variant variant) noexcept;

/// "all_reduce(f32[100], SUM)"
std::string to_string(const Signature& signature);

}  // namespace antiphon
