#include <antiphon/detail/checkpoint.hpp>

#include "actors/training/reducer/layout.hpp"
#include "runtime/kernels/bytes.hpp"
#include "runtime/kernels/processor.hpp"

#include <fmt/core.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <iterator>

namespace antiphon {
namespace {

struct Preamble {
  std::array<char, 4> magic{'A', 'G', 'R', 'S'};
  std::uint32_t version = 2;
};

using Checksum = std::array<std::byte, SHA256_DIGEST_LENGTH>;

Checksum checksum_of(Bytes bytes) noexcept {
  Checksum sum{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
         reinterpret_cast<unsigned char*>(sum.data()));
  return sum;
}

[[noreturn]] void refuse_checkpoint(const char* operation, const std::string& reason) {
  throw Error(ErrorCode::invalid_argument, operation, reason);
}

struct CheckedContents {
  std::uint32_t version;
  Bytes bytes;  ///< What lies between the preamble and the checksum.
};

CheckedContents checked_contents(const char* operation, Bytes saved) {
  const Preamble latest;
  Preamble found{.magic = {}};
  if (saved.size() >= sizeof found) {
    copy_bytes(reinterpret_cast<std::byte*>(&found), saved.first(sizeof found));
  }
  if (found.magic != latest.magic) {
    refuse_checkpoint(operation, "`saved` is not a reducer's state");
  }
  if (found.version == 0 || found.version > latest.version) {
    refuse_checkpoint(operation,
                      fmt::format("`saved` has format version {}; this release reads 1 to {}",
                                  found.version, latest.version));
  }
  const Bytes summed = saved.first(saved.size() - std::min(saved.size(), sizeof(Checksum)));
  if (summed.size() < sizeof found ||
      !std::ranges::equal(saved.subspan(summed.size()), checksum_of(summed))) {
    refuse_checkpoint(operation, "`saved` is damaged, or cut short");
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

/// The bytes of each parameter, bucket by bucket. They are empty unless the weights are local.
using LocalWeights = std::vector<std::vector<std::byte>>;

LocalWeights read_local_weights(const CommHook& hook, std::span<const GradBucket> buckets) {
  LocalWeights all;
  for (const GradBucket& bucket : buckets) {
    const bool are_local = hook.has_local_weights(bucket);
    for (const Parameter& parameter : bucket.parameters()) {
      std::vector<std::byte>& bytes =
          all.emplace_back(are_local ? parameter.weights.size_bytes() : 0);
      if (!bytes.empty()) {
        read_and_wait(parameter.weights, bytes);
      }
    }
  }
  return all;
}

void write_local_weights(const char* operation, const LocalWeights& saved,
                         std::span<const GradBucket> buckets) {
  std::vector<Buffer> weights;
  for (const GradBucket& bucket : buckets) {
    std::ranges::transform(bucket.parameters(), std::back_inserter(weights), &Parameter::weights);
  }
  const auto fits = [](const std::vector<std::byte>& bytes, const Buffer& buffer) {
    return bytes.empty() || bytes.size() == buffer.size_bytes();
  };
  if (!std::ranges::equal(saved, weights, fits)) {
    refuse_checkpoint(operation, "the weights in `saved` do not fit the parameters");
  }
  for (std::size_t index = 0; index < saved.size(); ++index) {
    if (!saved[index].empty()) {
      write_and_wait(weights[index], saved[index]);
    }
  }
}

}  // namespace

std::vector<std::byte> detail::save_checkpoint(std::string owner, TrainingProgress progress,
                                               const CommHook& hook,
                                               std::span<const GradBucket> buckets) {
  Archive archive;
  archive(owner, progress.steps);
  transfer_states(archive, buckets);
  LocalWeights weights = read_local_weights(hook, buckets);
  archive(progress.loss_scale, weights);
  std::vector<std::byte> saved = archive.finish();
  const Preamble preamble;
  saved.insert(saved.begin(), object_bytes(preamble).begin(), object_bytes(preamble).end());
  const Checksum checksum = checksum_of(saved);
  saved.insert(saved.end(), checksum.begin(), checksum.end());
  return saved;
}

detail::TrainingProgress detail::load_checkpoint(const char* operation, Bytes saved,
                                                 const std::string& owner, TrainingProgress current,
                                                 std::span<const GradBucket> buckets) {
  const CheckedContents contents = checked_contents(operation, saved);
  Archive archive(contents.bytes);
  std::string saver;
  archive(saver, current.steps);
  if (saver != owner) {
    const auto [then, now] = first_difference(saver, owner);
    refuse_checkpoint(operation, fmt::format("`saved` has {}, but this reducer has {}", then, now));
  }
  LocalWeights weights;
  try {
    transfer_states(archive, buckets);
    if (contents.version >= 2) {
      archive(current.loss_scale, weights);
    }
    archive.finish();
  } catch (const Error& error) {
    refuse_checkpoint(operation, "`saved` does not fit the hook's state: " + error.reason());
  }
  if (contents.version >= 2) {
    write_local_weights(operation, weights, buckets);
  }
  return current;
}

}  // namespace antiphon
