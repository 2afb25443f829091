// Four ranks that hang in several ways until they are killed, for flight_records.sh.

#include <antiphon/antiphon.hpp>

#include <unistd.h>

int main() {                 // NOLINT(bugprone-exception-escape)
  using namespace antiphon;  // NOLINT(google-build-using-namespace)
  const Runtime runtime = Runtime::launch({.log_level = LogLevel::off});
  const Group world = runtime.world();
  const int rank = world.rank();
  const Group pair = world.split(rank / 2, rank).get();

  std::vector<Future<void>> pending;
  if (rank != 2) {
    pending.push_back(world.with_name("a\nb").barrier());
    pending.push_back(world.barrier());
  }
  if (rank == 1 || rank == 2) {
    pending.push_back(pair.keyed(7).barrier());
  }
  if (rank == 3) {
    static_cast<void>(pair.keyed(8).barrier({.timeout = std::chrono::milliseconds(1)}).result());
  }
  int value = 0;
  if (rank == 2) {
    world.recv(value, 0, Tag{5}).get();
  }
  pause();
}
