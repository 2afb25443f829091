#pragma once

#include <antiphon/options.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace antiphon {

/// A process's place in its job, and where the job meets.
struct Placement {
  /// `rank_only` is one that gives a rank but no size, which it tells only to MPI.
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
  /// For errors: "SLURM_NTASKS is 2", or for `rank_only`, "PMIX_RANK is 1".
  std::string origin;
  std::optional<std::string> address;
  std::vector<std::string> other_hosts;  ///< Where rank 0 may be, if it is not at `address`.
  std::optional<int> port;
  std::optional<bool> one_host;  ///< Whether all ranks are here, if the launcher says.
  std::string job_name;
};

/// From `options`, else from the first launcher whose variables are set: launchers nest, and the
/// innermost comes first. Throws `Error`.
[[nodiscard]] Placement find_placement(const RuntimeOptions& options);

/// Throws unless the process is known to be alone. For one that is about to start a job of one,
/// perhaps because its MPI did not recognise the launcher.
void check_is_alone(const Placement& placement, bool has_mpi);

}  // namespace antiphon
