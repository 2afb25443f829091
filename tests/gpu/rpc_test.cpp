#include <antiphon/rpc.hpp>

#include "tests/gpu/on_gpu.hpp"

#include <algorithm>

namespace test {
namespace {

constexpr rpc::Method echo_method{1};
constexpr rpc::Method rows_method{2};

rpc::Server serve_echo_on(const Group& group) {
  rpc::Server server = group.serve();
  server.on(echo_method, [](rpc::Request request) {
    for (const Buffer& part : request.message().parts()) {
      CHECK(part.device().type == DeviceType::cpu);
    }
    return rpc::Reply(std::move(request.message()));
  });
  return server;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(gpu_calls)

ON_EVERY_RANK(requests_and_replies_may_have_parts_on_a_gpu) {
  auto* const stream = stream_for(rank);
  rpc::Server server = serve_echo_on(world);
  const rpc::Channel channel = world.channel(next);
  for (const std::size_t count : {small, 4 * large}) {
    const auto rows = std::make_shared<DeviceVector<int>>(stream, numbers(count, rank));
    server.on(rows_method, [rows](const rpc::Request& request) {
      rpc::Reply reply;
      reply.add(rows->buffer(), rows);
      if (request.value<bool>()) {
        reply.add(7);
      }
      return reply;
    });
    synchronize();

    const Message echoed = channel.call(echo_method, parts(rank, rows->buffer())).get();
    CHECK(echoed.value<int>() == rank &&
          std::ranges::equal(echoed.part<int>(1), numbers(count, rank)));
    const Message fetched = channel.call(rows_method, parts(true)).get();
    CHECK(std::ranges::equal(fetched.part<int>(), numbers(count, next)) &&
          fetched.value<int>(1) == 7);

    const DeviceVector reply(stream, std::vector(count, 0));
    CHECK_EQ(channel.call_into(reply.buffer(), rows_method, parts(false)).get().count, count);
    CHECK_EQ(reply.read(), numbers(count, next));
    channel.call_into(reply.buffer(), echo_method, parts(rows->buffer())).get();
    CHECK_EQ(reply.read(), numbers(count, rank));
    synchronize();
  }
  CHECK_EQ(runtime.counters().nccl_operations, 0U);
}

ON_EVERY_RANK(a_call_begins_after_the_work_on_its_streams) {
  auto* const sending = stream_for(rank);
  auto* const receiving = stream_for(rank);
  const rpc::Server server = serve_echo_on(world);
  const rpc::Channel channel = world.channel(next);
  // On a real GPU, the first call of each size allocates, which could wait for a blocked stream.
  for (const bool is_warm : {false, true}) {
    for (const std::size_t count : {small, 4 * large}) {
      const DeviceVector request(sending, std::vector(count, 7));
      const DeviceVector reply(receiving, std::vector(count, 7));
      synchronize();
      std::optional<StreamGate> gates[2];
      if (is_warm) {
        gates[0].emplace(sending);
        gates[1].emplace(receiving);
      }
      request.write(numbers(count, rank));
      reply.write(std::vector(count, 8));
      auto call = channel.call_into(reply.buffer(), echo_method, parts(request.buffer()));
      for (auto& gate : gates) {
        CHECK(!is_warm || !call.wait_for(2ms));
        gate.reset();
      }
      call.get();
      CHECK_EQ(reply.read(), numbers(count, rank));
      synchronize();
    }
  }
}

ON_EVERY_RANK(a_call_that_is_cancelled_midway_leaves_its_buffers_alone) {
  auto* const stream = stream_for(rank);
  const rpc::Server server = serve_echo_on(world);
  const rpc::Channel channel = world.channel(next);
  for (const std::size_t count : {small, 8 * large}) {
    const DeviceVector request(stream, numbers(count, rank));
    const DeviceVector reply(stream, std::vector(count, 0));
    // Each round cancels later, until a call succeeds.
    bool is_last = false;
    for (auto delay = 10us; !is_last; delay *= 3) {
      auto call = channel.call_into(reply.buffer(), echo_method, parts(request.buffer()));
      static_cast<void>(call.wait_for(delay));
      call.cancel();
      if (const auto error = error_of(call)) {
        CHECK_ERROR(error, cancelled);
        is_last = error->code() != ErrorCode::cancelled;
      } else {
        CHECK_EQ(reply.read(), numbers(count, rank));
        is_last = true;
      }
      reply.write(std::vector(count, -1));
      CHECK_EQ(channel.call(echo_method, parts(1)).get().value<int>(), 1);
      CHECK_EQ(reply.read(), std::vector(count, -1));
    }
  }
  synchronize();
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace test
