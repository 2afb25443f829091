#include "actors/training/parameter_server/checkpoint_file.hpp"

#include <fmt/format.h>
#include <xxhash.h>

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <set>
#include <string_view>
#include <system_error>

namespace antiphon::ps::internal {
namespace {

namespace fs = std::filesystem;

constexpr std::array<char, 8> checkpoint_magic{'A', 'N', 'T', 'I', 'P', 'H', 'P', 'S'};
constexpr std::uint32_t checkpoint_version = 1;
/// A writer releases the file's page cache after this many bytes. The cache would otherwise take as
/// much memory as the shard (`antiphon-bench-rpc --tables parameter_server`).
constexpr std::size_t cache_release_bytes = std::size_t{4} << 20U;

struct FrameHeader {
  std::uint64_t length = 0;
  std::uint64_t checksum = 0;
};

/// Reads the records of a checkpoint, and verifies their checksums.
class FrameReader {
 public:
  explicit FrameReader(std::istream& input) : input_(&input) {
    std::array<char, checkpoint_magic.size()> magic{};
    read(magic.data(), magic.size());
    if (magic != checkpoint_magic) {
      fail(ErrorCode::mismatch, "it is not a checkpoint of a parameter server");
    }
    std::uint32_t version = 0;
    read(&version, sizeof version);
    if (version != checkpoint_version) {
      fail(ErrorCode::unsupported,
           fmt::format("it has format version {}, and this release reads version {}", version,
                       checkpoint_version));
    }
  }

  Record next() {
    FrameHeader header;
    read(&header, sizeof header);
    // The length may be damaged, so the record grows only as its bytes arrive.
    constexpr std::uint64_t piece_bytes = std::uint64_t{1} << 20U;
    Record record;
    while (record.size() < header.length) {
      const std::size_t size = record.size();
      record.resize(std::min(header.length, size + piece_bytes));
      read(&record[size], record.size() - size);
    }
    checksum_ = XXH3_64bits_withSeed(record.data(), record.size(), checksum_);
    if (checksum_ != header.checksum) {
      fail(ErrorCode::mismatch, "it is damaged: a checksum is wrong");
    }
    return record;
  }

 private:
  void read(void* data, std::size_t bytes) {
    if (!input_->read(static_cast<char*>(data), static_cast<std::streamsize>(bytes))) {
      input_->bad() ? fail(ErrorCode::system, "it could not be read")
                    : fail(ErrorCode::mismatch, "it is truncated or damaged");
    }
  }

  std::istream* input_;
  std::uint64_t checksum_ = 0;
};

[[noreturn]] void fail_on_file(const char* action, const fs::path& path, int number = errno) {
  fail(number == ENOSPC || number == EDQUOT || number == EFBIG ? ErrorCode::resource_exhausted
                                                               : ErrorCode::system,
       fmt::format("cannot {} {}: {}", action, path.string(),
                   std::generic_category().message(number)));
}

/// An open file or directory.
class OpenFile {
 public:
  OpenFile(fs::path path, int flags)
      : path_(std::move(path)), descriptor_(::open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
    if (descriptor_ < 0) {
      fail_on_file("open", path_);
    }
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() { ::close(descriptor_); }

  void write(std::span<const std::byte> bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
      if (written >= 0) {
        bytes = bytes.subspan(static_cast<std::size_t>(written));
      } else if (errno != EINTR) {
        fail_on_file("write", path_);
      }
    }
  }
  /// Starts writing the file's dirty pages to the disk, and frees its clean pages.
  void release_cache() const noexcept { ::posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED); }
  void sync() const {
    // Some file systems cannot sync a directory, and say so with EINVAL.
    if (::fsync(descriptor_) != 0 && errno != EINVAL) {
      fail_on_file("write", path_);
    }
  }

 private:
  fs::path path_;
  int descriptor_;
};

fs::path checkpoint_path(const ServerOptions& options, int shard, int shards) {
  return fs::path(options.checkpoint_directory) /
         fmt::format("shard-{}-of-{}.checkpoint", shard, shards);
}

/// Calls `read(stream)` on a checkpoint, and adds the file's name to its error.
void read_file(const fs::path& path, const std::function<void(std::istream&)>& read) {
  std::ifstream input(path, std::ios::binary);
  if (!input) {
    fail_on_file("open", path);
  }
  try {
    read(input);
  } catch (const Error& error) {
    fail(error.code(), fmt::format("cannot load {}: {}", path.string(), error.reason()));
  }
}

struct CheckpointSummary {
  SnapshotHeader header;
  bool has_tables = false;
};

CheckpointSummary summary_of(const ServerOptions& options, int shard, int shards) {
  SnapshotHeader header;
  bool has_tables = false;
  read_file(checkpoint_path(options, shard, shards), [&](std::istream& input) {
    const Record manifest = FrameReader(input).next();
    RecordReader reader(manifest);
    header = SnapshotHeader::read(reader);
    has_tables = !reader.at_end();
    if (header.shard != shard || header.shards != shards) {
      fail(ErrorCode::mismatch,
           fmt::format("it holds shard {} of {}", header.shard, header.shards));
    }
  });
  return {header, has_tables};
}

/// For each number of shards, the generation of each shard's file.
using Generations = std::map<int, std::map<int, std::uint64_t>>;

/// Lists the checkpoints in the directory, except those of this server's fellow shards. It leaves
/// out each number of shards whose files are all empty checkpoints.
Generations list_checkpoints(const ServerOptions& options) {
  Generations found;
  std::set<int> with_tables;
  std::error_code error;
  for (fs::directory_iterator entry(options.checkpoint_directory, error);
       !error && entry != fs::directory_iterator(); entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    const auto number_after = [&](std::size_t dash) {
      int number = -1;
      std::from_chars(name.data() + (dash + 1), name.data() + name.size(), number);
      return number;
    };
    if (!name.starts_with("shard-")) {
      continue;
    }
    const int shard = number_after(name.find('-'));
    const int shards = number_after(name.rfind('-'));
    if (checkpoint_path(options, shard, shards).filename() == name &&
        (shards != options.shards || shard == options.shard)) {
      const CheckpointSummary summary = summary_of(options, shard, shards);
      found[shards][shard] = summary.header.generation;
      if (summary.has_tables) {
        with_tables.insert(shards);
      }
    }
  }
  if (error) {
    fail_on_file("list", options.checkpoint_directory, error.value());
  }
  std::erase_if(found, [&](const auto& files) { return !with_tables.contains(files.first); });
  return found;
}

std::uint64_t newest_generation(const std::map<int, std::uint64_t>& files) {
  return std::ranges::max_element(files, {}, [](const auto& file) { return file.second; })->second;
}

/// The first of `shards` that has no file of the newest generation, or else `shards`.
int first_missing_shard(const std::map<int, std::uint64_t>& files, int shards) {
  const std::uint64_t generation = newest_generation(files);
  int shard = 0;
  while (shard < shards && files.contains(shard) && files.at(shard) == generation) {
    ++shard;
  }
  return shard;
}

/// Makes sure that a shard with nothing to load has a file. No worker can push before all shards
/// serve, so once any shard has saved an update, every shard has had a file.
void start_without_checkpoint(const ServerOptions& options) {
  const auto has_file = [&](int shard) {
    return ::access(checkpoint_path(options, shard, options.shards).c_str(), F_OK) == 0;
  };
  if (has_file(options.shard)) {
    return;
  }
  for (int fellow = 0; fellow < options.shards; ++fellow) {
    if (has_file(fellow) && summary_of(options, fellow, options.shards).header.updates > 0) {
      fail(ErrorCode::mismatch,
           fmt::format("{} is missing, although shard {} has saved updates in that directory; "
                       "restore the file, or use another `checkpoint_directory` to start again",
                       checkpoint_path(options, options.shard, options.shards).string(), fellow));
    }
  }
  ServerOptions without_tables;
  without_tables.shard = options.shard;
  without_tables.shards = options.shards;
  ShardSnapshot empty(std::make_shared<Shard>(without_tables));
  write_checkpoint(options, [&] { return empty.next(); });
}

}  // namespace

void encode_checkpoint(const RecordSource& next,
                       const std::function<void(std::span<const std::byte>)>& write) {
  write(RecordWriter().add(checkpoint_magic).add(checkpoint_version).take());
  FrameHeader header;
  while (const auto record = next()) {
    header.length = record->size();
    header.checksum = XXH3_64bits_withSeed(record->data(), record->size(), header.checksum);
    write(std::as_bytes(std::span(&header, 1)));
    write(*record);
  }
}

void decode_checkpoint(std::istream& input, Shard& shard) {
  FrameReader frames(input);
  ShardLoader loader(shard);
  while (!loader.load(frames.next())) {
  }
  if (input.peek() != std::istream::traits_type::eof()) {
    fail(ErrorCode::mismatch, "it is damaged: there are bytes after its end");
  }
}

void write_checkpoint(const ServerOptions& options, const RecordSource& next) {
  const fs::path path = checkpoint_path(options, options.shard, options.shards);
  // The name is fixed, so that a file which a killed server left behind is removed here.
  const fs::path temporary = fmt::format("{}.{}.tmp", path.string(), options.replica);
  ::unlink(temporary.c_str());
  try {
    const OpenFile file(temporary, O_WRONLY | O_CREAT | O_EXCL);
    std::size_t cached_bytes = 0;
    encode_checkpoint(next, [&](std::span<const std::byte> bytes) {
      file.write(bytes);
      cached_bytes += bytes.size();
      if (cached_bytes >= cache_release_bytes) {
        file.release_cache();
        cached_bytes = 0;
      }
    });
    file.sync();
    if (::rename(temporary.c_str(), path.c_str()) != 0) {
      fail_on_file("replace", path);
    }
  } catch (...) {
    ::unlink(temporary.c_str());
    throw;
  }
  OpenFile(options.checkpoint_directory, O_RDONLY | O_DIRECTORY).sync();
}

void load_checkpoint(Shard& shard) {
  const ServerOptions& options = *shard.options;
  std::error_code error;
  if (fs::create_directories(options.checkpoint_directory, error); error) {
    fail_on_file("create", options.checkpoint_directory, error.value());
  }
  const Generations found = list_checkpoints(options);
  if (found.empty()) {
    start_without_checkpoint(options);
    return;
  }

  // The source is this shard's own file, or all the files of another number of shards.
  int source = 0;
  std::uint64_t next_generation = 0;
  for (const auto& [shards, files] : found) {
    const std::uint64_t generation = newest_generation(files);
    if (shards != options.shards) {
      next_generation = std::max(next_generation, generation + 1);
    }
    if ((shards == options.shards || first_missing_shard(files, shards) == shards) &&
        (source == 0 || generation > newest_generation(found.at(source)))) {
      source = shards;
    }
  }
  if (source == 0) {
    const auto& [shards, files] = *found.begin();
    const fs::path missing = checkpoint_path(options, first_missing_shard(files, shards), shards);
    fail(ErrorCode::mismatch,
         fmt::format("cannot change from {} shards to {}: {} is missing or out of date", shards,
                     options.shards, missing.string()));
  }
  for (const auto& file : found.at(source)) {
    read_file(checkpoint_path(options, file.first, source),
              [&](std::istream& input) { decode_checkpoint(input, shard); });
  }
  shard.generation = std::max(shard.generation, next_generation);
}

}  // namespace antiphon::ps::internal
