// Times Antiphon beside Open MPI, and checks every result. docs/performance.md has the method.

#include <antiphon/mpi.hpp>

#include "measure.hpp"
#include "report.hpp"

#include <fmt/core.h>
#include <CLI/CLI.hpp>

#include <algorithm>
#include <array>
#include <cstdio>
#include <fstream>
#include <map>
#include <set>

namespace bench {
namespace {

using antiphon::DataType;

struct Options {
  std::vector<std::string> operations;
  std::vector<std::string> scenarios;
  std::vector<std::size_t> sizes{8,         64,      1 << 10, 4 << 10,  16 << 10, 64 << 10,
                                 256 << 10, 1 << 20, 4 << 20, 16 << 20, 64 << 20, 128 << 20};
  std::string type = "f32";
  std::string buffers = "heap";
  std::string only;
  double seconds = 0.3;
  double waiting = 0;
  std::filesystem::path json;
  std::filesystem::path baseline;
};

std::map<std::string, DataType> types() {
  return {{"f32", DataType::f32},
          {"f64", DataType::f64},
          {"i32", DataType::i32},
          {"f16", DataType::f16},
          {"bf16", DataType::bf16}};
}

const Operation& named(std::string_view name) {
  return *std::ranges::find(operations(), name, &Operation::name);
}

void describe(CLI::App& app, Options& options) {
  for (const Operation& operation : operations()) {
    options.operations.emplace_back(operation.name);
  }
  app.option_defaults()->always_capture_default();
  app.add_option("--ops", options.operations)
      ->delimiter(',')
      ->check(CLI::IsMember(std::vector(options.operations)));
  std::vector<std::string> known;
  std::ranges::transform(scenarios(), std::back_inserter(known),
                         [](const Scenario& each) { return std::string(each.name); });
  auto* chosen = app.add_option("--scenarios", options.scenarios,
                                "Run these, and then only the --ops that are named")
                     ->delimiter(',')
                     ->check(CLI::IsMember(known));
  app.add_option("--sizes", options.sizes,
                 "Bytes in a buffer, with all its blocks, such as 8,64K,16M")
      ->delimiter(',')
      ->transform(CLI::AsSizeValue(false).description(""))
      ->check(CLI::Range(std::size_t{0}, std::size_t{4} << 30U).description(""));
  app.add_option("--type", options.type, "MPI has no f16 or bf16")->check(CLI::IsMember(types()));
  app.add_option("--buffers", options.buffers,
                 "With `shared`, Antiphon's come from Runtime::allocate")
      ->check(CLI::IsMember({"heap", "shared"}));
  app.add_option("--seconds", options.seconds, "About how long each contender runs for each row")
      ->check(CLI::Range(0.0, 3600.0));
  app.add_option("--waiting", options.waiting, "Also measure the cost of waiting so many seconds")
      ->check(CLI::Range(0.0, 3600.0));
  app.add_option("--json", options.json, "Also write the results to this file")->take_last();
  auto* only =
      app.add_option("--only", options.only,
                     "Measure one side. Links over MPI need `antiphon`, which asks MPI for threads")
          ->check(CLI::IsMember({"antiphon", "mpi"}))
          ->excludes(chosen);
  app.add_option("--baseline", options.baseline, "Show MPI's times from this JSON file")
      ->check(CLI::ExistingFile)
      ->needs(only);
}

Conditions conditions_of(const Options& options, const antiphon::Runtime* runtime) {
  Conditions conditions{0, options.type, options.buffers, "none", "", ""};
  MPI_Comm_size(MPI_COMM_WORLD, &conditions.ranks);
  std::set<std::string_view> transports;
  for (int peer = 1; runtime != nullptr && peer < conditions.ranks; ++peer) {
    if (const auto name = runtime->transport_to(peer); transports.insert(name).second) {
      conditions.transport =
          (transports.size() > 1 ? conditions.transport + '+' : "") + std::string(name);
    }
  }
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> version{};
  int value = 0;
  MPI_Get_library_version(version.data(), &value);
  const std::string_view text = version.data();
  conditions.mpi_version = text.substr(0, text.find_first_of(",\n"));
  MPI_Query_thread(&value);
  conditions.mpi_thread_level =
      value == MPI_THREAD_SINGLE ? "MPI_THREAD_SINGLE" : "MPI_THREAD_MULTIPLE";
  return conditions;
}

/// Refuses at the start what would otherwise mislead, or fail only at the end.
void check(Options& options, int rank, int ranks) {
  for (const std::size_t bytes : options.sizes) {
    if (bytes % size_of(types().at(options.type)) != 0) {
      throw std::runtime_error(
          fmt::format("--sizes: {} bytes are not a whole number of {}", bytes, options.type));
    }
  }
  if (rank == 0 && !options.json.empty() && !std::ofstream(options.json, std::ios::app)) {
    throw std::runtime_error(fmt::format("--json {}: cannot be written", options.json.string()));
  }
  if (ranks == 1 && !options.scenarios.empty()) {
    throw std::runtime_error("--scenarios need at least two ranks");
  }
  std::erase_if(options.operations, [&](const std::string& name) {
    const char* const need = ranks == 1 && named(name).is_round_trip ? "two ranks"
                             : name == "all_reduce_custom" && options.type.ends_with("16")
                                 ? "a type with arithmetic"
                                 : nullptr;
    if (need != nullptr && rank == 0) {
      fmt::print("# {} is left out: it needs {}.\n", name, need);
    }
    return need != nullptr;
  });
}

antiphon::Runtime launch() try {
  return antiphon::launch(MPI_COMM_WORLD);
} catch (const antiphon::Error& error) {
  if (error.code() == antiphon::ErrorCode::unsupported) {
    throw std::runtime_error("links over MPI need `--only antiphon`; scripts/bench sees to that");
  }
  throw;
}

/// Returns whether every result was right.
bool run(const Options& options, bool reports) {
  std::optional<antiphon::Runtime> runtime;
  if (options.only != "mpi") {
    runtime.emplace(launch());
  }
  const Method method{.type = types().at(options.type),
                      .runtime = runtime ? &*runtime : nullptr,
                      .with_mpi = options.only != "antiphon",
                      .shared_buffers = options.buffers == "shared",
                      .duration = std::chrono::duration<double>(options.seconds)};
  Report report(conditions_of(options, method.runtime));
  if (reports) {
    if (!options.baseline.empty()) {
      report.use_baseline(options.baseline);
    }
    report.print_header();
  }

  for (const std::string& name : options.scenarios) {
    const Scenario& scenario = *std::ranges::find(scenarios(), name, &Scenario::name);
    if (const auto figures = scenario.run(runtime->world(), method); reports) {
      report.add(scenario, figures);
    }
  }
  long wrong = 0;
  for (const std::string& name : options.operations) {
    const Operation& operation = named(name);
    for (const std::size_t bytes :
         operation.buffers != Buffers::none ? options.sizes : std::vector<std::size_t>{0}) {
      const Row row = measure(operation, bytes, method);
      wrong += row.wrong;
      if (reports) {
        report.add(operation, row);
      }
    }
  }
  if (runtime && options.waiting > 0) {
    const double percent =
        measure_waiting(runtime->world(), std::chrono::duration<double>(options.waiting));
    if (reports) {
      report.add_waiting(percent);
    }
  }
  if (reports && !options.json.empty()) {
    report.write_json(options.json);
  }
  return wrong == 0;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  bench::Options options;
  CLI::App app("Times Antiphon beside Open MPI, and checks every result. Run it under mpirun.");
  bench::describe(app, options);
  CLI11_PARSE(app, argc, argv);
  if (!options.scenarios.empty() && app.count("--ops") == 0) {
    options.operations.clear();
  }

  int granted = 0;
  MPI_Init_thread(nullptr, nullptr,
                  options.only == "antiphon" ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &granted);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  bench::check(options, rank, ranks);
  const bool right = bench::run(options, rank == 0);
  MPI_Finalize();
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "antiphon-bench: %s\n", error.what());
  return 1;
}
