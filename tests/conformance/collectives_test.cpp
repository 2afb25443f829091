#include "tests/conformance/conformance.hpp"

#include <algorithm>
#include <future>
#include <random>
#include <thread>

namespace test {
namespace {

struct Particle {
  double mass;
  int id;
  char kind;

  friend bool operator==(const Particle&, const Particle&) = default;
};

BOOST_AUTO_TEST_SUITE(collectives)

ON_EVERY_RANK(broadcast_works_from_every_root) {
  auto shared = runtime.allocate<int>(4 * large);
  for (int root = 0; root < size; ++root) {
    for (const std::size_t count : {std::size_t{0}, small, 4 * large}) {
      CHECK_EQ(world.broadcast(numbers(count, rank), root).get(), numbers(count, root));
    }
    std::ranges::copy(numbers(shared.size(), rank), shared.begin());
    world.broadcast(shared, root).get();
    CHECK(std::ranges::equal(shared, numbers(shared.size(), root)));
  }
}

ON_EVERY_RANK(broadcast_takes_structs_and_bytes) {
  CHECK_EQ(world.broadcast(Particle{0.5, rank, 'e'}, last).get(), Particle{0.5, last, 'e'});
  using Particles = std::vector<Particle>;
  CHECK_EQ(world.broadcast(Particles(9999, {2, rank, 'p'}), 0).get(), Particles(9999, {2, 0, 'p'}));
  CHECK_EQ(world.broadcast(std::string(rank == 0 ? "antiphon" : "........"), 0).get(), "antiphon");
}

ON_EVERY_RANK(a_barrier_completes_only_after_the_last_rank_calls_it, .ranks = 2) {
  if (rank == last) {
    for (int other = 0; other < last; ++other) {
      world.recv(int{}, any_source).get();
    }
    world.barrier().get();
  } else {
    auto barrier = world.barrier();
    CHECK(!barrier.wait_for(5ms));
    world.send(rank, last).get();
    barrier.get();
  }
}

ON_EVERY_RANK(collectives_in_flight_run_in_the_order_issued) {
  std::vector<std::uint32_t> data(large, 1);
  std::uint32_t expected = 1;
  std::vector<Future<void>> pending;
  for (int step = 0; step < 10; ++step) {
    pending.push_back(world.all_reduce(data));
    pending.push_back(world.broadcast(std::span(data).first(small), step % size));
    expected *= static_cast<std::uint32_t>(size);
  }
  world.barrier().get();
  CHECK(std::ranges::all_of(pending, &Future<void>::ready));
  CHECK_EQ(data, std::vector(large, expected));
}

ON_EVERY_RANK(an_operation_completes_with_nobody_waiting) {
  std::vector<int> data(large, 2);
  std::promise<void> done;
  static_cast<void>(world.all_reduce(data).then([&] { done.set_value(); }));
  done.get_future().get();
  CHECK_EQ(data, std::vector<int>(large, 2 * size));
  runtime.shutdown();  // The continuation may still be inside `set_value`.
}

ON_EVERY_RANK(keys_match_in_whatever_order_ranks_use_them) {
  std::vector<int> keys = numbers(40, 0);
  std::ranges::shuffle(keys, std::mt19937(static_cast<unsigned>(rank)));
  const auto count_for = [](int key) { return key % 8 == 0 ? large : small; };
  std::vector<Future<std::vector<int>>> sums;
  for (const int key : keys) {
    const Group view = world.keyed(static_cast<std::uint64_t>(key));
    sums.push_back(
        view.all_reduce(std::vector(count_for(key), key)).then([view](std::vector<int> sum) {
          return view.all_reduce(std::move(sum));
        }));
  }
  for (std::size_t index = 0; const int key : keys) {
    CHECK_EQ(sums[index++].get(), std::vector(count_for(key), key * size * size));
  }
}

ON_EVERY_RANK(a_key_can_be_used_again_whether_or_not_a_rank_waits_in_between) {
  std::vector<int> sums = numbers(50, 0);
  Scope scope;
  for (int& sum : sums) {
    auto reduced = scope.track(world.keyed(7).all_reduce(sum));
    if (rank % 2 == 0) {
      reduced.get();
    }
  }
  scope.join().get();
  for (int index = 0; const int sum : sums) {
    CHECK_EQ(sum, size * index++);
  }
}

ON_EVERY_RANK(nested_keys_are_views_of_their_own) {
  const std::vector views{world.keyed(1).keyed(2), world.keyed(2).keyed(1), world.keyed(2),
                          world.keyed(0), world};
  std::vector<Future<int>> sums(views.size());
  for (std::size_t step = 0; step < views.size(); ++step) {
    const std::size_t index = (step + static_cast<std::size_t>(rank)) % views.size();
    sums[index] = views[index].all_reduce(static_cast<int>(index));
  }
  CHECK_EQ(when_all(std::move(sums)).get(), std::vector{0, size, 2 * size, 3 * size, 4 * size});
}

ON_EVERY_RANK(threads_can_share_a_group) {
  std::vector<std::jthread> threads(3);
  for (int key = 0; std::jthread & thread : threads) {
    thread = std::jthread([this, key = key++] {
      const Group view = world.keyed(static_cast<std::uint64_t>(key));
      for (int step = 0; step < 30; ++step) {
        CHECK_EQ(view.all_reduce(key + step).get(), size * (key + step));
      }
    });
  }
}

ON_EVERY_RANK(a_continuation_may_block_on_another_operation) {
  const auto twice = [this](int sum) { return world.all_reduce(int{sum}).get(); };
  CHECK_EQ(world.all_reduce(1).then(twice).get(), size * size);
  auto unattended = world.all_reduce(2).then(twice);
  CHECK(unattended.wait_for(no_timeout));
  CHECK_EQ(unattended.get(), 2 * size * size);
}

ON_EVERY_RANK(traffic_goes_on_while_a_continuation_blocks) {
  std::promise<void> release;
  std::promise<void> entered;
  auto blocked = world.barrier().then([&] {
    entered.set_value();
    release.get_future().wait();
  });
  entered.get_future().wait();
  auto sum = world.all_reduce(std::vector<int>(large, 1));
  CHECK(sum.wait_for(no_timeout));
  release.set_value();
  blocked.get();
  CHECK_EQ(sum.get(), std::vector<int>(large, size));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
