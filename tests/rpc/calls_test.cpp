// Calls that succeed, and the ways in which a handler can run.

#include "tests/rpc/service.hpp"
#include "tests/support/queue.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <latch>
#include <numeric>
#include <thread>

namespace test {
namespace {

/// Runs tasks on its threads until it is destroyed.
class ThreadPool {
 public:
  explicit ThreadPool(std::size_t size) : threads_(size) {
    for (std::jthread& thread : threads_) {
      thread = std::jthread([this] {
        while (const auto task = queue_.take()) {
          task();
        }
      });
    }
  }
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() {
    for (std::size_t count = threads_.size(); count > 0; --count) {
      queue_.execute(nullptr);
    }
  }

  void execute(std::function<void()> task) { queue_.execute(std::move(task)); }
  [[nodiscard]] bool is_current() const {
    return std::ranges::count(threads_, std::this_thread::get_id(), &std::jthread::get_id) > 0;
  }

 private:
  Queue queue_;
  std::vector<std::jthread> threads_;
};

/// Sleeps, asks `backend` for an echo of the request, and adds 1 to that.
// NOLINTNEXTLINE(performance-unnecessary-value-param): a coroutine must own its arguments
Future<rpc::Reply> forward_and_add(rpc::Request request, Timer timer, rpc::Channel backend) {
  co_await timer.sleep_for(1ms);
  const CallOptions inherited{.deadline = request.deadline(), .stop_token = request.stop_token()};
  Future<Message> forwarded = backend.call(echo, parts(request.part<int>()), inherited);
  const Message reply = co_await forwarded;
  co_return rpc::Reply(reply.value<int>() + 1);
}

BOOST_AUTO_TEST_SUITE(rpc_calls)

ON_LISTENER_AND_GROUP(parts_keep_their_types_and_counts) {
  struct Header {
    int table;
    float rate;
  };
  rpc::Server server = service.serve();
  server.on(custom, [](const rpc::Request& request) {
    CHECK(request.method() == custom && request.message().parts().size() == 3);
    CHECK(request.part<char>(2).empty());
    const auto keys = request.part<std::int64_t>(1);
    return rpc::Reply(request.value<Header>().rate, std::vector<double>(),
                      std::vector(keys.rbegin(), keys.rend()));
  });
  const std::vector<std::int64_t> keys{1, 2, 3};
  const Message reply =
      service.connect().call(custom, parts(Header{7, 0.5F}, keys, std::vector<char>())).get();
  CHECK_EQ(reply.parts().size(), 3U);
  CHECK_EQ(reply.value<float>(), 0.5F);
  CHECK(reply.part<double>(1).empty());
  CHECK(std::ranges::equal(reply.part<std::int64_t>(2), std::array{3, 2, 1}));
}

ON_LISTENER_AND_GROUP(requests_and_replies_may_have_no_part) {
  rpc::Server server = service.serve();
  std::atomic<std::size_t> part_count = 99;
  server.on(custom,
            [&](const rpc::Request& request) { part_count = request.message().parts().size(); });
  const rpc::Channel channel = service.connect();
  for (const rpc::Method method : {echo, custom}) {
    const Message reply = channel.call(method).get();
    CHECK(reply.parts().empty());
  }
  CHECK_EQ(part_count.load(), 0U);
}

ON_LISTENER_AND_GROUP(every_size_arrives_intact) {
  const rpc::Server server = service.serve();
  const rpc::Channel channel = service.connect();
  // Around the size at which a request, and then its reply, is no longer eager.
  for (std::size_t count = 990; count < 1030; ++count) {
    CHECK(echoes(channel, count));
  }
  for (const std::size_t count : {std::size_t{0}, std::size_t{1}, many / 20, many, 4 * many}) {
    CHECK(echoes(channel, count));
  }
}

ON_LISTENER_AND_GROUP(the_most_parts_arrive_intact) {
  rpc::Server server = service.serve();
  server.on(custom, [](rpc::Request request) {
    rpc::Reply reply(std::move(request.message()));
    reply.add(255);
    return reply;
  });
  const rpc::Channel channel = service.connect();
  for (const std::size_t count : {std::size_t{1}, std::size_t{3000}}) {
    Parts request;
    for (int index = 0; index < 255; ++index) {
      request.add(numbers(count, index));
    }
    const Message reply = channel.call(custom, request).get();
    BOOST_REQUIRE(reply.parts().size() == 256);
    for (std::size_t index = 0; index < 255; ++index) {
      CHECK(std::ranges::equal(reply.part<int>(index), numbers(count, static_cast<int>(index))));
    }
    CHECK_EQ(reply.value<int>(255), 255);
  }
}

ON_LISTENER_AND_GROUP(every_method_number_is_usable) {
  rpc::Server server = service.serve();
  const rpc::Channel channel = service.connect();
  for (const std::uint32_t number : {0U, 0x7FFF'FFFFU, 0x8000'0000U, 0xFFFF'FFFFU}) {
    server.on(rpc::Method{number},
              [](const rpc::Request& request) { return rpc::Reply(request.method().value); });
    CHECK_EQ(channel.call(rpc::Method{number}).get().value<std::uint32_t>(), number);
  }
}

ON_LISTENER_AND_GROUP(call_into_fills_the_start_of_the_buffer) {
  const rpc::Server server = service.serve();
  const rpc::Channel channel = service.connect();
  for (const std::size_t count : {std::size_t{0}, few, many}) {
    std::vector<int> expected = numbers(count, 2);
    std::vector reply(count + 2, -1);
    CHECK_EQ(channel.call_into(reply, echo, parts(expected)).get().count, count);
    expected.resize(count + 2, -1);
    CHECK(reply == expected);
  }
  std::vector untouched(few, -1);
  CHECK_EQ(channel.call_into(untouched, echo).get().count, 0U);
  CHECK_EQ(untouched, std::vector(few, -1));
}

ON_LISTENER_AND_GROUP(strided_and_shared_buffers_work) {
  const rpc::Server server = service.serve();
  const rpc::Channel channel = service.connect();
  for (const std::size_t rows : {few, many / 10}) {
    auto grid = service.client_runtime().allocate<int>(2 * rows);
    std::iota(grid.begin(), grid.end(), 0);
    channel.call_into(strided(grid.data() + 1, rows, 2), echo, parts(strided(grid.data(), rows, 2)))
        .get();
    CHECK(grid.data()[1] == 0 && grid.data()[(2 * rows) - 1] == static_cast<int>(2 * rows) - 2);
    const Message reply = channel.call(echo, parts(grid)).get();
    CHECK(std::ranges::equal(reply.part<int>(), grid));
  }
}

ON_LISTENER_AND_GROUP(a_reply_releases_its_owner_once_it_is_sent) {
  auto rows = std::make_shared<const std::vector<int>>(numbers(many, 3));
  rpc::Server server = service.serve();
  server.on(custom, [&](const rpc::Request&) {
    rpc::Reply reply;
    reply.add(*rows, rows);
    return reply;
  });
  std::vector<int> reply(many);
  const rpc::Channel channel = service.connect();
  channel.call_into(reply, custom).get();
  CHECK(reply == *rows);
  AWAIT(rows.use_count() == 1);
}

BOOST_AUTO_TEST_CASE(a_reply_copies_what_it_does_not_own) {
  std::vector<int> borrowed{1, 2, 3, 4};
  rpc::Reply reply(borrowed);
  reply.add(ConstBuffer(strided(borrowed.data(), 2, 2)));
  borrowed.assign(4, 0);
  const auto ints = [&](std::size_t index) {
    const ConstBuffer& part = reply.parts()[index];
    return std::span(static_cast<const int*>(part.data()), part.count());
  };
  CHECK(std::ranges::equal(ints(0), std::array{1, 2, 3, 4}));
  CHECK(std::ranges::equal(ints(1), std::array{1, 3}));
}

ON_LISTENER_AND_GROUP(handlers_see_the_calls_of_a_channel_in_order) {
  SharedList<int> seen;
  rpc::Server server = service.serve();
  server.on(custom, [&](const rpc::Request& request) {
    seen.add(request.value<int>());
    return rpc::Reply(request.value<int>());
  });
  const rpc::Channel channel = service.connect();
  const std::vector<int> order = numbers(300, 0);
  const std::vector<int> padding(many / 4);
  std::vector<Future<Message>> calls;
  calls.reserve(order.size());
  for (const int& index : order) {
    // A small request must not overtake a large one.
    calls.push_back(channel.call(custom, index % 7 == 0 ? parts(index, padding) : parts(index)));
  }
  for (int index = 0; Future<Message> & call : calls) {
    CHECK_EQ(call.get().value<int>(), index++);
  }
  CHECK_EQ(seen.get(), order);
}

ON_LISTENER_AND_GROUP(replies_in_any_order_reach_their_own_calls) {
  HeldCalls held;
  rpc::Server server = service.serve();
  held.attach(server);
  // Two channels of one runtime, and one of another.
  const std::array channels{service.connect(0), service.connect(0), service.connect(1)};
  std::vector<Future<Message>> calls;
  std::vector<HeldCall> taken;
  for (std::size_t index = 0; index < 6; ++index) {
    calls.push_back(channels.at(index % 3).call(hold, parts(std::size_t{index})));
    taken.push_back(held.take());
  }
  for (; !taken.empty(); taken.pop_back()) {
    taken.back().reply.set_value(std::move(taken.back().request.message()));
    CHECK_EQ(calls[taken.size() - 1].get().value<std::size_t>(), taken.size() - 1);
  }
}

ON_LISTENER_AND_GROUP(threads_may_share_a_channel) {
  const rpc::Server server = service.serve();
  const rpc::Channel channel = service.connect();
  std::array<std::jthread, 4> threads;
  for (int first = 0; std::jthread & thread : threads) {
    thread = std::jthread([&channel, first] {
      for (int value = first; value < first + 200; ++value) {
        CHECK_EQ(channel.call(echo, parts(value)).get().value<int>(), value);
      }
    });
    first += 1000;
  }
}

ON_LISTENER_AND_GROUP(a_call_outlives_its_channel) {
  HeldCalls held;
  rpc::Server server = service.serve();
  held.attach(server);
  Future<Message> call = service.connect().call(hold);
  held.take().reply.set_value(4);
  CHECK_EQ(call.get().value<int>(), 4);
}

ON_LISTENER_AND_GROUP(a_handler_knows_its_caller) {
  HeldCalls held;
  rpc::Server server = service.serve();
  held.attach(server);
  const std::array channels{service.connect(0), service.connect(1)};
  std::vector<rpc::Peer> peers;
  for (const std::size_t client : {0U, 1U, 0U}) {
    Future<Message> call = channels.at(client).call(hold);
    HeldCall taken = held.take();
    peers.push_back(taken.request.peer());
    taken.reply.set_value();
    call.get();
  }
  CHECK(peers[0].id != peers[1].id && peers[0].id == peers[2].id);
  CHECK_EQ(peers[1].name, service.is_on_group() ? "rank 2" : "client 1");
  CHECK_EQ(peers[1].rank, service.is_on_group() ? std::optional(2) : std::nullopt);
}

ON_LISTENER_AND_GROUP(handlers_run_one_at_a_time_by_default) {
  std::atomic<int> running = 0;
  rpc::Server server = service.serve();
  server.on(custom, [&](const rpc::Request&) {
    CHECK_EQ(++running, 1);
    std::this_thread::sleep_for(100us);
    --running;
  });
  const std::array channels{service.connect(0), service.connect(1)};
  std::vector<Future<Message>> calls(100);
  for (std::size_t index = 0; index < calls.size(); ++index) {
    calls[index] = channels.at(index % 2).call(custom);
  }
  when_all(std::move(calls)).get();
}

ON_LISTENER_AND_GROUP(calls_are_served_while_a_thread_waits_for_the_end) {
  rpc::Server server = service.serve();
  const rpc::Channel channel = service.connect();
  const std::jthread waiter([&] { CHECK(server.ended().result().ok()); });
  for (int round = 0; round < 200; ++round) {
    CHECK(echoes(channel));
    if (round % 50 == 0) {
      std::this_thread::sleep_for(5ms);  // The waiter stops polling, and sleeps.
    }
  }
  server.drain().get();
}

ON_LISTENER_AND_GROUP(handlers_on_a_thread_pool_run_at_the_same_time) {
  ThreadPool pool(3);
  std::latch all_running(3);
  rpc::Server server = service.serve({.executor = Executor(pool)});
  server.on(custom, [&](const rpc::Request&) {
    CHECK(pool.is_current());
    all_running.arrive_and_wait();
  });
  const rpc::Channel channel = service.connect();
  when_all(channel.call(custom), channel.call(custom), channel.call(custom)).get();
}

ON_LISTENER_AND_GROUP(a_coroutine_handler_can_call_its_own_server) {
  rpc::Server server = service.serve();
  server.on(custom, [timer = service.server_runtime().timer(),
                     backend = service.connect(1)](rpc::Request request) {
    return forward_and_add(std::move(request), timer, backend);
  });
  const rpc::Channel channel = service.connect();
  std::vector<Future<Message>> calls(20);
  for (int value = 0; Future<Message> & call : calls) {
    call = channel.call(custom, parts(value++));
  }
  for (int value = 1; Future<Message> & call : calls) {
    CHECK_EQ(call.get().value<int>(), value++);
  }
}

BOOST_AUTO_TEST_CASE(a_runtime_can_call_itself) {
  for (const Where where : {Where::listener, Where::group}) {
    Service service(where);
    const Runtime& runtime = service.server_runtime();
    const rpc::Server server = service.serve();
    const rpc::Channel channel = service.is_on_group()
                                     ? runtime.world().channel(0)
                                     : connect_to(runtime, service.listener().address());
    CHECK(echoes(channel, few) && echoes(channel, many));
  }
}

BOOST_AUTO_TEST_CASE(groups_keys_and_listeners_each_have_a_server_of_their_own) {
  std::vector<Runtime> ranks = launch_ranks(2, service_runtime_options());
  const Group first = ranks[0].world();
  const Group second = ranks[1].world();
  const auto [first_split, second_split] = when_all(first.split(0, 1), second.split(0, 0)).get();
  const std::array listeners{ranks[0].listen("127.0.0.1:0"), ranks[0].listen("127.0.0.1:0")};
  std::array servers{first.serve(),
                     first.keyed(1).serve(),
                     first_split.serve(),
                     serve_echo(listeners[0]),
                     serve_echo(listeners[1]),
                     second.serve()};
  const std::array channels{second.channel(0),
                            second.keyed(1).channel(0),
                            second_split.channel(1),
                            connect_to(ranks[1], listeners[0].address()),
                            connect_to(ranks[1], listeners[1].address()),
                            first.channel(1)};
  for (std::size_t index = 0; index < servers.size(); ++index) {
    servers.at(index).on(custom, [index](const rpc::Request&) { return rpc::Reply(index); });
  }
  // Requests and replies match no receive of the program.
  std::array receives{first.recv_message(any_source, any_tag),
                      second.recv_message(any_source, any_tag)};
  for (std::size_t index = 0; index < channels.size(); ++index) {
    CHECK_EQ(channels.at(index).call(custom).get().value<std::size_t>(), index);
  }
  for (Future<Message>& receive : receives) {
    receive.cancel();
    CHECK_FAILS(receive, cancelled);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
