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

std::unique_ptr<Rendezvous> open_rendezvous(const Placement& placement,
                                            const RuntimeOptions& options) {
  const BootstrapSettings settings = BootstrapSettings::resolve(options);
  const RankClaim claim{protocol_version, placement.rank, placement.size,
                        settings.job_name.empty() ? placement.job_name : settings.job_name};
  if (options.store) {
    return open_store_rendezvous(poll_user_store(*options.store), claim, settings.timeout);
  }
  if (!placement.address || !placement.port) {
    refuse_argument(
        "this is rank {} of {}, but {} is not set, so it cannot find the others", placement.rank,
        placement.size,
        placement.address ? "MASTER_PORT (or `master_port`)" : "MASTER_ADDR (or `master_address`)");
  }
  return open_tcp_rendezvous({claim,
                              {*placement.address, *placement.port},
                              placement.one_host,
                              settings,
                              placement.other_hosts});
}

Runtime launch_alone(const RuntimeOptions& options) {
  ThreadRendezvous::Shared shared(1);
  ThreadRendezvous alone(shared, 0);
  return Runtime(join(alone, options));
}

Runtime launch_as(const Placement& placement, const RuntimeOptions& options) {
  const bool has_rendezvous_option = options.store || options.master_address || options.master_port;
  if (has_rendezvous_option && placement.launcher == Placement::Launcher::none) {
    refuse_argument(
        "`{}` is set, but neither `rank` and `world_size` nor a launcher's variables are",
        options.store            ? "store"
        : options.master_address ? "master_address"
                                 : "master_port");
  }
#if ANTIPHON_WITH_MPI
  const bool has_explicit_rank = placement.launcher == Placement::Launcher::options ||
                                 placement.launcher == Placement::Launcher::variables;
  if (!has_rendezvous_option && !has_explicit_rank &&
      (mpi::is_running() ||
       (placement.launcher == Placement::Launcher::open_mpi && mpi::fits_launcher()))) {
    mpi::ensure_running();
    // An MPI that does not recognise the launcher starts each process as a job of one. The
    // launcher's variables may then be enough for a TCP rendezvous.
    const bool has_tcp_rendezvous = placement.launcher != Placement::Launcher::open_mpi &&
                                    placement.size > 1 && placement.address && placement.port;
    if (!mpi::is_alone() || !has_tcp_rendezvous) {
      return launch(mpi::library().comm_world, options);
    }
  }
#endif
  if (placement.size == 1) {
    check_is_alone(placement, /*has_mpi=*/false);
    return launch_alone(options);
  }
  return Runtime(join(*open_rendezvous(placement, options), options));
}

/// Throws the current exception as a failure of `operation`.
[[noreturn]] void throw_launch_error(const char* operation) {
  const Error error = Error::from(std::current_exception());
  // A mistyped variable may be the cause, and a failed launch has no log to warn in.
  std::string reason = error.reason();
  for (const std::string& warning : describe_unknown_variables()) {
    reason += "; " + warning;
  }
  throw Error(error.code(), operation, reason, error.ranks());
}

}  // namespace

Runtime Runtime::launch(const RuntimeOptions& options) try {
  return launch_as(find_placement(options), options);
} catch (...) {
  throw_launch_error("launch");
}

Runtime Runtime::standalone(const RuntimeOptions& options) try {
  RuntimeOptions own = options;
  // A newcomer may share the environment of a job that uses MPI links, but cannot have any.
  if (Settings::resolve(options).transport == TransportKind::mpi) {
    own.transport = TransportKind::automatic;
  }
  return launch_alone(own);
} catch (...) {
  throw_launch_error("standalone");
}

}  // namespace antiphon
