#pragma once

#include <antiphon/export.hpp>
#include <antiphon/options.hpp>
#include <antiphon/runtime.hpp>

#include <mpi.h>

namespace antiphon {

/// Starts a runtime whose world is `communicator`, with the same ranks. Every member calls it.
///
/// The library works on a duplicate, and leaves `MPI_Finalize` to the host program; a runtime that
/// is running at that time shuts down first. Any thread level works, but links over MPI need
/// `MPI_THREAD_MULTIPLE`; without it, hosts are joined by TCP. The library does not encrypt links
/// over MPI: see `RuntimeOptions::tls`.
///
/// Throws `Error`, also if `MPI_COMM_WORLD` has one rank although the launcher started several.
[[nodiscard]] ANTIPHON_API Runtime launch(MPI_Comm communicator,
                                          const RuntimeOptions& options = {});

}  // namespace antiphon
