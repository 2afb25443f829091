#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace antiphon {

/// `text` without leading and trailing white space.
inline std::string_view trimmed(std::string_view text) noexcept {
  constexpr std::string_view blanks = " \t\r\n";
  const std::size_t first = text.find_first_not_of(blanks);
  return first == std::string_view::npos
             ? std::string_view()
             : text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

/// `text` in lower case, whatever the locale. In a Turkish locale, `std::tolower` would not turn
/// "MIN" into "min".
inline std::string lowercase(std::string_view text) {
  std::string result(text);
  std::ranges::transform(result, result.begin(), [](char letter) {
    return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  });
  return result;
}

/// `text` with backslashes, control characters and invalid UTF-8 escaped, as in a string literal.
inline std::string escaped(std::string_view text) {
  std::string result = fmt::format("{:?}", text);
  result = result.substr(1, result.size() - 2);
  // Without the enclosing quotation marks, the inner ones need no backslash.
  for (std::size_t at = 0; (at = result.find('"', at)) != std::string::npos;) {
    result.erase(at - 1, 1);
  }
  return result;
}

/// A duration for a message, such as "0.0251 s" or "600 s".
inline std::string seconds_text(std::chrono::duration<double> time) {
  return fmt::format("{:.{}g} s", time.count(), time.count() < 100 ? 3 : 6);
}

/// Parses `text`, which must be one number with nothing but white space around it.
template <class T>
std::optional<T> parse_number(std::string_view text) noexcept {
  text = trimmed(text);
  T value{};
  const char* const end = std::to_address(text.end());
  const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, value);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

}  // namespace antiphon
