#pragma once

#include <antiphon/buffer.hpp>

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

// Hashes of a contiguous buffer on any device. On a GPU, both wait for the buffer's stream.

namespace antiphon {

using Fingerprint = std::array<std::uint64_t, 2>;

[[nodiscard]] Fingerprint fingerprint_of(const ConstBuffer& buffer);

/// Whether `sample_of` reads only a part of `buffer`. If not, it equals `fingerprint_of`.
[[nodiscard]] bool is_sampled(const ConstBuffer& buffer) noexcept;
/// The hash of a few pieces. Buffers whose samples differ are different.
[[nodiscard]] Fingerprint sample_of(const ConstBuffer& buffer);

/// The bytes of `buffer` from `offset` on.
template <class AnyBuffer>
AnyBuffer byte_range(const AnyBuffer& buffer, std::size_t offset, std::size_t bytes) noexcept {
  using Byte = std::conditional_t<std::same_as<AnyBuffer, Buffer>, std::byte, const std::byte>;
  return {static_cast<Byte*>(buffer.data()) + offset, bytes, DataType::byte, buffer.device(),
          buffer.stream()};
}

}  // namespace antiphon
