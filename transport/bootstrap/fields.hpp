#pragma once

#include <antiphon/error.hpp>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

// What ranks tell each other before they have links: lists of strings of any bytes. The form is the
// same in every version of the protocol, so that a difference of versions can be told.

namespace antiphon {

using Fields = std::vector<std::string>;

/// Each as its size in decimal, a colon, and its bytes.
[[nodiscard]] std::string pack(const Fields& fields);
/// Throws `Error` unless there are at least `count`.
[[nodiscard]] Fields unpack(std::string_view packed, std::size_t count);
/// Throws `Error` unless it is a whole number.
[[nodiscard]] int number_in(std::string_view field);

[[nodiscard]] std::string pack(const Error& error);
[[nodiscard]] Error unpack_error(std::string_view packed);

}  // namespace antiphon
