#include "actors/training/parameter_server/shard.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <utility>

namespace antiphon::ps::internal {
namespace {

/// A record's first byte. The numbers are part of the checkpoint format.
enum class RecordKind : std::uint8_t { manifest = 1, rows = 2, end = 3, update = 4, eviction = 5 };

void require_record(bool is_valid) {
  if (!is_valid) {
    fail(ErrorCode::mismatch, "a record is malformed or out of place");
  }
}

std::string describe_table(std::uint64_t width, std::uint64_t size, const std::string& optimizer,
                           std::uint64_t state_floats) {
  return fmt::format("{} {}, and optimizer \"{}\" with {} floats of state in a row",
                     size > 0 ? "size" : "width", size > 0 ? size : width, optimizer, state_floats);
}

}  // namespace

Shard::Shard(const ServerOptions& server_options) : options(&server_options) {
  tables.reserve(options->tables.size());
  for (const TableOptions& table : options->tables) {
    tables.emplace_back(table, options->shard, options->shards);
  }
}

void Shard::apply(std::size_t table, std::span<const Push> pushes) {
  tables[table].apply(pushes);
  updates += pushes.size();
}

Record update_record(std::size_t table, std::span<const Push> pushes) {
  RecordWriter writer;
  writer.add(RecordKind::update).add(std::uint64_t{table});
  for (const Push& push : pushes) {
    writer.add(push.progress).add_list(push.keys).add_list(push.gradients);
  }
  return writer.take();
}

Record eviction_record(std::size_t table, std::span<const Key> keys) {
  return RecordWriter().add(RecordKind::eviction).add(std::uint64_t{table}).add_list(keys).take();
}

void Shard::replay(std::span<const std::byte> record) {
  RecordReader reader(record);
  const auto kind = reader.read<RecordKind>();
  const auto index = reader.read<std::uint64_t>();
  require_record(index < tables.size());
  Table& table = tables[index];
  if (kind == RecordKind::eviction) {
    table.erase(reader.read_list<Key>());
    return;
  }
  require_record(kind == RecordKind::update && !reader.at_end());
  std::deque<std::vector<Key>> keys;
  std::deque<std::vector<float>> gradients;
  std::vector<Push> pushes;
  while (!reader.at_end()) {
    const auto progress = reader.read<Progress>();
    keys.push_back(reader.read_list<Key>());
    gradients.push_back(reader.read_list<float>());
    require_record(gradients.back().size() == table.value_count(keys.back()));
    table.history().advance(progress);
    pushes.push_back({progress, keys.back(), gradients.back()});
  }
  apply(index, pushes);
}

SnapshotHeader SnapshotHeader::read(RecordReader& manifest) {
  require_record(manifest.read<RecordKind>() == RecordKind::manifest);
  const auto header = manifest.read<SnapshotHeader>();
  require_record(header.shard >= 0 && header.shard < header.shards);
  return header;
}

ShardSnapshot::ShardSnapshot(std::shared_ptr<Shard> shard) : shard_(std::move(shard)) {
  RecordWriter writer;
  writer.add(RecordKind::manifest)
      .add(SnapshotHeader{shard_->options->shard, shard_->options->shards, shard_->generation,
                          shard_->updates});
  for (Table& table : shard_->tables) {
    const TableOptions& options = table.options();
    writer.add_text(options.name).add(std::uint64_t{options.width});
    writer.add(std::uint64_t{options.size}).add_text(options.optimizer.name);
    writer.add(std::uint64_t{table.state_floats()});
    table.history().write(writer);
    tables_.push_back(table.rows().snapshot());
    rows_ += table.rows().size();
  }
  manifest_ = writer.take();
}

std::optional<Record> ShardSnapshot::next() {
  if (manifest_) {
    return std::exchange(manifest_, std::nullopt);
  }
  RecordWriter writer;
  for (; table_ < tables_.size(); ++table_) {
    if (const auto block = shard_->tables[table_].rows().next_block(*tables_[table_])) {
      writer.add(RecordKind::rows).add(std::uint64_t{table_}).add_list(std::span(*block));
      return writer.take();
    }
    tables_[table_].reset();
  }
  if (std::exchange(has_ended_, true)) {
    return std::nullopt;
  }
  return writer.add(RecordKind::end).add(rows_).take();
}

bool ShardLoader::load(std::span<const std::byte> record) {
  RecordReader reader(record);
  if (!std::exchange(has_manifest_, true)) {
    load_manifest(reader);
    return false;
  }
  const auto kind = reader.read<RecordKind>();
  if (kind == RecordKind::end) {
    require_record(reader.read<std::uint64_t>() == rows_);
    return true;
  }
  const auto table = reader.read<std::uint64_t>();
  require_record(kind == RecordKind::rows && table < tables_.size());
  rows_ += tables_[table]->restore(reader.read_list<float>());
  return false;
}

void ShardLoader::load_manifest(RecordReader& reader) {
  const SnapshotHeader header = SnapshotHeader::read(reader);
  shard_->updates = std::max(shard_->updates, header.updates);
  shard_->generation = header.generation;
  while (!reader.at_end()) {
    const std::string name = reader.read_text();
    const auto width = reader.read<std::uint64_t>();
    const auto size = reader.read<std::uint64_t>();
    const std::string optimizer = reader.read_text();
    const auto state_floats = reader.read<std::uint64_t>();
    PushHistory history = PushHistory::read(reader);

    const auto table = std::ranges::find(shard_->tables, name,
                                         [](const Table& each) { return each.options().name; });
    if (table == shard_->tables.end()) {
      fail(ErrorCode::mismatch,
           fmt::format("it has a table \"{}\" that is not in the server's `tables`", name));
    }
    const TableOptions& options = table->options();
    if (width != options.width || size != options.size || optimizer != options.optimizer.name ||
        state_floats != table->state_floats()) {
      fail(ErrorCode::mismatch,
           fmt::format("its table \"{}\" has {}; the server's has {}", name,
                       describe_table(width, size, optimizer, state_floats),
                       describe_table(options.width, options.size, options.optimizer.name,
                                      table->state_floats())));
    }
    // A worker never outlives a change of the number of shards.
    if (header.shards == shard_->options->shards) {
      table->history() = std::move(history);
    }
    tables_.push_back(&*table);
  }
}

}  // namespace antiphon::ps::internal
