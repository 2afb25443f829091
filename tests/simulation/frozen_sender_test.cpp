// A client that freezes during a large send must not hold up a server's other clients.

#include "tests/simulation/property.hpp"

#include <deque>
#include <map>
#include <optional>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

enum class ServerLoop : std::uint8_t {
  for_each,
  for_each_one_in_flight,
  for_each_many_in_flight,
  next,
  recv_message,
  recv_into_buffer,
  recv_from_set,
};

constexpr std::size_t large_count = 1000;
using MessageList = std::vector<std::vector<int>>;

/// Rank 0, which receives from all clients in one way and records what it has received.
class RecordingServer {
 public:
  RecordingServer(Simulation& simulation, ServerLoop loop) : simulation_(simulation), loop_(loop) {
    const Executor executor([this](Executor::Task task) { tasks_.push_back(std::move(task)); });
    if (loop == ServerLoop::for_each) {
      for_each_ = stream_.for_each([this](const Message& message) { record(message); },
                                   {.executor = executor});
    } else if (loop <= ServerLoop::for_each_many_in_flight) {
      for_each_ = stream_.for_each(
          [this](const Message& message) {
            record(message);
            return make_ready_future();
          },
          {.max_in_flight = loop == ServerLoop::for_each_one_in_flight ? 1U : 4U,
           .executor = executor});
    }
  }

  /// Runs the server's own code until it has to wait.
  void poll() {
    switch (loop_) {
      case ServerLoop::next:
        repeat(
            next_, [&] { return stream_.next(); },
            [&](const std::optional<Message>& message) {
              record(message.value());
            });  // NOLINT(*-optional-access)
        break;
      case ServerLoop::recv_message:
        repeat(
            message_, [&] { return world_.recv_message(any_source); },
            [&](const Message& message) { record(message); });
        break;
      case ServerLoop::recv_into_buffer: receive_into_buffer(any_source); break;
      case ServerLoop::recv_from_set: receive_into_buffer({1, 2}); break;
      default: run_tasks();
    }
  }

  void run_for(Duration duration) {
    const Duration end = simulation_.elapsed() + duration;
    for (poll(); simulation_.elapsed() < end; poll()) {
      simulation_.run_for(1ms);
    }
  }

  /// Ends a `for_each` while its executor still exists.
  void stop() {
    stream_.stop();
    if (for_each_) {
      run_for(10ms);
      CHECK(require_completed(*for_each_).result().ok());
    }
  }

  std::map<int, MessageList> received;  ///< By source.

 private:
  void record(const Message& message) {
    const auto data = message.part<int>();
    received[message.source()].emplace_back(data.begin(), data.end());
  }

  void run_tasks() {
    for (; !tasks_.empty(); tasks_.pop_front()) {
      tasks_.front()();
    }
  }

  /// Keeps exactly one receive posted.
  template <class T>
  static void repeat(std::optional<Future<T>>& receive, const auto& post, const auto& handle) {
    while (!receive || completed(*receive)) {
      if (receive) {
        handle(receive->get());
      }
      receive = post();
    }
  }

  void receive_into_buffer(const SourceFilter& from) {
    repeat(
        status_, [&] { return world_.recv(buffer_, from); },
        [&](const Status& status) {
          const auto data = buffer_.first(status.count);
          received[status.source].emplace_back(data.begin(), data.end());
        });
  }

  Simulation& simulation_;
  ServerLoop loop_;
  Group world_ = simulation_.world(0);
  MessageStream stream_ = world_.recv_stream(any_source);
  std::span<int> buffer_{
      reinterpret_cast<int*>(simulation_.memory(0, large_count * sizeof(int), false).data()),
      large_count};
  std::deque<Executor::Task> tasks_;
  std::optional<Future<void>> for_each_;
  std::optional<Future<std::optional<Message>>> next_;
  std::optional<Future<Message>> message_;
  std::optional<Future<Status>> status_;
};

/// Rank 1 freezes at a random point of a large send, and then rank 2 sends.
void check_frozen_sender(ServerLoop loop) {
  for_each_seed(12, [&](std::uint64_t seed) {
    // The small message of rank 1 must not overtake its large one.
    const MessageList from_frozen{numbers(large_count, 1), numbers(2, 2)};
    const MessageList from_running{numbers(2, 3), numbers(large_count, 4), numbers(2, 5)};
    Cluster cluster;
    cluster.hosts = seed % 2 == 0 ? std::vector<int>() : std::vector{0, 1, 2};
    cluster.settings.heartbeat_timeout = 30s;
    Simulation simulation(seed, 3, cluster);
    std::vector<Future<void>> sends;
    const auto send_all = [&](int rank, const MessageList& messages) {
      std::ranges::transform(messages, std::back_inserter(sends), [&](const auto& message) {
        return simulation.world(rank).send(message, 0);
      });
    };

    send_all(1, from_frozen);
    simulation.run_until_quiet();
    RecordingServer server(simulation, loop);
    for (int steps = seed < 2 ? 0 : simulation.below(60); steps > 0; --steps) {
      server.poll();
      simulation.run_steps(1);
    }
    simulation.freeze(1);
    server.run_for(1ms);
    send_all(2, from_running);
    server.run_for(100ms);
    CHECK_EQ(server.received[2].size(), from_running.size());

    simulation.thaw(1);
    server.run_for(100ms);
    CHECK(server.received[1] == from_frozen);
    CHECK(server.received[2] == from_running);
    for (auto& send : sends) {
      CHECK(require_completed(send).result().ok());
    }
    server.stop();
  });
}

BOOST_AUTO_TEST_SUITE(simulated_frozen_sender)

BOOST_AUTO_TEST_CASE(does_not_hold_up_for_each) {
  check_frozen_sender(ServerLoop::for_each);
  check_frozen_sender(ServerLoop::for_each_many_in_flight);
}

BOOST_AUTO_TEST_CASE(does_not_hold_up_for_each_with_one_message_in_flight) {
  check_frozen_sender(ServerLoop::for_each_one_in_flight);
}

BOOST_AUTO_TEST_CASE(does_not_hold_up_next) { check_frozen_sender(ServerLoop::next); }

BOOST_AUTO_TEST_CASE(does_not_hold_up_recv_message_from_any_source) {
  check_frozen_sender(ServerLoop::recv_message);
}

BOOST_AUTO_TEST_CASE(does_not_hold_up_a_receive_into_a_buffer) {
  check_frozen_sender(ServerLoop::recv_into_buffer);
  check_frozen_sender(ServerLoop::recv_from_set);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
