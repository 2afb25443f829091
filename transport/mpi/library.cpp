#include "transport/mpi/library.hpp"

#include <antiphon/error.hpp>

#include "runtime/system/settings.hpp"
#include "runtime/system/shared_library.hpp"
#include "runtime/system/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>

namespace antiphon::mpi {
namespace {

// A program that links MPI has its own copies of MPI's variables, and may wrap MPI's functions for
// profiling. Only a search of the whole process finds those.
SharedLibrary open_library() {
  if (SharedLibrary process("MPI", nullptr); is_loaded() && process.has("MPI_Init")) {
    return process;
  }
  return {"MPI", ANTIPHON_MPI_SONAME};
}

/// The first number in `text`, or 0.
int major_version(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_of("0123456789"), text.size()));
  return parse_number<int>(text.substr(0, text.find('.'))).value_or(0);
}

}  // namespace

Library::Library() {
  const SharedLibrary loaded = open_library();
  loaded.bind(init_thread, "MPI_Init_thread");
  loaded.bind(initialized, "MPI_Initialized");
  loaded.bind(query_thread, "MPI_Query_thread");
  loaded.bind(finalize, "MPI_Finalize");
  loaded.bind(finalized, "MPI_Finalized");
  loaded.bind(get_library_version, "MPI_Get_library_version");
  loaded.bind(error_string, "MPI_Error_string");
  loaded.bind(comm_rank, "MPI_Comm_rank");
  loaded.bind(comm_size, "MPI_Comm_size");
  loaded.bind(comm_test_inter, "MPI_Comm_test_inter");
  loaded.bind(comm_idup, "MPI_Comm_idup");
  loaded.bind(comm_free, "MPI_Comm_free");
  loaded.bind(comm_set_errhandler, "MPI_Comm_set_errhandler");
  loaded.bind(comm_create_keyval, "MPI_Comm_create_keyval");
  loaded.bind(comm_set_attr, "MPI_Comm_set_attr");
  loaded.bind(iallgather, "MPI_Iallgather");
  loaded.bind(iallgatherv, "MPI_Iallgatherv");
  loaded.bind(isend, "MPI_Isend");
  loaded.bind(improbe, "MPI_Improbe");
  loaded.bind(imrecv, "MPI_Imrecv");
  loaded.bind(get_count, "MPI_Get_count");
  loaded.bind(test, "MPI_Test");
#ifdef OPEN_MPI
  // Open MPI's handles are the addresses of variables in its library.
  loaded.bind(comm_f2c, "MPI_Comm_f2c");
  loaded.bind(comm_world, "ompi_mpi_comm_world");
  loaded.bind(comm_self, "ompi_mpi_comm_self");
  loaded.bind(comm_null, "ompi_mpi_comm_null");
  loaded.bind(byte_type, "ompi_mpi_byte");
  loaded.bind(int_type, "ompi_mpi_int");
  loaded.bind(errors_return, "ompi_mpi_errors_return");
  loaded.bind(request_null, "ompi_request_null");
#else
  // In MPICH and its derivatives they are constants.
  comm_f2c = [](MPI_Fint handle) { return MPI_Comm_f2c(handle); };
  comm_world = MPI_COMM_WORLD;
  comm_self = MPI_COMM_SELF;
  comm_null = MPI_COMM_NULL;
  byte_type = MPI_BYTE;
  int_type = MPI_INT;
  errors_return = MPI_ERRORS_RETURN;
  request_null = MPI_REQUEST_NULL;
#endif
}

const Library& library() {
  static const Library loaded;
  return loaded;
}

bool fits_launcher() try {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  library().get_library_version(text.data(), &length);
  // The launcher sets the variable from version 5.
  return major_version(text.data()) >= major_version(environment("OMPI_VERSION").value_or(""));
} catch (const Error&) {
  return false;
}

bool is_loaded() noexcept { return SharedLibrary::is_loaded(ANTIPHON_MPI_SONAME); }

std::string library_name() {
#ifdef OPEN_MPI
  return fmt::format("Open MPI {}.{}.{}", OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
                     OMPI_RELEASE_VERSION);
#else
  return "MPICH " MPICH_VERSION;
#endif
}

}  // namespace antiphon::mpi
