#include "transport/rendezvous/launcher.hpp"

#include <antiphon/error.hpp>

#include "runtime/settings.hpp"
#include "runtime/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <initializer_list>
#include <span>

namespace antiphon {
namespace {

constexpr int last_port = 65'535;
/// torchrun's own store has MASTER_PORT, and the next few are often those of other jobs.
constexpr int torchrun_port_offset = 1000;

/// A setting, with the name by which an error should call it.
struct Named {
  std::string name;
  std::string value;

  [[nodiscard]] int within(int least, int most) const {
    const auto number = parse_number<int>(value);
    if (!number || *number < least || *number > most) {
      refuse_setting(name, value, fmt::format("a number from {} to {}", least, most));
    }
    return *number;
  }
};

std::optional<Named> first_set(std::initializer_list<const char*> variables) {
  for (const char* variable : variables) {
    if (const auto value = environment(variable)) {
      return Named{variable, *value};
    }
  }
  return std::nullopt;
}

std::optional<Named> option_named(const char* name, std::optional<int> value) {
  return value ? std::optional(Named{name, std::to_string(*value)}) : std::nullopt;
}

std::string value_of(const std::optional<Named>& setting) { return setting ? setting->value : ""; }

/// The variables of one launcher.
struct Row {
  Placement::Launcher launcher;
  std::optional<Named> rank;
  std::optional<Named> size;
  std::optional<bool> one_host;
};

Row slurm_row() {
  // A batch script has the variables of its whole allocation, but is one process.
  if (environment("ENVIRONMENT") == "BATCH" && !first_set({"SLURM_STEP_ID", "SLURM_STEPID"})) {
    return {};
  }
  const auto size = first_set({"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"});
  const auto rank = first_set({"SLURM_PROCID"});
  const auto nodes = first_set({"SLURM_STEP_NUM_NODES", "SLURM_NNODES"});
  return rank ? Row{Placement::Launcher::slurm, rank, size,
                    nodes ? std::optional(nodes->value == "1") : std::nullopt}
              : Row{};
}

Row row_of(Placement::Launcher launcher, const char* rank, const char* size,
           const char* local_size) {
  const auto here = environment(local_size);
  return {launcher, first_set({rank}), first_set({size}),
          here ? std::optional(here == environment(size)) : std::nullopt};
}

Row first_row(const RuntimeOptions& options) {
  using Launcher = Placement::Launcher;
  const std::initializer_list<Row> rows{
      {Launcher::options,
       option_named("`rank`", options.rank),
       option_named("`world_size`", options.world_size),
       {}},
      row_of(Launcher::variables, "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
      row_of(Launcher::open_mpi, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
             "OMPI_COMM_WORLD_LOCAL_SIZE"),
      row_of(Launcher::mpich, "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
      slurm_row()};
  const bool is_explicit = options.rank || options.world_size;
  const auto considered = std::span(rows).first(is_explicit ? 1 : rows.size());
  const auto whole =
      std::ranges::find_if(considered, [](const Row& row) { return row.rank && row.size; });
  const Row found = whole != considered.end() ? *whole : Row{};
  if (found.size && found.size->value != "1") {
    return found;
  }
  // Each process would otherwise carry on as a job of one, and compute wrong results without a
  // word.
  for (const Row& row : std::span(considered.begin(), whole)) {
    if (const auto& half = row.rank ? row.rank : row.size;
        half && (is_explicit || row.rank || half->value != "1")) {
      throw Error(ErrorCode::invalid_argument, "launch",
                  fmt::format("{} is \"{}\", but the {} that goes with it is not set", half->name,
                              half->value, row.rank ? "world size" : "rank"));
    }
  }
  return found;
}

std::string job_name_under(Placement::Launcher launcher) {
  switch (launcher) {
    case Placement::Launcher::variables: return value_of(first_set({"TORCHELASTIC_RUN_ID"}));
    case Placement::Launcher::open_mpi:
      return value_of(first_set({"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}));
    case Placement::Launcher::mpich:
    case Placement::Launcher::slurm:
      return environment("SLURM_JOB_ID")
                 ? *environment("SLURM_JOB_ID") + '.' +
                       value_of(first_set({"SLURM_STEP_ID", "SLURM_STEPID"}))
                 : "";
    default: return "";
  }
}

std::optional<int> port_for(const RuntimeOptions& options, const Placement& placement) {
  if (const auto own = options.master_port ? option_named("`master_port`", options.master_port)
                                           : first_set({"ANTIPHON_MASTER_PORT"})) {
    return own->within(1, last_port);
  }
  if (const auto shared = first_set({"MASTER_PORT"})) {
    const int port = shared->within(1, last_port);
    const int offset = environment("TORCHELASTIC_RUN_ID") ? torchrun_port_offset : 0;
    return port + offset <= last_port ? port + offset : port - offset;
  }
  if (placement.job_name.empty()) {
    return std::nullopt;
  }
  // Below the ports that Linux hands out, and different for the jobs that share a node.
  unsigned hash = 0;
  for (const char letter : placement.job_name) {
    hash = (hash * 131) + static_cast<unsigned char>(letter);
  }
  return 20'000 + static_cast<int>(hash % 9000);
}

}  // namespace

std::string first_host_of(std::string_view node_list) {
  std::string host;
  while (true) {
    const std::size_t stop = node_list.find_first_of(",[");
    host += node_list.substr(0, stop);
    const std::size_t close = node_list.find(']');
    if (stop == std::string_view::npos || node_list[stop] == ',' ||
        close == std::string_view::npos || close < stop) {
      return host;
    }
    host += node_list.substr(stop + 1, node_list.find_first_of(",-]", stop) - stop - 1);
    node_list.remove_prefix(close + 1);
  }
}

Placement find_placement(const RuntimeOptions& options) {
  const Row row = first_row(options);
  Placement placement;
  if (!row.rank) {
    return placement;
  }
  placement.launcher = row.launcher;
  placement.size = row.size->within(1, max_ranks);
  placement.rank = row.rank->within(0, placement.size - 1);
  placement.one_host = row.one_host;
  placement.job_name = job_name_under(row.launcher);
  placement.port = port_for(options, placement);
  placement.address = options.master_address ? options.master_address : environment("MASTER_ADDR");
  // Slurm may set MPICH's variables too.
  const bool may_be_slurm =
      row.launcher == Placement::Launcher::mpich || row.launcher == Placement::Launcher::slurm;
  if (const auto nodes = first_set({"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST"});
      !placement.address && nodes && may_be_slurm) {
    placement.address = first_host_of(nodes->value);
    placement.one_host = placement.address == nodes->value ? true : placement.one_host;
  }
  if (!placement.address && placement.one_host == true) {
    placement.address = "localhost";
  }
  return placement;
}

}  // namespace antiphon
