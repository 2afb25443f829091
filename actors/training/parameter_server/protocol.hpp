#pragma once

// The calls between workers and servers, and between the replicas of a shard.

#include <antiphon/error.hpp>
#include <antiphon/parameter_server/table.hpp>
#include <antiphon/rpc/request.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace antiphon::ps::internal {

/// A worker's request is a `CallHeader`. The first four calls add the keys and the gradients.
namespace method {
inline constexpr rpc::Method pull{0x7073'0001};       ///< Gives the values.
inline constexpr rpc::Method lookup{0x7073'0002};     ///< Gives the values.
inline constexpr rpc::Method push{0x7073'0003};       ///< Gives nothing.
inline constexpr rpc::Method push_pull{0x7073'0004};  ///< Gives the values.
/// These two give a record: the layout's hash, the layout, the `Consistency`, and then
/// each table's name, width, size, and the worker's first step.
inline constexpr rpc::Method join{0x7073'0005};
inline constexpr rpc::Method join_read_only{0x7073'0006};
inline constexpr rpc::Method leave{0x7073'0007};
inline constexpr rpc::Method checkpoint{0x7073'0008};
inline constexpr rpc::Method statistics{0x7073'0009};  ///< Gives `ShardStatistics`.
/// Takes the worker's `Progress` on each table, and gives a 64-bit count.
inline constexpr rpc::Method lost_updates{0x7073'000A};
// Between replicas; see failover.cpp.
inline constexpr rpc::Method probe{0x7073'000B};
inline constexpr rpc::Method fetch{0x7073'000C};

constexpr bool is_push(rpc::Method call) noexcept { return call == push || call == push_pull; }
constexpr bool is_on_table(rpc::Method call) noexcept {
  return is_push(call) || call == pull || call == lookup;
}
}  // namespace method

// A server refuses a call with one of these two codes, and the worker repeats the call later.
inline constexpr ErrorCode not_primary = ErrorCode::excluded;
inline constexpr ErrorCode too_many_waiting = ErrorCode::deadlock;

/// Whether a call that has failed with `code` may succeed later, or at the other replica.
constexpr bool is_transient(ErrorCode code) noexcept {
  using enum ErrorCode;
  return code == not_primary || code == too_many_waiting || code == timeout || code == cancelled ||
         code == peer_left || code == peer_lost || code == shutdown;
}

/// Random, and the same across reconnections.
using WorkerId = std::uint64_t;

/// Where a worker stands on one table of one shard. Its pushes to a table are numbered by step.
struct Progress {
  WorkerId worker = 0;
  /// The number of this push, or for a pull the number of the worker's next push.
  std::uint64_t step = 0;
  /// Every push before this step has been acknowledged, has failed, or was not for this shard.
  std::uint64_t finished = 0;
  std::uint64_t acknowledged = 0;  ///< How many pushes before `finished` were acknowledged.
};

struct CallHeader {
  Progress progress;
  std::uint64_t layout = 0;  ///< The hash of the layout; see layout.hpp. Unused in a join.
  std::int32_t shard = 0;
  std::int32_t shards = 0;
  std::int32_t replicas = 0;
  std::uint32_t table = 0;
};

/// The part of a dense table that one shard holds. The table is cut into rows, whose keys are their
/// numbers, so that dense and sparse tables are stored, saved and resharded in the same way.
struct DensePart {
  static constexpr std::size_t max_width = 256;

  DensePart() = default;
  DensePart(std::size_t size, int shard, int shards) noexcept : width(std::min(size, max_width)) {
    const std::size_t all_rows = (size + width - 1) / width;
    const auto start = [&](int of) {
      return all_rows * static_cast<std::size_t>(of) / static_cast<std::size_t>(shards);
    };
    first_row = start(shard);
    rows = start(shard + 1) - first_row;
    offset = first_row * width;
    count = std::min(size - offset, rows * width);
  }

  std::size_t width = 0;
  std::size_t first_row = 0;
  std::size_t rows = 0;
  std::size_t offset = 0;  ///< In floats.
  std::size_t count = 0;   ///< In floats, without the padding of the last row.
};

}  // namespace antiphon::ps::internal
