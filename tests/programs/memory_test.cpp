#include <antiphon/rpc.hpp>

#include "tests/support/check.hpp"
#include "tests/support/process.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <numeric>

namespace test {
namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20U;

/// Returns whether any rank has less than `bytes` of memory available, and then prints SKIPPED for
/// ctest.
bool skipped_for_lack_of(std::size_t bytes, const antiphon::Group& world) {
  const bool lacking =
      world.all_reduce(proc_memory_bytes("/proc/meminfo", "MemAvailable") < bytes).get();
  if (lacking) {
    std::cout << "SKIPPED: this test needs " << bytes / mebibyte << " MiB of memory\n";
  }
  return lacking;
}

BOOST_AUTO_TEST_SUITE(memory)

BOOST_AUTO_TEST_CASE(above_4_gib) {
  constexpr std::size_t bytes = (4096 * mebibyte) + 8;
  const auto runtime = antiphon::Runtime::launch();
  const antiphon::Group world = runtime.world();
  if (skipped_for_lack_of(bytes + (1024 * mebibyte), world)) {
    return;
  }
  // The sender's buffer is zeros that take no memory, with a mark in every MiB and at the very end.
  constexpr std::size_t words = bytes / sizeof(std::uint64_t);
  constexpr std::size_t stride = mebibyte / sizeof(std::uint64_t);
  if (world.rank() == 0) {
    const std::unique_ptr<void, void (*)(void*)> memory(std::calloc(bytes, 1),
                                                        std::free);  // NOLINT(*-no-malloc)
    const std::span data(static_cast<std::uint64_t*>(memory.get()), words);
    for (std::size_t index = 0; index < words; index += stride) {
      data[index] = ~index;
    }
    CHECK(world.send(std::as_bytes(data), 1).result().ok());
    return;
  }
  const antiphon::Message message = world.recv_message(0).get();
  const auto data = message.part<std::byte>();
  BOOST_REQUIRE_EQUAL(data.size(), bytes);
  std::size_t wrong = 0;
  for (std::size_t index = 0; index < words; ++index) {
    std::uint64_t word = 0;
    std::memcpy(&word, &data[index * sizeof word], sizeof word);
    wrong += word != (index % stride == 0 ? ~index : 0) ? 1U : 0U;
  }
  CHECK_EQ(wrong, 0U);
}

BOOST_AUTO_TEST_CASE(working_memory) {
  const auto runtime = antiphon::Runtime::launch();
  const antiphon::Group world = runtime.world();
  if (skipped_for_lack_of(1024 * mebibyte, world)) {
    return;
  }
  std::vector<antiphon::BFloat16> data(128 * mebibyte, antiphon::BFloat16(1));
  const auto peak_after = [&](std::span<antiphon::BFloat16> part) {
    world.all_reduce(part, antiphon::ReduceOp::AVG).get();
    world.broadcast(part, 0).get();
    world.rank() == 0 ? world.send(part, 1).wait() : world.recv(part, 0).wait();
    return proc_memory_bytes("/proc/self/status", "VmHWM");
  };
  const std::size_t before = peak_after(std::span(data).first(2 * mebibyte));
  CHECK(peak_after(data) < before + (4 * mebibyte));
  CHECK(std::ranges::all_of(data, [](float value) { return value == 1; }));
}

BOOST_AUTO_TEST_CASE(reply_without_a_copy) {
  const auto runtime = antiphon::Runtime::launch();
  const antiphon::Group world = runtime.world();
  if (skipped_for_lack_of(1024 * mebibyte, world)) {
    return;
  }
  constexpr antiphon::rpc::Method read{1};
  const auto table = std::make_shared<const std::vector<int>>(16 * mebibyte, world.rank());
  antiphon::rpc::Server server = world.serve();
  server.on(read, [table](const antiphon::rpc::Request& request) {
    antiphon::rpc::Reply reply;
    reply.add(std::span(*table).first(request.value<std::size_t>()), table);
    return reply;
  });

  const int peer = (world.rank() + 1) % world.size();
  const antiphon::rpc::Channel channel = world.channel(peer);
  std::vector<int> values(table->size(), -1);
  const auto peak_after = [&](std::size_t count) {
    channel.call_into(values, read, antiphon::parts(count)).get();
    world.barrier().get();
    return proc_memory_bytes("/proc/self/status", "VmHWM");
  };
  const std::size_t before = peak_after(2 * mebibyte);
  CHECK(peak_after(values.size()) < before + (8 * mebibyte));
  CHECK(std::ranges::all_of(values, [&](int value) { return value == peer; }));
}

BOOST_AUTO_TEST_CASE(beyond_the_cache) {
  const auto runtime = antiphon::Runtime::launch();
  const antiphon::Group world = runtime.world();
  std::vector<int> own((2 * mebibyte) + 3);
  std::iota(own.begin(), own.end(), world.rank() * static_cast<int>(own.size()));
  std::vector<int> all(own.size() * static_cast<std::size_t>(world.size()));
  std::iota(all.begin(), all.end(), 0);

  std::vector<int> gathered(all.size());
  world.all_gather(gathered, own).get();
  CHECK(gathered == all);

  std::vector<int> spread(2 * own.size());
  world.scatter(antiphon::strided(spread.data(), own.size(), 2), all, 0).get();
  std::vector<int> expected(spread.size());
  for (std::size_t index = 0; index < own.size(); ++index) {
    expected[2 * index] = own[index];
  }
  CHECK(spread == expected);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
