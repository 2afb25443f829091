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
  auto cancelled = world.recv(value, 1, Tag{9});
  cancelled.cancel();
  static_cast<void>(cancelled.result());
  const auto next_loss = world.next_lost_rank();
  const auto ends = rank == 0 ? world.subgroup({0, 3}) : Future<Group>();
  if (rank == 2) {
    world.recv(value, 0, Tag{5}).get();
  }
  pause();
}
