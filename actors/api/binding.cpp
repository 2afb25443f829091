#include <antiphon/detail/binding.hpp>

#include "runtime/system/settings.hpp"
#include "runtime/system/shared_library.hpp"
#include "transport/ports.hpp"

#if ANTIPHON_WITH_MPI
#include <antiphon/mpi.hpp>

#include "transport/mpi/session.hpp"
#endif

namespace antiphon::detail {

void add_library_folder(std::string folder) { SharedLibrary::add_folder(std::move(folder)); }

std::string own_address(const std::string& suggested) {
  const PortOpener opener({.network_interface = BootstrapSettings::resolve({}).network_interface,
                           .launch_address = ""});
  return opener.choose_address(suggested);
}

#if ANTIPHON_WITH_MPI

bool is_mpi_running() { return mpi::is_running(); }

Runtime launch_on_fortran_communicator(int communicator, const RuntimeOptions& options) {
  return launch(mpi::library().comm_f2c(communicator), options);
}

#else

bool is_mpi_running() { return false; }

Runtime launch_on_fortran_communicator(int /*communicator*/, const RuntimeOptions& /*options*/) {
  throw Error(ErrorCode::unsupported, "launch", "a communicator needs MPI; this build has none");
}

#endif

}  // namespace antiphon::detail
