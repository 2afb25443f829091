#pragma once

// The layout is the settings that all servers must share, as text with one line for each.

#include <antiphon/parameter_server/server.hpp>

#include "actors/training/first_difference.hpp"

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
  const auto [own_line, other_line] = first_difference(own, other);
  return fmt::format("one has {}, and the other has {}", own_line, other_line);
}

}  // namespace antiphon::ps::internal
