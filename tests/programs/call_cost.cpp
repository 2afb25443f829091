// Repeats one small operation on two ranks, and prints how often each repetition allocates.
// call_cost.sh runs it under callgrind, which counts the instructions in `measured_calls`.
//
// One thread makes the calls of both ranks, so that neither rank spins while it waits.

#include <antiphon/antiphon.hpp>

#include <fmt/format.h>

#include <sched.h>

#include <array>
#include <cstdlib>
#include <future>
#include <map>
#include <new>
#include <stdexcept>
#include <string>

namespace {

using antiphon::Group;
using Ranks = std::array<Group, 2>;
using Value = std::array<float, 2>;
using Operation = void (*)(const Ranks&);

thread_local long allocations = 0;

void require(const Value& value, const Value& expected) {
  if (value != expected) {
    throw std::runtime_error("a result is wrong");
  }
}

void all_reduce(const Ranks& ranks) {
  Value first{1, 2};
  Value second{3, 4};
  auto earlier = ranks[0].all_reduce(first);
  ranks[1].all_reduce(second).get();
  earlier.get();
  require(first, {4, 6});
}

void posted_receive(const Ranks& ranks) {
  const Value sent{1, 2};
  Value received{};
  auto receive = ranks[0].recv(received, 1);
  ranks[1].send(sent, 0).get();
  receive.get();
  require(received, sent);
}

/// A server whose client is always ahead.
void late_receive(const Ranks& ranks) {
  constexpr int burst = 16;
  const Value sent{1, 2};
  for (int index = 0; index < burst; ++index) {
    ranks[1].send(sent, 0).get();
  }
  for (int index = 0; index < burst; ++index) {
    Value received{};
    ranks[0].recv_any_source(received).get();
    require(received, sent);
  }
}

[[gnu::noinline]] void measured_calls(Operation operation, const Ranks& ranks, int repetitions) {
  for (int index = 0; index < repetitions; ++index) {
    operation(ranks);
  }
}

/// With one core for both ranks, a worker does not poll for a frame that has yet to be sent.
void stay_on_this_core() {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(static_cast<std::size_t>(sched_getcpu()), &cores);
  sched_setaffinity(0, sizeof(cores), &cores);
}

}  // namespace

void* operator new(std::size_t bytes) {
  ++allocations;
  void* const memory = std::malloc(bytes);  // NOLINT(*-no-malloc)
  return memory != nullptr ? memory : throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }  // NOLINT(*-no-malloc)
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { operator delete(memory); }

int main(int argc, char** argv) try {
  const std::map<std::string, Operation> operations{{"all_reduce", all_reduce},
                                                    {"posted_receive", posted_receive},
                                                    {"late_receive", late_receive}};
  if (argc != 3 || !operations.contains(argv[1])) {
    throw std::runtime_error("usage: call_cost OPERATION REPETITIONS");
  }
  const Operation operation = operations.at(argv[1]);
  const int repetitions = std::stoi(argv[2]);

  stay_on_this_core();
  std::promise<Group> second_rank;
  std::future<Group> second_group = second_rank.get_future();
  std::promise<void> finished;
  const std::future<void> has_finished = finished.get_future();
  antiphon::run_local(2, [&](const Group& world) {
    if (world.rank() == 1) {
      second_rank.set_value(world);
      has_finished.wait();
      return;
    }
    const std::promise<void> releases_second_rank = std::move(finished);
    const Ranks ranks{world, second_group.get()};
    for (int index = 0; index < 100; ++index) {
      operation(ranks);
    }
    allocations = 0;
    measured_calls(operation, ranks, repetitions);
    fmt::print("{}\n", allocations / repetitions);
  });
} catch (const std::exception& error) {
  fmt::print(stderr, "call_cost: {}\n", error.what());
  return 1;
}
