// What a member keeps after many others have come and gone.

#include "tests/elastic/members.hpp"
#include "tests/support/process.hpp"

#include <algorithm>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

/// Admits a newcomer, gives it a state, makes a step, and loses it during the next step.
void join_and_leave(TestJob& job) {
  job.admit();
  std::vector<std::vector<int>> states(3, std::vector<int>(5000, 1));
  states.back() = numbers(5000, 2);
  const auto state_of = [&](const Member& member) -> std::vector<int>& {
    return states[static_cast<std::size_t>(member.group.rank())];
  };
  job.run([&](const Member& member) { return sync_state(member.group, {state_of(member)}, 1); });
  const auto step = [&](const Member& member) { return member.group.all_reduce(state_of(member)); };
  job.run(step);
  CHECK_EQ(states.back().back(), 3);

  job.remove(2);
  for (auto& failed : job.start(step)) {
    CHECK(!failed.result());
  }
  job.await_change();
  CHECK_EQ(job.regroup().left, std::vector{2});
}

BOOST_AUTO_TEST_SUITE(elastic_churn)

BOOST_AUTO_TEST_CASE(memory_descriptors_and_threads_stay_flat) {
  // The last of the bounded records, the texts of 1,024 failures, is full after the first rounds.
  constexpr int first_rounds = 1100;
  constexpr int rounds = 1000;
  TestJob job(2);
  const std::size_t descriptors = open_descriptors();
  const auto heap_after = [&](int count) {
    for (int round = 0; round < count; ++round) {
      const ScopedVariable host("ANTIPHON_HOST_ID", round % 2 == 0 ? "" : "reached by TCP");
      join_and_leave(job);
    }
    // The links of the last one or two may not have been freed yet.
    CHECK(open_descriptors() <= descriptors + 16);
    CHECK(library_threads() <= 16);
    return heap_bytes();
  };
  const std::size_t early = heap_after(first_rounds);
  const std::size_t growth = std::max(heap_after(rounds), early) - early;
  BOOST_TEST_MESSAGE("each member keeps " << growth / rounds / 2 << " bytes for each departure; "
                                          << descriptors << " descriptors became "
                                          << open_descriptors() << ", with " << library_threads()
                                          << " threads");
  CHECK(growth / rounds / 2 < 256);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
