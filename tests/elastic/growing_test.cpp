// Newcomers that are admitted, and the groups that they get.

#include "tests/elastic/members.hpp"
#include "tests/support/memory_store.hpp"
#include "tests/support/process.hpp"
#include "tests/support/sockets.hpp"

#include <array>
#include <numeric>
#include <thread>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

/// Small and large collectives and messages, and new groups, as one rank of `group`.
Future<void> use_group(Group group) {
  const int size = group.size();
  const int previous = (group.rank() + size - 1) % size;
  for (const std::size_t count : {std::size_t{3}, std::size_t{700'001}}) {
    std::vector<int> data(count, group.rank() + 1);
    co_await group.all_reduce(data);
    CHECK(data == std::vector(count, size * (size + 1) / 2));
    const std::vector<int> own = numbers(count, group.rank());
    for (int repeat = 0; repeat < 5; ++repeat) {  // The later ones may be speculative.
      const Future<Status> received = group.recv(data, any_source);
      co_await group.barrier();
      co_await group.send(ConstBuffer(own.data(), (count / 4) + 1, DataType::i32),
                          (group.rank() + 1) % size);
      const Status status = co_await received;
      CHECK(status.source == previous && data.front() == numbers(1, previous).front());
    }
  }
  const Group half = co_await group.split(group.rank() % 2);
  const int count = co_await half.all_reduce(1);
  CHECK_EQ(count, half.size());
  std::vector<int> ranks(static_cast<std::size_t>(size));
  std::iota(ranks.rbegin(), ranks.rend(), 0);
  const Group reversed = co_await group.subgroup(ranks);
  const int first = co_await reversed.broadcast(group.rank(), 0);
  CHECK_EQ(first, size - 1);
}

void use_groups(TestJob& job) {
  job.run([](const Member& member) { return use_group(member.group); });
}

BOOST_AUTO_TEST_SUITE(elastic_growing)

BOOST_AUTO_TEST_CASE(a_grown_group_works_on_every_transport) {
  const std::array<std::pair<TransportKind, bool>, 4> kinds{{{TransportKind::automatic, false},
                                                             {TransportKind::shm, false},
                                                             {TransportKind::tcp, false},
                                                             {TransportKind::tcp, true}}};
  for (const auto& [transport, tls] : kinds) {
    RuntimeOptions options = elastic_options();
    options.transport = transport;
    options.tls = tls;
    TestJob job(3, options);
    CHECK_EQ(job[2].group.rank(), 2);
    CHECK_EQ(job[2].runtime.world().size(), 1);
    CHECK_EQ(job[0].runtime.transport_to(job[0].group, 2),
             transport == TransportKind::tcp ? "tcp" : "shm");
    use_groups(job);
  }
}

BOOST_AUTO_TEST_CASE(a_newcomer_of_another_host_is_linked_by_tcp) {
  TestJob job(2);
  const ScopedVariable host("ANTIPHON_HOST_ID", "elsewhere");
  job.admit();
  const Member& last = job.admit();
  CHECK_EQ(last.runtime.transport_to(last.group, 1), "tcp");
  CHECK_EQ(last.runtime.transport_to(last.group, 2), "shm");
  CHECK_EQ(last.runtime.transport_to(last.group, 3), "self");
  use_groups(job);
}

BOOST_AUTO_TEST_CASE(launched_ranks_admit_a_newcomer_through_one_listener) {
  const Runtime newcomer = Runtime::standalone(elastic_options());
  Future<void> used;
  run_local(
      3,
      [&](const Group& world, const Runtime& runtime) {
        std::optional<Listener> listener;
        if (world.rank() == 1) {
          listener = runtime.listen("localhost:0");
          used = newcomer.join_job({listener->address()}).then(use_group);
        }
        const RegroupResult result = world.regroup({.min_size = 4}).get();
        CHECK(result.left.empty() && result.joined == std::vector{3});
        CHECK(result.former_ranks == std::vector<std::optional<int>>{0, 1, 2, std::nullopt});
        CHECK(!result.group.translate(3, world) && result.group.translate(2, world) == 2);
        use_group(result.group).get();
        if (world.rank() == 1) {
          used.get();
        }
      },
      elastic_options());
}

BOOST_AUTO_TEST_CASE(one_regroup_drops_rank_0_and_admits_its_replacement) {
  TestJob job(3);
  const std::string dead_address = job[0].listener.address();
  job.remove(0);
  job.await_change();
  const Runtime restarted = Runtime::standalone(elastic_options());
  Future<Group> joined = restarted.join_job({dead_address, job[1].listener.address()});
  const RegroupResult result = job.regroup({.min_size = 3});
  CHECK(result.left == std::vector{0} && result.joined == std::vector{2});
  CHECK(result.former_ranks == std::vector<std::optional<int>>{1, 2, std::nullopt});
  Future<void> used = joined.then(use_group);
  use_groups(job);
  used.get();
}

BOOST_AUTO_TEST_CASE(a_full_group_leaves_a_newcomer_waiting_until_it_has_room) {
  TestJob job(2);
  const Runtime newcomer = Runtime::standalone(elastic_options());
  Future<Group> joined = newcomer.join_job({job[0].listener.address()});
  job.await_change();
  job.run([](const Member& member) { return member.group.shrink(); });
  CHECK(job.regroup({.max_size = 2}).joined.empty());
  const auto agree = [](const Member& member) { return member.group.agree(true); };
  CHECK(job.run(agree).back() == Decision{.ok = true, .should_regroup = false});
  CHECK(!joined.ready());

  job.remove(1);
  job.await_change();
  CHECK_EQ(job.regroup({.max_size = 2}).joined, std::vector{1});
  CHECK_EQ(joined.get().size(), 2);
}

BOOST_AUTO_TEST_CASE(a_newcomer_moves_on_when_its_listener_closes) {
  TestJob job(2);
  const Runtime newcomer = Runtime::standalone(elastic_options());
  Future<Group> joined = newcomer.join_job({job[0].listener.address(), job[1].listener.address()});
  job.await_change();
  job[0].listener.close();
  // A regroup may still admit the name of the first attempt, which is then lost.
  while (!joined.ready()) {
    job.regroup({.min_size = 3});
    auto first = when_any(std::move(joined), job[0].group.next_lost_rank()).get();
    joined = std::move(std::get<0>(first.futures));
  }
  CHECK(joined.get().rank() >= 2);
}

BOOST_AUTO_TEST_CASE(a_listener_that_closes_right_after_a_regroup_still_admits) {
  for (int round = 0; round < 30; ++round) {
    Member founder(elastic_options());
    const Future<RegroupResult> regrouped = founder.group.regroup({.min_size = 2});
    const Runtime newcomer = Runtime::standalone(elastic_options());
    Future<Group> joined = newcomer.join_job({founder.listener.address()}, {.timeout = 60s});
    while (!regrouped.ready()) {
      std::this_thread::yield();  // Waiting would drive the loop, which hides the race.
    }
    founder.listener.close();
    CHECK_EQ(joined.get().size(), 2);
  }
}

BOOST_AUTO_TEST_CASE(a_listener_whose_own_join_has_failed_holds_no_newcomer) {
  TestJob job(1);
  const Member outsider(elastic_options());
  CHECK_FAILS(outsider.runtime.join_job({job[0].listener.address()}, {.timeout = 1ms}), timeout);
  const Runtime newcomer = Runtime::standalone(elastic_options());
  TestJob other(1);
  Future<Group> joined =
      newcomer.join_job({outsider.listener.address(), other[0].listener.address()});
  other.regroup({.min_size = 2});
  CHECK_EQ(joined.get().rank(), 1);
}

BOOST_AUTO_TEST_CASE(a_newcomer_waits_for_a_job_that_has_not_started) {
  const LoopbackSocket port = LoopbackSocket::reserve();
  const std::string address = "127.0.0.1:" + std::to_string(port.port());
  const Runtime newcomer = Runtime::standalone(elastic_options());
  Future<Group> joined = newcomer.join_job({" " + address + "\r\n"});
  const Runtime founder = Runtime::standalone(elastic_options());
  const Listener listener = founder.listen(address);
  CHECK_EQ(listener.address(), address);
  CHECK_EQ(founder.world().regroup({.min_size = 2}).get().joined, std::vector{1});
  CHECK_EQ(joined.get().rank(), 1);
}

BOOST_AUTO_TEST_CASE(a_store_leads_to_a_member_that_is_still_alive) {
  const auto store = std::make_shared<MemoryStore>();
  TestJob job(1);
  job[0].listener.publish(*store);
  for (int closed = 0; closed < 10; ++closed) {
    job[0].runtime.listen("127.0.0.1:0").publish(*store);
  }
  // Its own listener is the newest in the store, and must not catch it.
  const Member newcomer(elastic_options());
  newcomer.listener.publish(*store);
  CHECK(store->get("antiphon//listeners/11") == newcomer.listener.address());
  Future<Group> joined = newcomer.runtime.join_job(store);
  job.regroup({.min_size = 2});
  CHECK_EQ(joined.get().rank(), 1);
}

BOOST_AUTO_TEST_CASE(agree_asks_for_a_regroup_of_a_group_that_has_failed) {
  TestJob job(3);
  const auto vote = [](const Member& member) {
    return member.group.agree(member.group.rank() != 1);
  };
  CHECK(job.run(vote).back() == Decision{.ok = false, .should_regroup = false});
  job[1].group.abort();
  CHECK(job.run(vote).back() == Decision{.ok = false, .should_regroup = true});
  CHECK(job.regroup().left.empty());
  use_groups(job);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
