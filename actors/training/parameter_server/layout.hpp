#pragma once

// The layout is the settings that all servers must share, as text with one line for each.

#include <antiphon/parameter_server/server.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

namespace antiphon::ps::internal {

/// `options` have been checked.
[[nodiscard]] inline std::string describe_layout(const ServerOptions& options) {
  constexpr std::array consistencies{"asynchronous", "bounded_staleness", "synchronous"};
  std::string text = fmt::format(
      "`shards` = {}\n`replicas` = {}\n`consistency` = {}\n`staleness` = {}\n", options.shards,
      options.replicas, consistencies.at(static_cast<std::size_t>(options.consistency)),
      options.staleness);
  for (const TableOptions& table : options.tables) {
    const Optimizer& rule = table.optimizer;
    text += fmt::format(
        "table \"{0}\" with {1} {2}\n"
        "table \"{0}\" with optimizer {3}({4})\n"
        "table \"{0}\" with `state_per_value` = {5} and `state_per_row` = {6}\n",
        table.name, table.size > 0 ? "size" : "width", std::max(table.size, table.width), rule.name,
        rule.settings, rule.state_per_value, rule.state_per_row);
  }
  return text;
}

/// Names the first line in which two different layouts differ.
[[nodiscard]] inline std::string describe_difference(std::string_view own, std::string_view other) {
  const auto same = static_cast<std::size_t>(std::ranges::mismatch(own, other).in1 - own.begin());
  const std::size_t newline = own.substr(0, same).rfind('\n');
  const std::size_t start = newline == std::string_view::npos ? 0 : newline + 1;
  const auto line_of = [start](std::string_view text) {
    return start == text.size() ? "no further table"
                                : text.substr(start, text.find('\n', start) - start);
  };
  return fmt::format("one has {}, and the other has {}", line_of(own), line_of(other));
}

}  // namespace antiphon::ps::internal
