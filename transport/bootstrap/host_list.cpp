#include "transport/bootstrap/host_list.hpp"

#include "runtime/system/settings.hpp"
#include "runtime/system/text.hpp"

#include <fmt/format.h>

namespace antiphon {
namespace {

using Names = std::vector<std::string>;

/// Splits at the commas that are not in brackets.
std::vector<std::string_view> split_at_commas(std::string_view text) {
  std::vector<std::string_view> parts;
  std::size_t start = 0;
  bool in_brackets = false;
  for (std::size_t index = 0; index < text.size(); ++index) {
    in_brackets = text[index] == '[' || (in_brackets && text[index] != ']');
    if (text[index] == ',' && !in_brackets) {
      parts.push_back(text.substr(start, index - start));
      start = index + 1;
    }
  }
  parts.push_back(text.substr(start));
  return parts;
}

/// Appends to `names` each expansion of `pattern`, preceded by `prefix`. Returns false if the
/// pattern is malformed or expands to too many names.
bool expand(const std::string& prefix, std::string_view pattern, Names& names) {
  const std::size_t open = pattern.find('[');
  if (open == std::string_view::npos) {
    names.push_back(prefix + std::string(pattern));
    return !names.back().empty() && std::ssize(names) <= max_ranks;
  }
  const std::size_t close = pattern.find(']', open);
  if (close == std::string_view::npos) {
    return false;
  }
  for (const std::string_view range : split_at_commas(pattern.substr(open + 1, close - open - 1))) {
    const std::string_view first_text = range.substr(0, range.find('-'));
    const auto first = parse_number<std::uint64_t>(first_text);
    const auto last = first_text == range
                          ? first
                          : parse_number<std::uint64_t>(range.substr(first_text.size() + 1));
    if (!first || !last || *first > *last) {
      return false;
    }
    for (std::uint64_t number = *first; number <= *last; ++number) {
      const std::string start =
          fmt::format("{}{}{:0{}}", prefix, pattern.substr(0, open), number, first_text.size());
      if (!expand(start, pattern.substr(close + 1), names)) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace

std::vector<std::string> expand_host_list(std::string_view list) {
  Names names;
  for (const std::string_view pattern : split_at_commas(list)) {
    if (!expand({}, pattern, names)) {
      return {};
    }
  }
  return names;
}

}  // namespace antiphon
