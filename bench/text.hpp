#pragma once

#include <fmt/format.h>

#include <optional>
#include <string>

// Formats the cells of the tables.

namespace bench {

inline std::string text_of(std::optional<double> value, std::string_view suffix = "") {
  return value ? fmt::format("{:.{}f}{}", *value, *value < 1000 ? 2 : 0, suffix) : "-";
}

inline std::optional<double> ratio(std::optional<double> a, std::optional<double> b) {
  return a && b ? std::optional(*a / *b) : std::nullopt;
}

inline std::string size_text(std::size_t bytes) {
  for (const auto& [shift, unit] : {std::pair{30U, "GiB"}, {20U, "MiB"}, {10U, "KiB"}}) {
    if (bytes > 0 && bytes % (std::size_t{1} << shift) == 0) {
      return fmt::format("{} {}", bytes >> shift, unit);
    }
  }
  return fmt::format("{} B", bytes);
}

}  // namespace bench
