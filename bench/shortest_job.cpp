// A job that starts, reduces once and ends: built with Antiphon, and with MPI alone. It prints the
// most memory that any rank has had resident, in KiB.

#ifdef WITH_MPI_ALONE
#include <mpi.h>
#else
#include <antiphon/antiphon.hpp>
#endif

#include <fstream>
#include <iostream>
#include <string>

namespace {

// Does not use getrusage, whose peak starts at the parent process's peak.
long peak_kibibytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  long value = 0;
  status >> value;
  return value;
}

}  // namespace

int main() {
  int rank = 0;
  long most = 0;
#ifdef WITH_MPI_ALONE
  MPI_Init(nullptr, nullptr);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Barrier(MPI_COMM_WORLD);
  const long own = peak_kibibytes();
  MPI_Allreduce(&own, &most, 1, MPI_LONG, MPI_MAX, MPI_COMM_WORLD);
  MPI_Finalize();
#else
  const auto runtime = antiphon::Runtime::launch();
  rank = runtime.world().rank();
  runtime.world().barrier().get();
  most = runtime.world().all_reduce(peak_kibibytes(), antiphon::ReduceOp::MAX).get();
#endif
  if (rank == 0) {
    std::cout << most << '\n';
  }
}
