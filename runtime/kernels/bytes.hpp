#pragma once

#include <antiphon/buffer.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

namespace antiphon {

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

inline constexpr std::size_t kibibyte = 1024;
inline constexpr std::size_t mebibyte = 1024 * kibibyte;
inline constexpr std::size_t cache_line_bytes = 64;

constexpr std::size_t round_up(std::size_t value, std::size_t multiple) noexcept {
  return (value + multiple - 1) / multiple * multiple;
}

inline Bytes bytes_of(const ConstBuffer& buffer) noexcept {
  return {static_cast<const std::byte*>(buffer.data()), buffer.size_bytes()};
}

inline MutableBytes bytes_of(const Buffer& buffer) noexcept {
  return {static_cast<std::byte*>(buffer.data()), buffer.size_bytes()};
}

template <class Part>
std::size_t total_bytes(std::span<const Part> parts) noexcept {
  std::size_t bytes = 0;
  for (const Part& part : parts) {
    bytes += part.size_bytes();
  }
  return bytes;
}

/// The bytes of a struct without padding, which can therefore be sent or saved.
template <class T>
  requires std::has_unique_object_representations_v<T>
Bytes object_bytes(const T& object) noexcept {
  return std::as_bytes(std::span(&object, 1));
}

inline std::uintptr_t address_of(Bytes bytes) noexcept {
  return reinterpret_cast<std::uintptr_t>(bytes.data());
}

inline bool overlap(Bytes a, Bytes b) noexcept {
  return !a.empty() && !b.empty() && address_of(a) < address_of(b) + b.size() &&
         address_of(b) < address_of(a) + a.size();
}

inline bool contains(Bytes whole, Bytes part) noexcept {
  return address_of(whole) <= address_of(part) &&
         address_of(part) + part.size() <= address_of(whole) + whole.size();
}

/// `memcpy` for payloads: the source may be empty, and the speed does not depend on the two
/// addresses. The ranges must not overlap.
void copy_bytes(std::byte* to, Bytes from) noexcept;

/// An output larger than this is not expected to stay in the cache (`antiphon-bench --ops
/// exclusive_scan,all_gather`).
inline constexpr std::size_t cached_bytes = 8 * mebibyte;

/// Whether `copy_non_temporal` is the faster copy for an output of this size that is not read soon.
[[nodiscard]] bool prefers_non_temporal_stores(std::size_t bytes) noexcept;
/// Copies with non-temporal stores, which bypass the cache and do not first read the destination.
void copy_non_temporal(std::byte* to, Bytes from) noexcept;

/// Fills `to` with copies of `pattern`. `bypass_cache` uses non-temporal stores, and is for part of
/// an output that is larger than the cache.
void fill_bytes(MutableBytes to, std::uint64_t pattern, bool bypass_cache) noexcept;

}  // namespace antiphon
