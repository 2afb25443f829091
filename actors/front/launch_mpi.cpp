#include <antiphon/mpi.hpp>

#include "actors/front/engine.hpp"
#include "actors/front/join.hpp"
#include "transport/mpi/mpi_rendezvous.hpp"

namespace antiphon {
Runtime launch(MPI_Comm communicator, const RuntimeOptions& options) {
  if (!mpi::is_running()) {
    throw Error(ErrorCode::invalid_argument, "launch",
                "`communicator` cannot be used before MPI has been initialised");
  }
  MpiRendezvous rendezvous(communicator, Admission::resolve(options).timeout);
  const auto engine = join(rendezvous, options);
  Runtime runtime(engine);
  mpi::before_finalize(engine,
                       [&rank = *engine] { rank.shutdown(rank.settings().shutdown_timeout); });
  return runtime;
}

}  // namespace antiphon
