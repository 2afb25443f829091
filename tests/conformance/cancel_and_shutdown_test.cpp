#include "tests/conformance/conformance.hpp"

#include <thread>

namespace test {
namespace {

BOOST_AUTO_TEST_SUITE(cancelling)

ON_EVERY_RANK(a_receive_wakes_its_waiter_and_leaves_the_next_message_alone) {
  int value = 0;
  auto unanswered = world.recv(value, previous);
  {
    const std::jthread other([&] { unanswered.cancel(); });
    CHECK_FAILS(unanswered, cancelled, "recv: was cancelled");
  }
  synchronize();
  auto sent = world.send(7, next);
  CHECK_EQ(world.recv(0, previous).get().data, 7);
  CHECK_EQ(value, 0);
  sent.get();
}

ON_EVERY_RANK(a_large_send_withdraws_its_message) {
  auto withdrawn = world.send(numbers(large, 1), next);
  withdrawn.cancel();
  CHECK_FAILS(withdrawn, cancelled, "to receive it");
  auto sent = when_all(world.send(numbers(large, 2), next), world.send(0, next, Tag{1}));
  world.recv(0, previous, Tag{1}).get();
  CHECK_EQ(world.recv(std::vector<int>(large), previous).get().data, numbers(large, 2));
  sent.get();
}

ON_EVERY_RANK(a_receive_at_any_moment_loses_no_message) {
  auto sent = world.send(numbers(20 * large, rank), next);
  std::vector<int> data(20 * large);
  for (auto timeout = 1us;; timeout *= 2) {
    auto received = world.recv(data, previous);
    if (!received.wait_for(timeout)) {
      received.cancel();
    }
    if (received.result()) {
      break;
    }
    CHECK_FAILS(received, cancelled);
  }
  CHECK_EQ(data, numbers(20 * large, previous));
  sent.get();
}

ON_EVERY_RANK(a_collective_fails_its_key_on_late_ranks_too, .ranks = 2) {
  if (rank == 0) {
    auto sum = world.keyed(9).all_reduce(std::vector<int>(large));
    sum.cancel();
    CHECK_FAILS(sum, cancelled, "all_reduce on key 9 was cancelled at rank 0");
  }
  synchronize();
  const auto named =
      CHECK_FAILS(world.keyed(9).all_reduce(std::vector<int>(large)), cancelled, "rank 0");
  CHECK_EQ(named, std::vector{0});
  CHECK_EQ(world.keyed(10).all_reduce(1).get(), size);
}

ON_EVERY_RANK(a_queued_collective_does_not_fail_earlier_ones, .ranks = 2) {
  if (rank != 0) {
    synchronize();
  }
  auto before = world.all_reduce(std::vector<int>(large, 1));
  auto victim = world.barrier();
  if (rank == 0) {
    victim.cancel();
    victim.wait();
    synchronize();
  }
  CHECK_EQ(before.get(), std::vector<int>(large, size));
  CHECK_FAILS(victim, cancelled, "barrier #2 was cancelled at rank 0");
  synchronize();
}

ON_EVERY_RANK(a_scope_ends_what_it_tracks) {
  int value = 0;
  Future<int> chain;
  {
    Scope scope;
    chain = scope.track(world.recv(value, any_source).then([&] { return value; }));
  }
  CHECK(chain.ready());
  CHECK_FAILS(chain, cancelled, "any rank");
  synchronize();
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(deadlines)

ON_EVERY_RANK(a_receive_or_send_says_what_it_waited_for_and_the_group_goes_on) {
  const auto named =
      CHECK_FAILS(world.recv(0, previous, Tag{4}, {.timeout = 10ms}), timeout, "0.01 s", "tag 4");
  CHECK_EQ(named, std::vector{previous});
  CHECK_FAILS(world.with_timeout(1ms).recv(0, previous), timeout);
  CHECK_FAILS(world.recv(0, any_source, {}, {.deadline = std::chrono::steady_clock::now()}),
              timeout);
  CHECK_FAILS(world.send(numbers(large, 0), next, Tag{5}, {.timeout = 1ms}), timeout, "tag 5");
  CHECK_EQ(world.all_reduce(1).get(), size);
}

ON_EVERY_RANK(a_collective_names_itself_and_the_rank_that_never_came, .ranks = 2) {
  const auto error = timeout_naming_only(1, [&](Timeout timeout) {
    const Group group = world.duplicate().get();
    for (int step = 0; step < 4; ++step) {
      group.all_reduce(1).get();
    }
    std::optional<Error> first;
    if (rank == 1) {
      synchronize();
    } else {
      first = error_of(with_timeout_at_rank_0(
          timeout, [&](const CallOptions& options) { return group.all_reduce(1, {}, options); }));
    }
    synchronize();
    CHECK_FAILS(group.all_reduce(1), timeout, "all_reduce #5");
    return first;
  });
  if (rank != 1) {
    CHECK_EQ(CHECK_ERROR(error, timeout, "all_reduce #5", "for rank 1"), std::vector{1});
  }
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(shutdown)

ON_EVERY_RANK(delivers_what_was_sent, .ranks = 2, .backlog_bytes = 4096) {
  if (rank != 0) {
    std::vector<Future<std::vector<int>>> sends(40);
    for (int index = 0; auto& send : sends) {
      send = world.send(numbers(index == 20 ? large : small, index), 0);
      ++index;
    }
    runtime.shutdown();
    for (auto& send : sends) {
      CHECK(send.ready() && send.result().ok());
    }
    return;
  }
  CHECK_FAILS(world.barrier(), peer_left, "has shut down");
  for (int source = 1; source < size; ++source) {
    for (int index = 0; index < 40; ++index) {
      const Message message = world.recv_message(source).get();
      CHECK(std::ranges::equal(message.part<int>(), numbers(index == 20 ? large : small, index)));
    }
  }
  CHECK_FAILS(world.recv_message(any_source, any_tag), peer_left, "cannot arrive");
  CHECK_EQ(CHECK_FAILS(world.recv(0, last), peer_left), std::vector{last});
  CHECK_EQ(CHECK_FAILS(world.send(0, last), peer_left), std::vector{last});
}

ON_EVERY_RANK(completes_thousands_of_small_sends, .ranks = 2) {
  constexpr int count = 3000;
  if (rank == 1) {
    std::vector<Future<int>> sends(count);
    for (int index = 0; auto& send : sends) {
      send = world.send(int{index}, 0);
      ++index;
    }
    runtime.shutdown();
    CHECK(std::ranges::all_of(sends, [](auto& send) { return send.result().ok(); }));
  } else if (rank == 0) {
    for (int index = 0; index < count; ++index) {
      CHECK_EQ(world.recv_message(1).get().value<int>(), index);
    }
  }
}

ON_EVERY_RANK(fails_what_is_pending_and_what_comes_later) {
  std::vector<int> data(large);
  auto allocation = runtime.allocate<int>(3);
  auto sent = world.send(7, rank);
  const Message message = world.recv_message(rank).get();
  bool continued = false;
  auto receive = world.recv(data, rank).then_result([&](const Result<Status>& result) {
    continued = true;
    return result.value();
  });
  auto unreceived = world.send(numbers(large, 0), next, Tag{1});
  runtime.shutdown();

  CHECK(continued);
  CHECK_FAILS(receive, shutdown, "recv");
  CHECK(unreceived.ready() && !unreceived.result());
  CHECK_FAILS(world.all_reduce(data), shutdown, "all_reduce: the runtime has shut down");
  CHECK_FAILS(world.send(0, next), shutdown);
  CHECK_FAILS(world.keyed(1).recv_message(any_source), shutdown);
  CHECK_FAILS([&] { return runtime.allocate<int>(1); }, shutdown, "allocate");
  allocation[2] = message.value<int>();
  CHECK(std::ranges::equal(allocation, std::array{0, 0, 7}));
}

ON_EVERY_RANK(right_after_a_collective_does_not_fail_it_on_slower_ranks) {
  CHECK_EQ(world.broadcast(numbers(4 * large, rank), 0).get(), numbers(4 * large, 0));
}

ON_EVERY_RANK(gives_up_at_its_deadline, .ranks = 2) {
  // This connects every rank to rank 0, which a busy machine might not do within the deadline.
  if (rank > 0) {
    world.send(rank, 0).get();
  }
  for (int peer = 1; rank == 0 && peer < size; ++peer) {
    CHECK_EQ(world.recv(0, peer).get().data, peer);
  }
  synchronize();
  if (rank == 0) {
    auto unreceived = world.send(numbers(large, 0), 1, Tag{1});
    runtime.shutdown(20ms);
    CHECK(unreceived.ready());
    CHECK_FAILS(unreceived, shutdown, "shutdown timeout");
  } else if (rank == 1) {
    CHECK_FAILS(world.recv(0, 0, Tag{2}), peer_lost, "rank 0 has failed", "shutdown timed out");
  } else {
    CHECK_FAILS(world.recv(0, 0, Tag{2}), peer_left, "rank 0 has shut down");
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
