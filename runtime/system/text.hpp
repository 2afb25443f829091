#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace antiphon {

inline std::string_view trimmed(std::string_view text) noexcept {
  constexpr std::string_view blanks = " \t\r\n";
  const std::size_t first = text.find_first_not_of(blanks);
  return first == std::string_view::npos
             ? std::string_view()
             : text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

/// Lower case whatever the locale: in a Turkish one, `std::tolower` would not find "min" in "MIN".
inline std::string lowered(std::string_view text) {
  std::string result(text);
  std::ranges::transform(result, result.begin(), [](char letter) {
    return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  });
  return result;
}

/// "0.0251 s", "600 s"
inline std::string seconds_text(std::chrono::duration<double> time) {
  return fmt::format("{:.{}g} s", time.count(), time.count() < 100 ? 3 : 6);
}

/// The number that is the whole of `text`, blanks aside.
template <class T>
std::optional<T> parse_number(std::string_view text) noexcept {
  text = trimmed(text);
  T value{};
  const char* const end = std::to_address(text.end());
  const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, value);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

}  // namespace antiphon
