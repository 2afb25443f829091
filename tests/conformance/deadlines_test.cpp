#include "tests/conformance/conformance.hpp"

namespace test {
namespace {

BOOST_AUTO_TEST_SUITE(passed_deadlines)

ON_EVERY_RANK(a_send_fails_and_sends_nothing) {
  // The first send to a rank takes a different path from later sends.
  auto first = world.send(1, next, Tag{1});
  const TimePoint past = TimePoint::clock::now() - 1ms;
  for (const std::size_t count : {small, large}) {
    const std::vector<int> data = numbers(count, 0);
    CHECK_FAILS(world.send(data, next, Tag{2}, {.deadline = past}), timeout, "before it began");
    CHECK_FAILS(world.send(data, next, Tag{2}, {.timeout = 0s}), timeout);
    CHECK_FAILS(world.send(parts(1, data), next, Tag{2}, {.timeout = -1s}), timeout);
    CHECK_FAILS(world.with_timeout(0s).send(data, next, Tag{2}), timeout);
    CHECK_FAILS(world.batch_send_recv(Batch().send(data, next, Tag{2}), {.deadline = past}),
                timeout);
  }
  auto second = world.send(3, next, Tag{3});
  CHECK(world.recv_message(previous, any_tag).get().tag() == Tag{1});
  CHECK(world.recv_message(previous, any_tag).get().tag() == Tag{3});
  when_all(std::move(first), std::move(second)).get();
}

ON_EVERY_RANK(a_collective_fails_on_all_ranks) {
  const CallOptions options = rank == last ? CallOptions{.timeout = 0s} : CallOptions();
  CHECK_FAILS(world.all_reduce(1, ReduceOp::SUM, options), timeout, "before it began");
  synchronize();
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
