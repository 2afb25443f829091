#pragma once

#include <antiphon/buffer.hpp>
#include <antiphon/export.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace antiphon {

class Archive;

namespace detail {

struct ArchiveAccess;

template <class T>
concept HasSerialize = requires(T& value, Archive& archive) { value.serialize(archive); };
template <class T>
concept Resizable = requires(T& range) {
  range.resize(std::size_t{});
  range.begin();
};

}  // namespace detail

/// Saves values as bytes, or loads values from bytes. One function lists a type's members, for both
/// directions:
///
///     void serialize(Archive& archive) { archive(count, history); }
///
/// A value is a type with such a function, a vector or string of values, or anything trivially
/// copyable. A type whose members change between releases of a program declares `static constexpr
/// std::uint32_t version = 2;`, and calls `version()` to learn which version it is loading. Saving
/// must not change a value: `serialize` may be called twice, first to measure it.
///
/// Loading throws `ErrorCode::invalid_argument` if the bytes do not match the values, or were saved
/// by a later version.
class ANTIPHON_API Archive {
 public:
  /// Makes an archive for saving.
  Archive() = default;
  /// Makes an archive for loading `saved`, which must outlive it.
  explicit Archive(std::span<const std::byte> saved) noexcept : unread_(saved), is_loading_(true) {}

  template <class... Values>
  void operator()(Values&... values) {
    (transfer(values), ...);
  }

  [[nodiscard]] bool is_loading() const noexcept { return is_loading_; }
  /// The saved version of the value whose `serialize` is running. The default is 1.
  [[nodiscard]] std::uint32_t version() const noexcept { return version_; }

  /// After saving, returns the bytes. After loading, throws if bytes are left over.
  std::vector<std::byte> finish();

 private:
  friend detail::ArchiveAccess;

  template <class T>
  void transfer(T& value) {
    if constexpr (detail::HasSerialize<T>) {
      std::uint32_t latest = 1;
      if constexpr (requires { T::version; }) {
        latest = T::version;
      }
      const std::uint32_t outer = std::exchange(version_, transfer_version(latest));
      value.serialize(*this);
      version_ = outer;
    } else if constexpr (detail::Resizable<T>) {
      using Each = typename T::value_type;
      constexpr bool is_flat = detail::ElementRange<T> && !detail::HasSerialize<Each>;
      value.resize(transfer_count(value.size(), is_flat ? sizeof(Each) : 1));
      if constexpr (is_flat) {
        transfer_bytes(std::as_writable_bytes(std::span(value)));
      } else {
        for (Each& each : value) {
          transfer(each);
        }
      }
    } else {
      static_assert(Element<T> && !detail::RefersElsewhere<T>,
                    "this type needs a `void serialize(antiphon::Archive&)`");
      transfer_bytes(std::as_writable_bytes(std::span(&value, std::is_empty_v<T> ? 0 : 1)));
    }
  }

  std::uint32_t transfer_version(std::uint32_t latest);
  std::size_t transfer_count(std::size_t count, std::size_t min_bytes_each);
  /// Transfers the size and then the bytes. Loading checks the size.
  void transfer_bytes(std::span<std::byte> bytes);
  void transfer_raw(std::span<std::byte> bytes);

  std::vector<std::byte> saved_;
  std::span<const std::byte> unread_;
  bool is_loading_ = false;
  std::uint32_t version_ = 1;
  /// If this has a value, saving only counts the bytes.
  std::optional<std::size_t> measured_bytes_;
};

}  // namespace antiphon
