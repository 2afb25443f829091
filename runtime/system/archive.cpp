#include <antiphon/archive.hpp>
#include <antiphon/error.hpp>

#include "runtime/kernels/bytes.hpp"

#include <fmt/format.h>

#include <bit>

namespace antiphon {
namespace {

static_assert(std::endian::native == std::endian::little, "numbers are saved in native byte order");

[[noreturn]] void throw_bad_archive(const std::string& reason) {
  throw Error(ErrorCode::invalid_argument, "Archive", reason);
}

}  // namespace

std::vector<std::byte> Archive::finish() {
  if (!unread_.empty()) {
    throw_bad_archive(fmt::format("{} saved bytes were left over after loading", unread_.size()));
  }
  return std::move(saved_);
}

std::uint32_t Archive::transfer_version(std::uint32_t latest) {
  std::uint32_t version = latest;
  transfer_raw(std::as_writable_bytes(std::span(&version, 1)));
  if (version > latest) {
    throw_bad_archive(fmt::format("a value was saved in version {}; this program reads up to {}",
                                  version, latest));
  }
  return version;
}

std::size_t Archive::transfer_count(std::size_t count, std::size_t min_bytes_each) {
  std::uint64_t stored = count;
  transfer_raw(std::as_writable_bytes(std::span(&stored, 1)));
  if (is_loading_ && stored > unread_.size() / min_bytes_each) {
    throw_bad_archive("the saved bytes end too soon");
  }
  return stored;
}

void Archive::transfer_bytes(std::span<std::byte> bytes) {
  if (const std::size_t stored = transfer_count(bytes.size(), 1); stored != bytes.size()) {
    throw_bad_archive(
        fmt::format("a value was saved as {} bytes, but is loaded as {}", stored, bytes.size()));
  }
  transfer_raw(bytes);
}

void Archive::transfer_raw(std::span<std::byte> bytes) {
  if (measured_bytes_) {
    *measured_bytes_ += bytes.size();
    return;
  }
  if (!is_loading_) {
    saved_.insert(saved_.end(), bytes.begin(), bytes.end());
    return;
  }
  if (bytes.size() > unread_.size()) {
    throw_bad_archive("the saved bytes end too soon");
  }
  copy_bytes(bytes.data(), unread_.first(bytes.size()));
  unread_ = unread_.subspan(bytes.size());
}

}  // namespace antiphon
