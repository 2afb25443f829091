#include <antiphon/detail/checkpoint.hpp>

#include "actors/training/archive_access.hpp"
#include "actors/training/bad_alloc.hpp"
#include "actors/training/first_difference.hpp"
#include "actors/training/reducer/layout.hpp"
#include "runtime/kernels/bytes.hpp"
#include "runtime/kernels/processor.hpp"

#include <fmt/format.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <iterator>

namespace antiphon::detail {
namespace {

struct CheckpointHeader {
  std::array<char, 4> magic{'A', 'G', 'R', 'S'};
  std::uint32_t version = 2;
};

using Checksum = std::array<std::byte, SHA256_DIGEST_LENGTH>;

Checksum checksum_of(Bytes bytes) {
  Checksum sum{};
  if (SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
             reinterpret_cast<unsigned char*>(sum.data())) == nullptr) {
    throw std::bad_alloc();  // OpenSSL allocates a context for each digest.
  }
  return sum;
}

[[noreturn]] void throw_bad_checkpoint(const char* operation, const std::string& reason) {
  throw Error(ErrorCode::invalid_argument, operation, reason);
}

struct CheckedContents {
  std::uint32_t version;
  Bytes bytes;  ///< The bytes between the header and the checksum.
};

CheckedContents checked_contents(const char* operation, Bytes saved) {
  const CheckpointHeader latest;
  CheckpointHeader found{.magic = {}};
  if (saved.size() >= sizeof found) {
    copy_bytes(reinterpret_cast<std::byte*>(&found), saved.first(sizeof found));
  }
  if (found.magic != latest.magic) {
    throw_bad_checkpoint(operation, "`saved` is not a reducer's state");
  }
  if (found.version == 0 || found.version > latest.version) {
    throw_bad_checkpoint(operation,
                         fmt::format("`saved` has format version {}; this release reads 1 to {}",
                                     found.version, latest.version));
  }
  const Bytes summed = saved.first(saved.size() - std::min(saved.size(), sizeof(Checksum)));
  if (summed.size() < sizeof found ||
      !std::ranges::equal(saved.subspan(summed.size()), checksum_of(summed))) {
    throw_bad_checkpoint(operation, "`saved` is damaged or truncated");
  }
  return {found.version, summed.subspan(sizeof found)};
}

void transfer_states(Archive& archive, std::span<const GradBucket> buckets) {
  for (const GradBucket& bucket : buckets) {
    if (bucket.state() != nullptr) {
      archive(*bucket.state());
    }
  }
}

std::vector<Buffer> weights_of(std::span<const GradBucket> buckets) {
  std::vector<Buffer> weights;
  for (const GradBucket& bucket : buckets) {
    std::ranges::transform(bucket.parameters(), std::back_inserter(weights), &Parameter::weights);
  }
  return weights;
}

/// Saves a list with the bytes of each parameter's weights, bucket by bucket. An entry is empty
/// unless the weights differ between the ranks.
void save_local_weights(Archive& archive, const CommHook& hook,
                        std::span<const GradBucket> buckets) {
  ArchiveAccess::list_count(archive, weights_of(buckets).size());
  for (const GradBucket& bucket : buckets) {
    const bool are_local = hook.has_local_weights(bucket);
    for (const Buffer& weights : weights_of({&bucket, 1})) {
      ArchiveAccess::save_list(archive, Buffer(weights.data(), are_local ? weights.size_bytes() : 0,
                                               DataType::byte, weights.device(), weights.stream()));
    }
  }
}

void restore_local_weights(const char* operation, std::span<const Bytes> saved,
                           std::span<const GradBucket> buckets) {
  const std::vector<Buffer> weights = weights_of(buckets);
  const auto fits = [](Bytes bytes, const Buffer& buffer) {
    return bytes.empty() || bytes.size() == buffer.size_bytes();
  };
  if (!std::ranges::equal(saved, weights, fits)) {
    throw_bad_checkpoint(operation, "the weights in `saved` do not fit the parameters");
  }
  for (std::size_t index = 0; index < saved.size(); ++index) {
    if (!saved[index].empty()) {
      write_and_wait(weights[index], saved[index]);
    }
  }
}

}  // namespace

std::vector<std::byte> save_checkpoint(std::string owner, TrainingProgress progress,
                                       const CommHook& hook,
                                       std::span<const GradBucket> buckets) try {
  const auto save = [&](Archive& archive) {
    archive(owner, progress.steps);
    transfer_states(archive, buckets);
    archive(progress.loss_scale);
    save_local_weights(archive, hook, buckets);
  };
  const CheckpointHeader header;
  std::vector<std::byte> saved =
      ArchiveAccess::save_once(object_bytes(header), sizeof(Checksum), save);
  const Checksum checksum = checksum_of(saved);
  saved.insert(saved.end(), checksum.begin(), checksum.end());
  return saved;
} catch (...) {
  std::rethrow_exception(current_failure("save_state"));
}

TrainingProgress load_checkpoint(const char* operation, Bytes saved, const std::string& owner,
                                 TrainingProgress current,
                                 std::span<const GradBucket> buckets) try {
  const CheckedContents contents = checked_contents(operation, saved);
  Archive archive(contents.bytes);
  std::string saver;
  archive(saver, current.steps);
  if (saver != owner) {
    const auto [then, now] = first_difference(saver, owner);
    throw_bad_checkpoint(operation,
                         fmt::format("`saved` has {}, but this reducer has {}", then, now));
  }
  std::vector<Bytes> weights;
  try {
    transfer_states(archive, buckets);
    if (contents.version >= 2) {
      archive(current.loss_scale);
      weights.resize(ArchiveAccess::list_count(archive, 0));
      std::ranges::generate(weights, [&] { return ArchiveAccess::view_list(archive); });
    }
    archive.finish();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::resource_exhausted) {
      throw;
    }
    throw_bad_checkpoint(operation, "`saved` does not fit the hook's state: " + error.reason());
  }
  if (contents.version >= 2) {
    restore_local_weights(operation, weights, buckets);
  }
  return current;
} catch (...) {
  std::rethrow_exception(current_failure(operation));
}

}  // namespace antiphon::detail
