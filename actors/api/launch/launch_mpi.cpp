#include <antiphon/mpi.hpp>

#include "actors/api/launch/join.hpp"
#include "actors/api/runtime_state.hpp"
#include "transport/bootstrap/launcher.hpp"
#include "transport/mpi/mpi_rendezvous.hpp"

namespace antiphon {
Runtime launch(MPI_Comm communicator, const RuntimeOptions& options) {
  if (!mpi::is_running()) {
    throw Error(ErrorCode::invalid_argument, "launch",
                "`communicator` cannot be used before MPI has been initialised");
  }
  if (communicator == mpi::library().comm_world && mpi::is_alone()) {
    check_is_alone(find_placement({}), /*has_mpi=*/true);
  }
  Timeout timeout = Settings().timeout;
  try {
    timeout = BootstrapSettings::resolve(options).timeout;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): `join` reports it to all ranks
  }
  MpiRendezvous rendezvous(communicator, timeout);
  const auto state = join(rendezvous, options);
  Runtime runtime(state);
  mpi::before_finalize(state,
                       [&rank = *state] { rank.shutdown(rank.settings().shutdown_timeout); });
  return runtime;
}

}  // namespace antiphon
