#pragma once

#include <antiphon/options.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace antiphon {

/// A process's place in its job, and where the job meets.
struct Placement {
  enum class Launcher : std::uint8_t { none, options, variables, open_mpi, mpich, slurm };

  Launcher launcher = Launcher::none;
  int rank = 0;
  int size = 1;
  std::optional<std::string> address;
  std::optional<int> port;
  std::optional<bool> one_host;  ///< Whether all ranks are here, if the launcher says.
  std::string job_name;
};

/// From `options`, else from the first launcher whose variables are set: launchers nest, and the
/// innermost comes first. Throws `Error`.
[[nodiscard]] Placement find_placement(const RuntimeOptions& options);

/// "gpu03", of Slurm's "gpu[03-05,09],cpu1"
[[nodiscard]] std::string first_host_of(std::string_view node_list);

}  // namespace antiphon
