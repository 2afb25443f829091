#pragma once

#include <antiphon/export.hpp>
#include <antiphon/options.hpp>
#include <antiphon/runtime.hpp>

#include <string>

// Calls that only a language binding needs.

namespace antiphon::detail {

/// Adds a folder in which to look for NCCL and cuBLAS if the system's loader does not find them.
ANTIPHON_API void add_library_folder(std::string folder);

/// Whether `operation` is a collective that has been captured in a CUDA graph.
[[nodiscard]] ANTIPHON_API bool is_captured(State& operation) noexcept;

/// Makes the later work of `waiting` follow the work that `stream` has now. Throws `Error`.
ANTIPHON_API void order_stream_after(Device device, Stream waiting, Stream stream);

/// The IP address at which other processes can reach this one: that of ANTIPHON_INTERFACE, else
/// `suggested` unless that is empty, else that of a default route. Throws `Error`.
[[nodiscard]] ANTIPHON_API std::string own_address(const std::string& suggested);

/// Whether the MPI that this build is for has been initialised. It loads nothing. Throws `Error` if
/// MPI has been finalised.
[[nodiscard]] ANTIPHON_API bool is_mpi_running();

/// `launch(MPI_Comm_f2c(communicator), options)`. Throws `Error`.
[[nodiscard]] ANTIPHON_API Runtime launch_on_fortran_communicator(int communicator,
                                                                  const RuntimeOptions& options);

}  // namespace antiphon::detail
