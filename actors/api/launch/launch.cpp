#include <antiphon/runtime.hpp>

#include "actors/api/arguments.hpp"
#include "actors/api/launch/join.hpp"
#include "actors/protocol/frames.hpp"
#include "transport/bootstrap/launcher.hpp"
#include "transport/bootstrap/store_rendezvous.hpp"
#include "transport/bootstrap/tcp_rendezvous.hpp"
#include "transport/bootstrap/thread_rendezvous.hpp"

#if ANTIPHON_WITH_MPI
#include <antiphon/mpi.hpp>

#include "transport/mpi/session.hpp"
#endif

namespace antiphon {
namespace {

std::unique_ptr<Rendezvous> find_others(const Placement& placement, const RuntimeOptions& options) {
  const Admission admission = Admission::resolve(options);
  const Applicant self{protocol_version, placement.rank, placement.size,
                       admission.job_name.empty() ? placement.job_name : admission.job_name};
  if (options.store) {
    return std::make_unique<StoreRendezvous>(*options.store, self, admission.timeout);
  }
  if (!placement.address || !placement.port) {
    refuse_argument(
        "this is rank {} of {}, but {} is not set, so it cannot find the others", placement.rank,
        placement.size,
        placement.address ? "MASTER_PORT (or `master_port`)" : "MASTER_ADDR (or `master_address`)");
  }
  return meet_over_tcp({self,
                        {*placement.address, *placement.port},
                        placement.one_host,
                        admission,
                        placement.other_hosts});
}

Runtime launch_as(const Placement& placement, const RuntimeOptions& options) {
  const bool has_own_venue = options.store || options.master_address || options.master_port;
  if (has_own_venue && placement.launcher == Placement::Launcher::none) {
    refuse_argument(
        "`{}` is set, but neither `rank` and `world_size` nor a launcher's variables are",
        options.store            ? "store"
        : options.master_address ? "master_address"
                                 : "master_port");
  }
#if ANTIPHON_WITH_MPI
  const bool is_placed_otherwise = placement.launcher == Placement::Launcher::options ||
                                   placement.launcher == Placement::Launcher::variables;
  if (!has_own_venue && !is_placed_otherwise &&
      (placement.launcher == Placement::Launcher::open_mpi || mpi::is_running())) {
    mpi::ensure_running();
    // An MPI that does not know the launcher starts alone. The launcher's variables may then do.
    const bool can_meet_without_mpi = placement.launcher != Placement::Launcher::open_mpi &&
                                      placement.size > 1 && placement.address && placement.port;
    if (!mpi::is_alone() || !can_meet_without_mpi) {
      return launch(MPI_COMM_WORLD, options);
    }
  }
#endif
  if (placement.size == 1) {
    check_is_alone(placement, /*has_mpi=*/false);
    ThreadRendezvous::Table table(1);
    ThreadRendezvous alone(table, 0);
    return Runtime(join(alone, options));
  }
  return Runtime(join(*find_others(placement, options), options));
}

}  // namespace

Runtime Runtime::launch(const RuntimeOptions& options) {
  try {
    return launch_as(find_placement(options), options);
  } catch (...) {
    const Error error = Error::from(std::current_exception());
    // A mistyped variable may be the cause, and a launch that fails has no log.
    std::string reason = error.reason();
    for (const std::string& sentence : describe_unknown_variables()) {
      reason += "; " + sentence;
    }
    throw Error(error.code(), "launch", reason, error.ranks());
  }
}

}  // namespace antiphon
