#pragma once

#include <antiphon/error.hpp>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

// The encoding of everything that ranks exchange before they have links: lists of byte strings.
// Released versions use this encoding, and can report a difference of versions only if they can
// decode it. So it must never change.

namespace antiphon {

using Fields = std::vector<std::string>;

/// Encodes each field as its size in decimal, a colon, and its bytes.
[[nodiscard]] std::string pack(const Fields& fields);
/// Throws `Error` unless `packed` holds at least `count` fields.
[[nodiscard]] Fields unpack(std::string_view packed, std::size_t count);
/// Parses an integer. Throws `Error` if `field` is not an integer.
[[nodiscard]] int to_int(std::string_view field);

[[nodiscard]] std::string pack(const Error& error);
[[nodiscard]] Error unpack_error(std::string_view packed);

}  // namespace antiphon
