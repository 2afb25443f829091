// Feeds the parameter server's checkpoint reader a valid checkpoint that the input has edited.
//
// The edits are made to the file, or to its records before they get their checksums, so that the
// parser behind the checksums sees them too.

#include "actors/training/parameter_server/checkpoint_file.hpp"

#include <cstdlib>
#include <sstream>

namespace test {
namespace {

namespace ps = antiphon::ps;
using ps::internal::Record;
using ps::internal::RecordReader;
using ps::internal::Shard;

ps::ServerOptions fuzzed_options(int shards) {
  return {.tables = {{.name = "s", .width = 2, .optimizer = ps::adam(1)},
                     {.name = "d", .size = 3, .optimizer = ps::sgd(1)}},
          .shards = shards};
}

std::vector<Record> records_of(const std::shared_ptr<Shard>& shard) {
  std::vector<Record> records;
  ps::internal::ShardSnapshot snapshot(shard);
  while (auto record = snapshot.next()) {
    records.push_back(std::move(*record));
  }
  return records;
}

std::vector<Record> valid_records() {
  const ps::ServerOptions options = fuzzed_options(1);
  const auto shard = std::make_shared<Shard>(options);
  const std::vector<ps::Key> keys{1, 2, 3};
  const std::vector<float> gradients(6, 1);
  const ps::internal::Push push{{.worker = 1}, keys, gradients};
  shard->apply(0, {&push, 1});
  return records_of(shard);
}

Record file_of(const std::vector<Record>& records) {
  Record file;
  auto next = records.begin();
  ps::internal::encode_checkpoint(
      [&] { return next == records.end() ? std::nullopt : std::optional(*next++); },
      [&](std::span<const std::byte> bytes) {
        file.insert(file.end(), bytes.begin(), bytes.end());
      });
  return file;
}

void load_file(const Record& file, Shard& shard) {
  std::istringstream input(std::string(reinterpret_cast<const char*>(file.data()), file.size()));
  ps::internal::decode_checkpoint(input, shard);
}

struct CheckpointEdit {
  std::uint8_t kind;
  std::uint8_t record;
  std::uint8_t place;
  std::byte value;

  void apply(std::vector<Record>& records) const {
    const std::size_t index = record % records.size();
    Record& bytes = records[index];
    const std::size_t position = place + (kind / 128 * std::size_t{256});
    if (kind % 8 == 0) {
      bytes.resize(position, value);
    } else if (kind % 8 == 1) {
      std::swap(bytes, records[place % records.size()]);
    } else if (kind % 8 == 2) {
      records.insert(records.begin() + static_cast<std::ptrdiff_t>(index), Record(bytes));
    } else if (!bytes.empty()) {
      bytes[position % bytes.size()] = value;
    }
  }
};

void load_edited(RecordReader input) {
  static const std::vector<Record> valid = valid_records();
  static const Record valid_file = file_of(valid);
  const auto mode = input.read<std::uint8_t>();
  const bool edits_file = mode % 4 == 0;
  std::vector<Record> records = edits_file ? std::vector(1, valid_file) : valid;
  while (!input.at_end()) {
    input.read<CheckpointEdit>().apply(records);
  }

  const ps::ServerOptions options = fuzzed_options(1 + (mode / 128));
  const auto shard = std::make_shared<Shard>(options);
  load_file(edits_file ? records.front() : file_of(records), *shard);
  if (edits_file && records.front() != valid_file) {
    std::abort();  // The damage went unnoticed.
  }
  // Whatever has been accepted can be saved, and loads to the same state.
  const auto again = std::make_shared<Shard>(options);
  try {
    load_file(file_of(records_of(shard)), *again);
  } catch (const antiphon::Error&) {
    std::abort();
  }
  if (records_of(again) != records_of(shard)) {
    std::abort();
  }
}

}  // namespace
}  // namespace test

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    // One byte for the mode, and then whole edits.
    const std::size_t used = size == 0 ? 0 : size - ((size - 1) % sizeof(test::CheckpointEdit));
    test::load_edited(test::RecordReader(std::as_bytes(std::span(data, used))));
  } catch (const antiphon::Error&) {  // NOLINT(bugprone-empty-catch): a clean refusal
  }
  return 0;
}
