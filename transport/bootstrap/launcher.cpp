#include "transport/bootstrap/launcher.hpp"

#include <antiphon/error.hpp>

#include "runtime/system/settings.hpp"
#include "runtime/system/text.hpp"
#include "transport/bootstrap/host_list.hpp"

#include <fmt/format.h>

#include <sys/socket.h>

#include <algorithm>
#include <initializer_list>
#include <span>

namespace antiphon {
namespace {

constexpr int last_port = 65'535;
/// torchrun's own store listens on MASTER_PORT, and other jobs often use the next few ports.
constexpr int torchrun_port_offset = 1000;

/// The value of an option or environment variable, with its name for error messages.
struct NamedValue {
  std::string name;
  std::string value;

  [[nodiscard]] int to_int_within(int least, int most) const {
    const auto number = parse_number<int>(value);
    if (!number || *number < least || *number > most) {
      throw_invalid_setting(name, value, fmt::format("a number from {} to {}", least, most));
    }
    return *number;
  }
};

std::optional<NamedValue> first_set(std::initializer_list<const char*> variables) {
  for (const char* variable : variables) {
    if (const auto value = environment(variable)) {
      return NamedValue{variable, *value};
    }
  }
  return std::nullopt;
}

std::optional<NamedValue> option_named(const char* name, std::optional<int> value) {
  return value ? std::optional(NamedValue{name, std::to_string(*value)}) : std::nullopt;
}

std::string value_of(const std::optional<NamedValue>& setting) {
  return setting ? setting->value : "";
}

/// What one launcher's environment variables say.
struct LauncherVariables {
  Placement::Launcher launcher;
  std::optional<NamedValue> rank;
  std::optional<NamedValue> size;
  std::optional<bool> one_host;
};

/// Whether `srun` started this process. A batch script and the shell of `salloc` have the variables
/// of their whole allocation, but are single processes.
bool is_in_slurm_step() {
  const auto step = first_set({"SLURM_STEP_ID", "SLURM_STEPID"});
  if (!step) {
    return environment("ENVIRONMENT") != "BATCH";
  }
  // Slurm gives those single processes the highest 32-bit step ids, printed with or without a sign.
  return parse_number<std::int32_t>(step->value).value_or(-1) >= 0;
}

LauncherVariables slurm_variables() {
  if (!is_in_slurm_step()) {
    return {};
  }
  const auto size = first_set({"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"});
  const auto rank = first_set({"SLURM_PROCID"});
  const auto nodes = first_set({"SLURM_STEP_NUM_NODES", "SLURM_NNODES"});
  return rank ? LauncherVariables{Placement::Launcher::slurm, rank, size,
                                  nodes ? std::optional(nodes->value == "1") : std::nullopt}
              : LauncherVariables{};
}

LauncherVariables read_variables(Placement::Launcher launcher, const char* rank, const char* size,
                                 const char* local_size) {
  const auto local = environment(local_size);
  return {launcher, first_set({rank}), first_set({size}),
          local ? std::optional(local == environment(size)) : std::nullopt};
}

/// PMIX_RANK, unless Slurm has set it (see `slurm_variables`), or Open MPI has set it for a process
/// that was started without a launcher.
std::optional<NamedValue> pmix_rank() {
  const bool is_from_prterun = environment("PRTE_LAUNCHED").has_value();
  const bool is_from_mpi = environment("OMPI_MCA_ess") == "singleton";
  return is_from_prterun || !(is_from_mpi || slurm_variables().rank) ? first_set({"PMIX_RANK"})
                                                                     : std::nullopt;
}

/// `mpiexec -pmi-port` and `prterun` give a rank but no size. The user can add WORLD_SIZE.
LauncherVariables rank_only_variables() {
  const auto rank = environment("PMI_ID") ? first_set({"PMI_ID"}) : pmix_rank();
  if (!rank) {
    return {};
  }
  if (const auto size = first_set({"WORLD_SIZE"})) {
    return {Placement::Launcher::variables, rank, size, {}};
  }
  return {Placement::Launcher::rank_only, rank, NamedValue{"", "1"}, {}};
}

LauncherVariables innermost_launcher(const RuntimeOptions& options) {
  using Launcher = Placement::Launcher;
  const std::initializer_list<LauncherVariables> candidates{
      {Launcher::options,
       option_named("`rank`", options.rank),
       option_named("`world_size`", options.world_size),
       {}},
      read_variables(Launcher::variables, "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
      read_variables(Launcher::open_mpi, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                     "OMPI_COMM_WORLD_LOCAL_SIZE"),
      read_variables(Launcher::mpich, "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
      rank_only_variables(),
      slurm_variables()};
  const bool is_explicit = options.rank || options.world_size;
  const auto considered = std::span(candidates).first(is_explicit ? 1 : candidates.size());
  const auto complete = std::ranges::find_if(considered, [](const LauncherVariables& candidate) {
    return candidate.rank && candidate.size;
  });
  const LauncherVariables found = complete != considered.end() ? *complete : LauncherVariables{};
  if (found.size && found.size->value != "1") {
    return found;
  }
  // A rank without a size, or a size without a rank, is an error. Otherwise each process would run
  // as a job of one, and silently compute wrong results.
  for (const LauncherVariables& candidate : std::span(considered.begin(), complete)) {
    if (const auto& only_value = candidate.rank ? candidate.rank : candidate.size;
        only_value && (is_explicit || candidate.rank || only_value->value != "1")) {
      throw Error(
          ErrorCode::invalid_argument, "launch",
          fmt::format("{} is \"{}\", but the {} that goes with it is not set", only_value->name,
                      only_value->value, candidate.rank ? "world size" : "rank"));
    }
  }
  return found;
}

/// MPICH's `mpiexec` gives a job no name. But on each host, one process of the launcher has made
/// all the sockets that PMI_FD names, so its id tells the jobs of a host apart.
std::string hydra_job_name() {
  ucred launcher{};
  socklen_t size = sizeof launcher;
  const int descriptor = parse_number<int>(value_of(first_set({"PMI_FD"}))).value_or(-1);
  return getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &launcher, &size) == 0 && launcher.pid > 0
             ? fmt::format("mpiexec.{}", launcher.pid)
             : "";
}

std::string job_name_under(const Placement& placement) {
  switch (placement.launcher) {
    case Placement::Launcher::variables: return value_of(first_set({"TORCHELASTIC_RUN_ID"}));
    case Placement::Launcher::open_mpi:
      return value_of(first_set({"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}));
    case Placement::Launcher::mpich:
    case Placement::Launcher::slurm:
      if (const auto job = environment("SLURM_JOB_ID")) {
        return *job + '.' + value_of(first_set({"SLURM_STEP_ID", "SLURM_STEPID"}));
      }
      return placement.one_host == true ? hydra_job_name() : "";
    default: return "";
  }
}

std::optional<int> port_for(const RuntimeOptions& options, const Placement& placement) {
  if (const auto own = options.master_port ? option_named("`master_port`", options.master_port)
                                           : first_set({"ANTIPHON_MASTER_PORT"})) {
    return own->to_int_within(1, last_port);
  }
  if (const auto shared = first_set({"MASTER_PORT"})) {
    const int port = shared->to_int_within(1, last_port);
    const int offset = environment("TORCHELASTIC_RUN_ID") ? torchrun_port_offset : 0;
    return port + offset <= last_port ? port + offset : port - offset;
  }
  if (placement.job_name.empty()) {
    return std::nullopt;
  }
  // The port is below Linux's ephemeral range, and differs between jobs that share a node.
  unsigned hash = 0;
  for (const char letter : placement.job_name) {
    hash = (hash * 131) + static_cast<unsigned char>(letter);
  }
  return 20'000 + static_cast<int>(hash % 9000);
}

/// Under Slurm, rank 0 is on one of the step's nodes. With `srun -m arbitrary` or a heterogeneous
/// step, that need not be the first node, and no variable names the right node.
void add_slurm_nodes(Placement& placement) {
  const auto nodes = first_set({"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST"});
  if (!nodes) {
    return;
  }
  const std::vector<std::string> hosts = expand_host_list(nodes->value);
  if (hosts.empty()) {
    throw_invalid_setting(nodes->name, nodes->value, "a list of hosts, such as gpu[03-05],cpu1");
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
  const LauncherVariables candidate = innermost_launcher(options);
  Placement placement;
  if (!candidate.rank) {
    return placement;
  }
  placement.launcher = candidate.launcher;
  const NamedValue& origin =
      candidate.launcher == Placement::Launcher::rank_only ? *candidate.rank : *candidate.size;
  placement.origin = fmt::format("{} is {}", origin.name, origin.value);
  if (candidate.launcher == Placement::Launcher::rank_only) {
    return placement;
  }
  placement.size = candidate.size->to_int_within(1, max_ranks);
  placement.rank = candidate.rank->to_int_within(0, placement.size - 1);
  placement.one_host = candidate.one_host;
  placement.job_name = job_name_under(placement);
  placement.port = port_for(options, placement);
  const std::string given(trimmed(options.master_address.value_or("")));
  placement.address = given.empty() ? environment("MASTER_ADDR") : given;
  // Slurm may set MPICH's variables too.
  const bool may_be_slurm = candidate.launcher == Placement::Launcher::mpich ||
                            candidate.launcher == Placement::Launcher::slurm;
  if (!placement.address && may_be_slurm) {
    add_slurm_nodes(placement);
  }
  if (!placement.address && placement.one_host == true) {
    placement.address = "localhost";
  }
  return placement;
}

}  // namespace antiphon
