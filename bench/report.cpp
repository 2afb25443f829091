#include "report.hpp"

#include "text.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cstdio>
#include <fstream>
#include <stdexcept>

namespace bench {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view columns = "{:<25}{:>9}{:>11}{:>8}{:>8}{:>12}{:>7}{:>12}{:>7}{:>7}\n";

Json json_of(std::optional<double> value) { return value ? Json(*value) : Json(); }

std::optional<double> number_in(const Json& value) {
  return value.is_null() ? std::nullopt : std::optional(value.get<double>());
}

}  // namespace

void Report::use_baseline(const std::filesystem::path& file) try {
  const Json run = Json::parse(std::ifstream(file));
  if (run.at("ranks") != run_config_.ranks || run.at("type") != run_config_.type) {
    throw std::runtime_error("it was measured with other ranks or another type");
  }
  run_config_.mpi_version = run.at("mpi_version");
  run_config_.mpi_thread_level = run.at("mpi_thread_level");
  for (const Json& result : run.at("results")) {
    Row& row = baseline_.emplace_back();
    row.operation = result.at("operation");
    row.bytes = result.at("bytes");
    row.mpi_blocking = number_in(result.at("mpi_blocking_us"));
    row.mpi_nonblocking = number_in(result.at("mpi_nonblocking_us"));
  }
} catch (const std::exception& error) {
  throw std::runtime_error(fmt::format("--baseline {}: {}", file.string(), error.what()));
}

void Report::print_header() const {
  const RunConfig& run = run_config_;
  fmt::print("# {} rank(s), {}, {} buffers, group {}, transport {}; beside {} at {}\n", run.ranks,
             run.type, run.buffers, run.group, run.transport, run.mpi_version,
             run.mpi_thread_level);
}

void Report::print_columns() {
  fmt::print("# Median times. A ratio above 1 means that Antiphon is so many times as fast.\n");
  fmt::print(columns, "# operation", "size", "time", "algbw", "busbw", "MPI", "ratio", "MPI_I+wait",
             "ratio", "wrong");
  fmt::print(columns, "#", "", "(us)", "(GB/s)", "(GB/s)", "(us)", "", "(us)", "", "");
}

void Report::add(const Scenario& scenario, const std::vector<Metric>& metrics) {
  for (const Metric& metric : metrics) {
    metrics_.emplace_back(scenario.name, metric);
    fmt::print("{:<20}{:<38}{:>10} {}\n", scenario.name, metric.name, text_of(metric.value),
               metric.unit);
  }
  std::fflush(stdout);
}

void Report::add(const Operation& operation, Row row) {
  if (lines_.empty()) {
    print_columns();
  }
  for (const Row& earlier : baseline_) {
    if (earlier.operation == row.operation && earlier.bytes == row.bytes) {
      row.mpi_blocking = row.mpi_blocking ? row.mpi_blocking : earlier.mpi_blocking;
      row.mpi_nonblocking = row.mpi_nonblocking ? row.mpi_nonblocking : earlier.mpi_nonblocking;
    }
  }
  const double kilobytes =
      (operation.is_round_trip ? 2 : 1) * static_cast<double>(row.bytes) / 1000;
  const Line& line = lines_.emplace_back(
      Line{row, ratio(kilobytes, row.antiphon),
           ratio(kilobytes * operation.bus_factor(run_config_.ranks), row.antiphon)});
  fmt::print(columns, row.operation, size_text(row.bytes), text_of(row.antiphon),
             text_of(line.algorithm_bandwidth), text_of(line.bus_bandwidth),
             text_of(row.mpi_blocking), text_of(ratio(row.mpi_blocking, row.antiphon), "x"),
             text_of(row.mpi_nonblocking), text_of(ratio(row.mpi_nonblocking, row.antiphon), "x"),
             row.wrong);
  std::fflush(stdout);
}

void Report::add_waiting(double percent) {
  waiting_percent_ = percent;
  fmt::print("# A waiting rank uses {:.2f} % of a core.\n", percent);
}

void Report::write_json(const std::filesystem::path& file) const {
  Json results = Json::array();
  for (const auto& [row, algorithm_bandwidth, bus_bandwidth] : lines_) {
    results.push_back({{"operation", row.operation},
                       {"bytes", row.bytes},
                       {"count", row.count},
                       {"time_us", json_of(row.antiphon)},
                       {"algbw_gb_per_s", json_of(algorithm_bandwidth)},
                       {"busbw_gb_per_s", json_of(bus_bandwidth)},
                       {"mpi_blocking_us", json_of(row.mpi_blocking)},
                       {"mpi_nonblocking_us", json_of(row.mpi_nonblocking)},
                       {"wrong", row.wrong}});
  }
  Json metrics = Json::array();
  for (const auto& [scenario, metric] : metrics_) {
    metrics.push_back({{"scenario", scenario},
                       {"name", metric.name},
                       {"value", metric.value},
                       {"unit", metric.unit}});
  }
  const Json run{{"ranks", run_config_.ranks},
                 {"type", run_config_.type},
                 {"buffers", run_config_.buffers},
                 {"group", run_config_.group},
                 {"transport", run_config_.transport},
                 {"mpi_version", run_config_.mpi_version},
                 {"mpi_thread_level", run_config_.mpi_thread_level},
                 {"waiting_percent_of_core", json_of(waiting_percent_)},
                 {"results", results},
                 {"figures", metrics}};
  if (!(std::ofstream(file) << run.dump(2) << '\n' << std::flush)) {
    throw std::runtime_error(fmt::format("--json {}: cannot be written", file.string()));
  }
}

}  // namespace bench
