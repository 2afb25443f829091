#pragma once

#include "measure.hpp"
#include "scenarios.hpp"

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace bench {

/// The configuration of a run, for the report's header.
struct RunConfig {
  int ranks = 0;
  std::string type;
  std::string buffers;
  std::string group;
  std::string transport;
  std::string mpi_version;
  std::string mpi_thread_level;
};

/// Prints a table as its rows come, and keeps them for a JSON file.
class Report {
 public:
  explicit Report(RunConfig run_config) : run_config_(std::move(run_config)) {}

  /// Takes MPI's times, for rows that have none, from the JSON file of an earlier run.
  void use_baseline(const std::filesystem::path& file);

  void print_header() const;
  void add(const Operation& operation, Row row);
  void add(const Scenario& scenario, const std::vector<Metric>& metrics);
  void add_waiting(double percent);
  void write_json(const std::filesystem::path& file) const;

 private:
  static void print_columns();

  struct Line {
    Row row;
    /// Antiphon's bandwidths, in GB/s.
    std::optional<double> algorithm_bandwidth;
    std::optional<double> bus_bandwidth;
  };

  RunConfig run_config_;
  std::vector<Row> baseline_;
  std::vector<Line> lines_;
  std::vector<std::pair<std::string_view, Metric>> metrics_;  ///< By scenario.
  std::optional<double> waiting_percent_;
};

}  // namespace bench
