#include "tests/simulation/property.hpp"

#include <cstdlib>
#include <deque>
#include <new>

// This program replaces the allocator, and so has an executable of its own.

namespace {

/// The allocation that fails, counted down. With 0, none does.
thread_local std::size_t failing_allocation = 0;

}  // namespace

// NOLINTBEGIN(*-no-malloc, readability-inconsistent-declaration-parameter-name)
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  const bool fails = failing_allocation == 1;
  failing_allocation -= failing_allocation > 0 ? 1 : 0;
  if (void* memory = fails ? nullptr : std::malloc(bytes)) {
    return memory;
  }
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}
// NOLINTEND(*-no-malloc, readability-inconsistent-declaration-parameter-name)

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

BOOST_AUTO_TEST_SUITE(simulated_starvation)

BOOST_AUTO_TEST_CASE(whichever_allocation_fails_every_future_completes_rightly_or_with_an_error) {
  std::size_t failures = 0;
  for_each_seed(1000, [&](std::uint64_t seed) {
    const int size = 2 + static_cast<int>(seed % 3);
    Simulation simulation(seed, size, Cluster::drawn_by(seed, size));
    RandomCollective collective = draw_collective(simulation, size);
    const std::vector<int> data = numbers(seed % 2 == 0 ? 2 : 200, 1);
    std::deque<Future<void>> sends;
    std::deque<Future<Message>> receives;
    std::deque<Future<Group>> shrinks;
    for (int rank = 0; rank < size; ++rank) {
      const Group world = simulation.world(rank);
      issue(simulation, collective, world, rank);
      sends.push_back(world.send(data, (rank + 1) % size));
      receives.push_back(world.recv_message((rank + size - 1) % size));
      shrinks.push_back(world.shrink());
    }

    failing_allocation = 1 + simulation.below(std::size_t{4} << simulation.below(8U));
    simulation.run_for(11min);
    failing_allocation = 0;

    const auto succeeded = [&](const auto& result) {
      failures += result ? 0U : 1U;
      report(result || result.error().code() == ErrorCode::resource_exhausted ||
                 result.error().code() == ErrorCode::peer_left ||
                 result.error().code() == ErrorCode::peer_lost ||
                 result.error().code() == ErrorCode::cancelled,
             {__FILE__, __LINE__}, result ? "" : result.error().what());
      return result.ok();
    };
    for (int rank = 0; rank < size; ++rank) {
      const auto index = static_cast<std::size_t>(rank);
      CHECK(!succeeded(settled(collective.part(rank).future).result()) ||
            collective.is_right(rank));
      const auto message = settled(receives[index]).result();
      CHECK(!succeeded(message) || std::ranges::equal(message.value().part<int>(), data));
      succeeded(settled(sends[index]).result());
      succeeded(settled(shrinks[index]).result());
    }
  });
  CHECK(failures > 0);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
