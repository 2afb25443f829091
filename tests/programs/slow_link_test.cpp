// For two ranks on a link of 2 Mbit/s, where one frame takes twice the heartbeat timeout.

#include "tests/support/check.hpp"

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

BOOST_AUTO_TEST_SUITE(slow_link)

BOOST_AUTO_TEST_CASE(a_frame_that_is_still_arriving_is_a_sign_of_life) {
  const Runtime runtime = Runtime::launch({.heartbeat_timeout = 2s});
  const Group world = runtime.world();
  const std::vector<int> data = numbers(std::size_t{2} << 20U, 0);  // 8 MiB
  if (world.rank() == 0) {
    world.send(data, 1).get();
  } else {
    CHECK(world.recv(std::vector<int>(data.size()), 0).get().data == data);
  }
  CHECK_EQ(runtime.counters().ranks_lost, 0U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
