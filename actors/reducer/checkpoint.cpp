#include "actors/reducer/checkpoint.hpp"

#include "actors/reducer/layout.hpp"

#include <fmt/core.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>

namespace antiphon {
namespace {

struct Preamble {
  std::array<char, 4> magic{'A', 'G', 'R', 'S'};
  std::uint32_t version = 1;
};

using Checksum = std::array<std::byte, SHA256_DIGEST_LENGTH>;

Checksum checksum_of(Bytes bytes) noexcept {
  Checksum sum{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
         reinterpret_cast<unsigned char*>(sum.data()));
  return sum;
}

[[noreturn]] void refuse_checkpoint(const std::string& reason) {
  throw Error(ErrorCode::invalid_argument, "GradientReducer::load_state", reason);
}

/// What lies between the preamble and the checksum.
Bytes checked_contents(Bytes saved) {
  const Preamble expected;
  Preamble found{.magic = {}};
  if (saved.size() >= sizeof found) {
    copy_bytes(reinterpret_cast<std::byte*>(&found), saved.first(sizeof found));
  }
  if (found.magic != expected.magic) {
    refuse_checkpoint("`saved` is not a reducer's state");
  }
  if (found.version != expected.version) {
    refuse_checkpoint(fmt::format("`saved` has format version {}; this release reads version {}",
                                  found.version, expected.version));
  }
  const Bytes summed = saved.first(saved.size() - std::min(saved.size(), sizeof(Checksum)));
  if (summed.size() < sizeof found ||
      !std::ranges::equal(saved.subspan(summed.size()), checksum_of(summed))) {
    refuse_checkpoint("`saved` is damaged, or cut short");
  }
  return summed.subspan(sizeof found);
}

void transfer_states(Archive& archive, std::span<HookState* const> states) {
  for (HookState* const state : states) {
    if (state != nullptr) {
      archive(*state);
    }
  }
}

}  // namespace

std::vector<std::byte> save_checkpoint(std::string owner, std::uint64_t steps,
                                       std::span<HookState* const> states) {
  Archive archive;
  archive(owner, steps);
  transfer_states(archive, states);
  std::vector<std::byte> saved = archive.finish();
  const Preamble preamble;
  saved.insert(saved.begin(), object_bytes(preamble).begin(), object_bytes(preamble).end());
  const Checksum checksum = checksum_of(saved);
  saved.insert(saved.end(), checksum.begin(), checksum.end());
  return saved;
}

std::uint64_t load_checkpoint(Bytes saved, const std::string& owner,
                              std::span<HookState* const> states) {
  Archive archive(checked_contents(saved));
  std::string saver;
  std::uint64_t steps = 0;
  archive(saver, steps);
  if (saver != owner) {
    const auto [then, now] = first_difference(saver, owner);
    refuse_checkpoint(fmt::format("`saved` has {}, but this reducer has {}", then, now));
  }
  try {
    transfer_states(archive, states);
    archive.finish();
  } catch (const Error& error) {
    refuse_checkpoint("`saved` does not fit the hook's state: " + error.reason());
  }
  return steps;
}

}  // namespace antiphon
