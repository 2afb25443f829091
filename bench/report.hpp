#pragma once

#include "measure.hpp"
#include "scenarios.hpp"

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace bench {

/// What a run was like.
struct Conditions {
  int ranks = 0;
  std::string type;
  std::string buffers;
  std::string transport;
  std::string mpi_version;
  std::string mpi_thread_level;
};

/// Prints a table as its rows come, and keeps them for a JSON file.
class Report {
 public:
  explicit Report(Conditions conditions) : conditions_(std::move(conditions)) {}

  /// Takes MPI's times, for rows that have none, from the JSON file of an earlier run.
  void use_baseline(const std::filesystem::path& file);

  void print_header() const;
  void add(const Operation& operation, Row row);
  void add(const Scenario& scenario, const std::vector<Figure>& figures);
  void add_waiting(double percent);
  void write_json(const std::filesystem::path& file) const;

 private:
  static void print_columns();

  struct Line {
    Row row;
    /// Antiphon's, in GB/s.
    std::optional<double> algorithm_bandwidth;
    std::optional<double> bus_bandwidth;
  };

  Conditions conditions_;
  std::vector<Row> baseline_;
  std::vector<Line> lines_;
  std::vector<std::pair<std::string_view, Figure>> figures_;  ///< With their scenarios.
  std::optional<double> waiting_percent_;
};

}  // namespace bench
