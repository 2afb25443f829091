#pragma once

#include <antiphon/error.hpp>

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace antiphon::ps::internal {

static_assert(std::endian::native == std::endian::little, "records are little-endian");

/// A piece of a checkpoint or of the replication log, or the reply to a control call.
using Record = std::vector<std::byte>;

[[noreturn]] inline void fail(ErrorCode code, std::string reason) {
  throw Error(code, "ps::Server", std::move(reason));
}

/// Appends fields to a record, without padding. A list or a text begins with its 64-bit length.
class RecordWriter {
 public:
  template <class T>
    requires std::is_trivially_copyable_v<T>
  RecordWriter& add(const T& value) {
    return add_bytes(std::as_bytes(std::span(&value, 1)));
  }
  template <class T>
  RecordWriter& add_list(std::span<const T> values) {
    return add(std::uint64_t{values.size()}).add_bytes(std::as_bytes(values));
  }
  RecordWriter& add_text(std::string_view text) { return add_list(std::span(text)); }

  [[nodiscard]] Record take() noexcept { return std::move(record_); }

 private:
  RecordWriter& add_bytes(std::span<const std::byte> bytes) {
    if (!bytes.empty()) {
      const std::size_t size = record_.size();
      record_.resize(size + bytes.size());
      std::memcpy(&record_[size], bytes.data(), bytes.size());
    }
    return *this;
  }

  Record record_;
};

/// Reads what a `RecordWriter` wrote. It throws `ErrorCode::mismatch` at the end of the record.
class RecordReader {
 public:
  explicit RecordReader(std::span<const std::byte> record) noexcept : rest_(record) {}

  template <class T>
  [[nodiscard]] T read() {
    std::array<std::byte, sizeof(T)> bytes{};
    std::memcpy(bytes.data(), take(1, sizeof(T)).data(), sizeof(T));
    return std::bit_cast<T>(bytes);
  }
  template <class T>
  [[nodiscard]] std::vector<T> read_list() {
    const auto bytes = take(read<std::uint64_t>(), sizeof(T));
    std::vector<T> values(bytes.size() / sizeof(T));
    if (!values.empty()) {
      std::memcpy(values.data(), bytes.data(), bytes.size());
    }
    return values;
  }
  [[nodiscard]] std::string read_text() {
    const auto letters = read_list<char>();
    return {letters.begin(), letters.end()};
  }

  [[nodiscard]] bool at_end() const noexcept { return rest_.empty(); }

 private:
  std::span<const std::byte> take(std::uint64_t count, std::size_t size) {
    if (count > rest_.size() / size) {
      fail(ErrorCode::mismatch, "a record ends too early");
    }
    const auto taken = rest_.first(count * size);
    rest_ = rest_.subspan(taken.size());
    return taken;
  }

  std::span<const std::byte> rest_;
};

}  // namespace antiphon::ps::internal
