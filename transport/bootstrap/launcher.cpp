#include "transport/bootstrap/launcher.hpp"

#include <antiphon/error.hpp>

#include "runtime/system/settings.hpp"
#include "runtime/system/text.hpp"
#include "transport/bootstrap/host_list.hpp"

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

/// Whether `srun` started this process. A batch script and the shell of `salloc` have the variables
/// of their whole allocation, but are one process.
bool is_in_slurm_step() {
  const auto step = first_set({"SLURM_STEP_ID", "SLURM_STEPID"});
  if (!step) {
    return environment("ENVIRONMENT") != "BATCH";
  }
  // Slurm gives those the highest 32-bit numbers, and prints them with or without a sign.
  return parse_number<std::int32_t>(step->value).value_or(-1) >= 0;
}

Row slurm_row() {
  if (!is_in_slurm_step()) {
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

/// PMIX_RANK, unless it comes from Slurm, which has a row of its own, or from an Open MPI that has
/// started alone, which sets the variable for itself.
std::optional<Named> pmix_rank() {
  const bool is_from_prterun = environment("PRTE_LAUNCHED").has_value();
  const bool is_from_mpi = environment("OMPI_MCA_ess") == "singleton";
  return is_from_prterun || !(is_from_mpi || slurm_row().rank) ? first_set({"PMIX_RANK"})
                                                               : std::nullopt;
}

/// For `mpiexec -pmi-port` and `prterun`. The user can give the size that they leave out.
Row rank_only_row() {
  const auto rank = environment("PMI_ID") ? first_set({"PMI_ID"}) : pmix_rank();
  if (!rank) {
    return {};
  }
  if (const auto size = first_set({"WORLD_SIZE"})) {
    return {Placement::Launcher::variables, rank, size, {}};
  }
  return {Placement::Launcher::rank_only, rank, Named{"", "1"}, {}};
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
      rank_only_row(),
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

/// Under Slurm, rank 0 is on one of the step's nodes. `srun -m arbitrary` and heterogeneous steps
/// need not put it on the first, and no variable says which it is.
void add_slurm_nodes(Placement& placement) {
  const auto nodes = first_set({"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST"});
  if (!nodes) {
    return;
  }
  const std::vector<std::string> hosts = expand_host_list(nodes->value);
  if (hosts.empty()) {
    refuse_setting(nodes->name, nodes->value, "a list of hosts, such as gpu[03-05],cpu1");
  }
  placement.address = hosts.front();
  placement.other_hosts.assign(hosts.begin() + 1, hosts.end());
  if (hosts.size() == 1) {
    placement.one_host = true;
  }
}

}  // namespace

void check_is_alone(const Placement& placement, bool has_mpi) {
  const std::string mpi = "MPI_COMM_WORLD has the size 1, so this MPI may not know the launcher";
  if (placement.launcher == Placement::Launcher::rank_only) {
    throw Error(ErrorCode::invalid_argument, "launch",
                fmt::format("{}, but that launcher does not give the world size{}: set WORLD_SIZE, "
                            "MASTER_ADDR and MASTER_PORT, or use the mpirun of the MPI that "
                            "Antiphon was built with",
                            placement.origin, has_mpi ? ", and " + mpi : ""));
  }
  if (placement.size > 1) {
    throw Error(
        ErrorCode::mismatch, "launch",
        fmt::format("{}, but {}: use the mpirun of the MPI that Antiphon was built with, or "
                    "set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT",
                    placement.origin, mpi));
  }
}

Placement find_placement(const RuntimeOptions& options) {
  const Row row = first_row(options);
  Placement placement;
  if (!row.rank) {
    return placement;
  }
  placement.launcher = row.launcher;
  const Named& origin = row.launcher == Placement::Launcher::rank_only ? *row.rank : *row.size;
  placement.origin = fmt::format("{} is {}", origin.name, origin.value);
  if (row.launcher == Placement::Launcher::rank_only) {
    return placement;
  }
  placement.size = row.size->within(1, max_ranks);
  placement.rank = row.rank->within(0, placement.size - 1);
  placement.one_host = row.one_host;
  placement.job_name = job_name_under(row.launcher);
  placement.port = port_for(options, placement);
  const std::string given(trimmed(options.master_address.value_or("")));
  placement.address = given.empty() ? environment("MASTER_ADDR") : given;
  // Slurm may set MPICH's variables too.
  const bool may_be_slurm =
      row.launcher == Placement::Launcher::mpich || row.launcher == Placement::Launcher::slurm;
  if (!placement.address && may_be_slurm) {
    add_slurm_nodes(placement);
  }
  if (!placement.address && placement.one_host == true) {
    placement.address = "localhost";
  }
  return placement;
}

}  // namespace antiphon
