#pragma once

#include <mpi.h>

#include <string>

namespace antiphon::mpi {

/// MPI's functions and predefined handles. The library is loaded at run time, so that one build
/// runs with and without MPI, and beside another MPI. Do not use the names in mpi.h directly.
struct Library {
  /// Throws `ErrorCode::unsupported` if MPI cannot be loaded.
  Library();

  decltype(&MPI_Init_thread) init_thread = nullptr;
  decltype(&MPI_Initialized) initialized = nullptr;
  decltype(&MPI_Query_thread) query_thread = nullptr;
  decltype(&MPI_Finalize) finalize = nullptr;
  decltype(&MPI_Finalized) finalized = nullptr;
  decltype(&MPI_Get_library_version) get_library_version = nullptr;
  decltype(&MPI_Error_string) error_string = nullptr;

  decltype(&MPI_Comm_rank) comm_rank = nullptr;
  decltype(&MPI_Comm_size) comm_size = nullptr;
  decltype(&MPI_Comm_test_inter) comm_test_inter = nullptr;
  decltype(&MPI_Comm_idup) comm_idup = nullptr;
  decltype(&MPI_Comm_free) comm_free = nullptr;
  decltype(&MPI_Comm_set_errhandler) comm_set_errhandler = nullptr;
  decltype(&MPI_Comm_create_keyval) comm_create_keyval = nullptr;
  decltype(&MPI_Comm_set_attr) comm_set_attr = nullptr;
  MPI_Comm (*comm_f2c)(MPI_Fint) = nullptr;

  decltype(&MPI_Iallgather) iallgather = nullptr;
  decltype(&MPI_Iallgatherv) iallgatherv = nullptr;
  decltype(&MPI_Isend) isend = nullptr;
  decltype(&MPI_Improbe) improbe = nullptr;
  decltype(&MPI_Imrecv) imrecv = nullptr;
  decltype(&MPI_Get_count) get_count = nullptr;
  decltype(&MPI_Test) test = nullptr;

  MPI_Comm comm_world{};
  MPI_Comm comm_self{};
  MPI_Comm comm_null{};
  MPI_Datatype byte_type{};
  MPI_Datatype int_type{};
  MPI_Errhandler errors_return{};
  MPI_Request request_null{};
};

/// Loads MPI on the first call. Throws `ErrorCode::unsupported` if that fails.
const Library& library();

/// Whether `library()` succeeds, and is not older than the Open MPI that has launched this process.
/// An older one would end the process in MPI_Init.
bool fits_launcher();

/// Whether the process has loaded the MPI that this build is for. It loads nothing.
bool is_loaded() noexcept;

/// The name and version of the MPI that this build is for, such as "Open MPI 4.1.4".
std::string library_name();

}  // namespace antiphon::mpi
