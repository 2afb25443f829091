#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <utility>

namespace antiphon {

/// The first line in which two different texts differ, as it is in each.
inline std::pair<std::string_view, std::string_view> first_difference(std::string_view a,
                                                                      std::string_view b) {
  const auto same = static_cast<std::size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
  const std::size_t start = a.substr(0, same).rfind('\n') + 1;
  const auto line_of = [start](std::string_view text) {
    text.remove_prefix(start);
    return text.empty() ? "nothing more" : text.substr(0, text.find('\n'));
  };
  return {line_of(a), line_of(b)};
}

}  // namespace antiphon
