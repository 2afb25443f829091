#include <antiphon/runtime.hpp>

#include "actors/front/join.hpp"
#include "runtime/settings.hpp"
#include "runtime/text.hpp"
#include "transport/rendezvous/thread_rendezvous.hpp"

#if ANTIPHON_WITH_MPI
#include <antiphon/mpi.hpp>

#include "transport/mpi/session.hpp"
#endif

#include <fmt/core.h>

namespace antiphon {
namespace {

constexpr const char* open_mpi_size = "OMPI_COMM_WORLD_SIZE";

/// Each process of a job that cannot be joined would otherwise carry on as a job of one, and
/// compute wrong results without a word.
void refuse_other_launchers() {
  for (const char* variable : {open_mpi_size, "WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const auto size = environment(variable); size && parse_number<int>(*size) != 1) {
      throw Error(ErrorCode::unsupported, "launch",
                  fmt::format("{} is \"{}\", so this process seems to be one of several, but {}",
                              variable, *size,
                              ANTIPHON_WITH_MPI ? "only jobs of Open MPI's mpirun can be joined"
                                                : "the library was built without MPI"));
    }
  }
}

}  // namespace

Runtime Runtime::launch(const RuntimeOptions& options) {
#if ANTIPHON_WITH_MPI
  if (environment(open_mpi_size) || mpi::is_running()) {
    mpi::ensure_running();
    return antiphon::launch(MPI_COMM_WORLD, options);
  }
#endif
  refuse_other_launchers();
  ThreadRendezvous::Table table(1);
  ThreadRendezvous alone(table, 0);
  return Runtime(join(alone, options));
}

}  // namespace antiphon
