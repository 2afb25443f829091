#pragma once

#include <antiphon/parameter_server/server.hpp>

#include "actors/training/parameter_server/record.hpp"
#include "actors/training/parameter_server/table.hpp"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace antiphon::ps::internal {

/// The state that is saved in a checkpoint, and copied to a backup.
struct Shard {
  /// `server_options` must outlive the shard.
  explicit Shard(const ServerOptions& server_options);

  /// Applies `pushes` to a table as one update.
  void apply(std::size_t table, std::span<const Push> pushes);
  /// Repeats the change that an update record or an eviction record describes.
  void replay(std::span<const std::byte> record);

  const ServerOptions* options;
  std::vector<Table> tables;
  std::uint64_t updates = 0;
  /// Grows whenever the number of shards changes, so that old checkpoint files can be recognised.
  std::uint64_t generation = 0;
};

// The records of the replication log.
[[nodiscard]] Record update_record(std::size_t table, std::span<const Push> pushes);
[[nodiscard]] Record eviction_record(std::size_t table, std::span<const Key> keys);

/// The first fields of a snapshot.
struct SnapshotHeader {
  [[nodiscard]] static SnapshotHeader read(RecordReader& manifest);

  std::int32_t shard = 0;
  std::int32_t shards = 0;
  std::uint64_t generation = 0;
  std::uint64_t updates = 0;
};

/// A shard as it was at one moment, as a series of records; see checkpoint_file.hpp. The shard may
/// change between the calls of `next`.
class ShardSnapshot {
 public:
  explicit ShardSnapshot(std::shared_ptr<Shard> shard);

  /// The next record, or nothing after the last.
  [[nodiscard]] std::optional<Record> next();

 private:
  std::shared_ptr<Shard> shard_;
  std::optional<Record> manifest_;
  std::vector<std::shared_ptr<RowStore::Snapshot>> tables_;
  std::size_t table_ = 0;
  std::uint64_t rows_ = 0;
  bool has_ended_ = false;
};

/// Reads one snapshot into a shard. If the snapshot has another number of shards, it takes only the
/// rows that belong to the shard.
class ShardLoader {
 public:
  explicit ShardLoader(Shard& shard) noexcept : shard_(&shard) {}

  /// Takes the next record, and returns whether that was the last. Throws `ErrorCode::mismatch`.
  bool load(std::span<const std::byte> record);

 private:
  void load_manifest(RecordReader& reader);

  Shard* shard_;
  bool has_manifest_ = false;
  std::vector<Table*> tables_;  ///< In the snapshot's order.
  std::uint64_t rows_ = 0;
};

}  // namespace antiphon::ps::internal
