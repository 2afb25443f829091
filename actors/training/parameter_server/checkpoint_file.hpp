#pragma once

// The checkpoint of shard 2 of 4 is the file "shard-2-of-4.checkpoint". In format version 1, all
// numbers are little-endian, and nothing is padded. A text or a list begins with its u64 length.
//
//   file      "ANTIPHPS", u32 version, and then frames: a manifest, any number of rows, an end
//   frame     u64 length, u64 checksum, and a record of that length. The checksum is the record's
//             XXH3-64, seeded with the checksum of the frame before, or with 0.
//   manifest  u8 1, i32 shard, i32 shards, u64 generation, u64 updates, and then for each table:
//             text name, u64 width, u64 size, text optimiser, u64 floats of state in a row, history
//   history   u64 end step, u64 lost, u64 uses, u64 workers, and then for each worker: u64 id,
//             u64 finished, u64 acknowledged, u64 lost, u64 last use, list of u64 applied steps
//   rows      u8 2, u64 position of the table in the manifest, list of f32. The list holds whole
//             rows: a u64 key in the space of two floats, the values, the optimiser's state.
//   end       u8 3, u64 rows in the whole file
//
// An empty checkpoint has no tables. It only shows that the shard has started in this directory.
//
// `shard_of` and `DensePart` decide which rows a shard has, and so they belong to the format.

#include "actors/training/parameter_server/record.hpp"
#include "actors/training/parameter_server/shard.hpp"

#include <functional>
#include <iosfwd>
#include <optional>

namespace antiphon::ps::internal {

/// Gives the records of a snapshot, and then nothing.
using RecordSource = std::function<std::optional<Record>()>;

/// Encodes a checkpoint, and passes its bytes to `write` piece by piece.
void encode_checkpoint(const RecordSource& next,
                       const std::function<void(std::span<const std::byte>)>& write);
/// Reads one checkpoint into `shard`. Throws `ErrorCode::mismatch`, or `ErrorCode::unsupported` for
/// a later version.
void decode_checkpoint(std::istream& input, Shard& shard);

/// Replaces the shard's file atomically and durably. If it throws, no partial file is left.
void write_checkpoint(const ServerOptions& options, const RecordSource& next);
/// Creates the checkpoint directory, and loads the newest checkpoint there into a new shard. If
/// there is none, it writes an empty checkpoint, unless the shard's file has been lost. Its errors
/// name the file.
void load_checkpoint(Shard& shard);

}  // namespace antiphon::ps::internal
