#pragma once

#include <antiphon/export.hpp>
#include <antiphon/parameter_server/optimizer.hpp>
#include <antiphon/timeout.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

namespace antiphon::ps {

/// Fills a new row, which is zeroed beforehand. The same key must always give the same values. For
/// a dense table, each server calls it with key 0 and the whole table.
using Initializer = std::function<void(Key key, std::span<float> values)>;

/// @name The built-in initialisers
/// These depend only on the seed and the key. They throw `ErrorCode::invalid_argument`.
/// @{
[[nodiscard]] ANTIPHON_API Initializer uniform(float low, float high, std::uint64_t seed = 0);
[[nodiscard]] ANTIPHON_API Initializer normal(float mean, float deviation, std::uint64_t seed = 0);
/// @}

// NOLINTBEGIN(readability-redundant-member-init): as in options.hpp
/// Defines a table. Give `width` for a sparse table, or `size` for a dense table.
struct TableOptions {
  std::string name{};
  std::size_t width = 0;  ///< The floats in each row of a sparse table.
  std::size_t size = 0;   ///< The floats in a dense table.
  Optimizer optimizer{};
  Initializer initializer{};  ///< By default, zeros.
  /// A sparse row that nobody has pulled or pushed for this long is evicted, with its optimiser
  /// state, at most a quarter of this time later. Ages start again from zero when a server takes
  /// over a shard.
  Timeout max_age = no_timeout;
};
// NOLINTEND(readability-redundant-member-init)

/// The shard that holds `key` of any sparse table. This function never changes.
[[nodiscard]] ANTIPHON_API int shard_of(Key key, int shards) noexcept;

/// The counters of one shard.
struct ShardStatistics {
  std::uint64_t rows = 0;     ///< Of all sparse tables.
  std::uint64_t updates = 0;  ///< The pushes applied, including those in the loaded checkpoint.
  /// The acknowledged pushes that are missing, because they were later than the checkpoint from
  /// which a server took over. A worker's missing pushes are counted at its next call on the table.
  std::uint64_t lost_updates = 0;
  std::uint64_t evicted_rows = 0;  ///< By this server.
  std::uint64_t checkpoints = 0;   ///< Written by this server.
  std::uint64_t workers = 0;       ///< Those that are connected and not read-only.
  bool is_primary = false;         ///< Whether this server answers the workers.
  bool is_replicated = false;      ///< Whether both replicas have every acknowledged push.
};

}  // namespace antiphon::ps
