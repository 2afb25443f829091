#pragma once

#include <antiphon/export.hpp>
#include <antiphon/options.hpp>
#include <antiphon/runtime.hpp>

#include <mpi.h>

namespace antiphon {

/// Starts a runtime whose world is `communicator`, with the same ranks. Every member calls it.
///
/// The library works on a duplicate, and leaves `MPI_Finalize` to the host program; a runtime that
/// is still running then is shut down first. Any thread level will do, but links over MPI need
/// `MPI_THREAD_MULTIPLE`; without it, hosts are joined by TCP. The library does not encrypt links
/// over MPI: see `RuntimeOptions::tls`.
///
/// Throws `Error`, also for an `MPI_COMM_WORLD` of one under a launcher that started several ranks.
[[nodiscard]] ANTIPHON_API Runtime launch(MPI_Comm communicator,
                                          const RuntimeOptions& options = {});

}  // namespace antiphon
