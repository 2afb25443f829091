#pragma once

#include <antiphon/error.hpp>

#include "runtime/kernels/bytes.hpp"

#include <cstddef>
#include <cstdint>
#include <string>

namespace antiphon {

inline constexpr std::size_t max_header_bytes = 120;

/// The unit that a link carries: a header of at most `max_header_bytes`, and a body of at most
/// `max_body_bytes` (TCP allows more). The link interprets neither.
struct Frame {
  Bytes header;
  Bytes body;
  /// The size of a body that is still in the kernel. `Link::read_body` fetches such a body.
  std::size_t unread_bytes = 0;
};

/// Why a link has ended.
struct LinkFailure {
  std::string reason;
  /// `peer_left` if the peer had already gone, for any reason, when this rank tried to connect.
  /// `resource_exhausted` if this rank lacked the resources to connect.
  ErrorCode code = ErrorCode::peer_lost;
  /// Whether the peer's end is known to be closed. If false, the peer may still be alive.
  bool hung_up = false;

  static LinkFailure hang_up() {
    return {"its process ended without a shutdown, or its shutdown timed out", ErrorCode::peer_lost,
            true};
  }
};

/// A reference to bytes of a rank. A peer may read those bytes while their `Lease` lasts.
struct Loan {
  std::uint64_t offset = 0;  ///< In the rank's heap, or with `uses_cma` in its address space.
  std::uint32_t bytes = 0;
  std::uint16_t slot = 0;
  std::uint16_t uses_cma = 0;
  std::uint64_t generation = 0;
};

}  // namespace antiphon
