#pragma once

#include <antiphon/reduce_op.hpp>

#include "actors/algorithms/schedules/schedule_key.hpp"
#include "runtime/kernels/bytes.hpp"
#include "runtime/kernels/shape.hpp"

#include <cstdint>
#include <cstring>
#include <string>

namespace antiphon {

/// What must be the same in every rank's call of a collective.
struct Signature {
  /// Distinguishes the calls of one `CollectiveKind`.
  enum class Variant : std::uint8_t {
    plain,       ///< `shape` is that of the buffer, or of one block.
    uneven,      ///< `shape` is that of all blocks together. Their counts are in the digest.
    negotiated,  ///< No rank knows all counts, so they are exchanged first. `shape` has no count.
    coalesced,   ///< `shape` is that of all buffers together. Their own shapes are in the digest.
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
  /// A hash of the arguments that do not fit here, including a custom reduction's name.
  std::uint64_t digest = 0;

  friend bool operator==(const Signature& a, const Signature& b) noexcept {
    return std::memcmp(object_bytes(a).data(), object_bytes(b).data(), sizeof a) == 0;
  }
};

/// The name of the member of `Group` that makes such a call.
const char* name_of(CollectiveKind kind, Signature::Variant variant) noexcept;

/// "all_reduce(f32[100], SUM)"
std::string to_string(const Signature& signature);

}  // namespace antiphon
