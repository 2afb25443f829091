// Times Antiphon beside Open MPI, and checks every result. docs/performance.md has the method.

#include <antiphon/mpi.hpp>

#include "measure.hpp"
#include "options.hpp"
#include "report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

namespace bench {
namespace {

const Operation& named(std::string_view name) {
  return *std::ranges::find(operations(), name, &Operation::name);
}

RunConfig run_config_of(const Options& options, const antiphon::Runtime* runtime) {
  RunConfig run_config{0, options.type, options.buffers, options.group, "none", "", ""};
  MPI_Comm_size(MPI_COMM_WORLD, &run_config.ranks);
  std::set<std::string_view> transports;
  for (int peer = 1; runtime != nullptr && peer < run_config.ranks; ++peer) {
    if (const auto name = runtime->transport_to(peer); transports.insert(name).second) {
      run_config.transport =
          (transports.size() > 1 ? run_config.transport + '+' : "") + std::string(name);
    }
  }
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> version{};
  int value = 0;
  MPI_Get_library_version(version.data(), &value);
  const std::string_view text = version.data();
  run_config.mpi_version = text.substr(0, text.find_first_of(",\n"));
  MPI_Query_thread(&value);
  run_config.mpi_thread_level =
      value == MPI_THREAD_SINGLE ? "MPI_THREAD_SINGLE" : "MPI_THREAD_MULTIPLE";
  return run_config;
}

/// Rejects options that would give misleading results, or fail only at the end of the run.
void check(Options& options, int rank, int ranks) {
  if (ranks == 1 && !options.scenarios.empty()) {
    throw std::runtime_error("--scenarios need at least two ranks");
  }
  std::erase_if(options.operations, [&](const std::string& name) {
    const char* const need = ranks == 1 && named(name).is_between_pairs() ? "two ranks"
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

antiphon::Group group_of(const antiphon::Runtime& runtime, std::string_view kind) {
  const antiphon::Group world = runtime.world();
  return kind == "duplicate" ? world.duplicate().get() : kind == "key" ? world.keyed(1) : world;
}

/// Returns whether every result was right.
bool run(const Options& options, bool reports) {
  std::optional<antiphon::Runtime> runtime;
  if (options.only != "mpi") {
    runtime.emplace(launch());
  }
  const auto against = [&](std::string_view kind) {
    return options.only != "antiphon" && std::ranges::count(options.against, kind) > 0;
  };
  const MeasureOptions measure_options{
      .type = types().at(options.type),
      .runtime = runtime ? &*runtime : nullptr,
      .group = runtime ? std::optional(group_of(*runtime, options.group)) : std::nullopt,
      .with_blocking_mpi = against("blocking"),
      .with_nonblocking_mpi = against("nonblocking"),
      .shared_buffers = options.buffers == "shared",
      .offset = options.offset,
      .sizes = options.sizes,
      .duration = std::chrono::duration<double>(options.seconds)};
  Report report(run_config_of(options, measure_options.runtime));
  if (reports) {
    if (!options.baseline.empty()) {
      report.use_baseline(options.baseline);
    }
    report.print_header();
  }

  for (const std::string& name : options.scenarios) {
    const Scenario& scenario = *std::ranges::find(scenarios(), name, &Scenario::name);
    if (const auto metrics = scenario.run(runtime->world(), measure_options); reports) {
      report.add(scenario, metrics);
    }
  }
  long wrong = 0;
  for (const std::string& name : options.operations) {
    const Operation& operation = named(name);
    for (const std::size_t bytes :
         operation.buffers != Buffers::none ? options.sizes : std::vector<std::size_t>{0}) {
      const Row row = measure(operation, bytes, measure_options);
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

template <class Table>
std::vector<std::string> names_in(const Table& table) {
  std::vector<std::string> names(table.size());
  std::ranges::transform(table, names.begin(), [](const auto& each) { return each.name; });
  return names;
}

}  // namespace

std::vector<std::string> operation_names() { return names_in(operations()); }

std::vector<std::string> scenario_names() { return names_in(scenarios()); }

int compare_with_mpi(Options options) {
  if (options.operations.empty() && options.scenarios.empty()) {
    options.operations = operation_names();
  }
  int granted = 0;
  MPI_Init_thread(nullptr, nullptr,
                  options.only == "antiphon" ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &granted);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  check(options, rank, ranks);
  const bool right = run(options, rank == 0);
  MPI_Finalize();
  return right ? 0 : 1;
}

}  // namespace bench
