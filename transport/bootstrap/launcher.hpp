#pragma once

#include <antiphon/options.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace antiphon {

/// A process's rank and world size, and the address of its job's rendezvous.
struct Placement {
  /// A `rank_only` launcher puts the rank in the environment, but gives the size only to MPI.
  enum class Launcher : std::uint8_t {
    none,
    options,
    variables,
    open_mpi,
    mpich,
    rank_only,
    slurm
  };

  Launcher launcher = Launcher::none;
  int rank = 0;
  int size = 1;
  /// The source of the size, for errors: "SLURM_NTASKS is 2". For `rank_only`: "PMIX_RANK is 1".
  std::string origin;
  std::optional<std::string> address;
  std::vector<std::string> other_hosts;  ///< Further hosts on which rank 0 may be.
  std::optional<int> port;
  std::optional<bool> one_host;  ///< Whether all ranks are on this host, if known.
  std::string job_name;
};

/// Reads the placement from `options`, or else from the first launcher whose variables are set.
/// Launchers can be nested, so the innermost is tried first. Throws `Error`.
[[nodiscard]] Placement find_placement(const RuntimeOptions& options);

/// Throws `Error` if the launcher may have started other ranks. Call it before starting a job of
/// one, which an MPI that did not recognise the launcher would otherwise do silently.
void check_is_alone(const Placement& placement, bool has_mpi);

}  // namespace antiphon
