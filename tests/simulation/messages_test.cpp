#include "tests/simulation/property.hpp"

#include <array>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

/// A message whose every element is the message's index in `Traffic::sent`.
struct Sent {
  int source;
  Tag tag;
  std::span<int> data;
  Future<void> future;
  bool received = false;
};

struct Posted {
  SourceFilter from;
  TagFilter tag;
  Future<Message> future;

  [[nodiscard]] bool accepts(const Sent& message) const {
    return (from.any() || std::ranges::count(from.ranks(), message.source) > 0) &&
           tag.tag().value_or(message.tag) == message.tag;
  }
};

/// Random sends from all ranks to rank 0, and random receives there.
class Traffic {
 public:
  explicit Traffic(Simulation& simulation) : simulation_(simulation) {}

  void send() {
    const int source = simulation_.below(simulation_.size());
    const std::size_t count =
        1 + simulation_.below<std::size_t>(simulation_.below(3) == 0 ? 100 : 8);
    const auto memory = simulation_.memory(source, count * sizeof(int), simulation_.below(4) == 0);
    const std::span data(reinterpret_cast<int*>(memory.data()), count);
    std::ranges::fill(data, static_cast<int>(sent.size()));
    const Tag tag{simulation_.below(4)};
    sent.push_back({source, tag, data, simulation_.world(source).send(data, 0, tag)});
  }

  void receive(const SourceFilter& from, TagFilter tag) {
    posted.push_back({from, tag, simulation_.world(0).recv_message(from, tag)});
  }

  void receive() {
    const int rank = simulation_.below(simulation_.size());
    const std::array<SourceFilter, 3> sources{rank, any_source, SourceFilter{0, rank}};
    receive(sources.at(simulation_.below(3U)),
            simulation_.below(4) == 0 ? TagFilter(any_tag) : Tag{simulation_.below(4)});
  }

  /// Checks what `receive` got, and returns its number.
  std::size_t check_received(Posted& receive) {
    const Message message = receive.future.get();
    const auto number = static_cast<std::size_t>(message.part<int>().front());
    Sent& original = sent.at(number);
    CHECK(receive.accepts(original) && !std::exchange(original.received, true));
    CHECK(message.source() == original.source && message.tag() == original.tag);
    CHECK(std::ranges::count(message.part<int>(), number) == std::ssize(original.data));
    return number;
  }

  std::vector<Sent> sent;
  std::vector<Posted> posted;

 private:
  Simulation& simulation_;
};

Cluster cluster_for(std::uint64_t seed) {
  Cluster cluster;
  cluster.settings.backlog_bytes = std::array<std::size_t, 4>{0, 300, 1000, 100'000}[seed % 4];
  cluster.settings.speculation_threshold = seed % 7 % 3;
  cluster.hosts.resize(seed % 5 == 4 ? 1 : 0);
  return cluster;
}

BOOST_AUTO_TEST_SUITE(simulated_messages)

BOOST_AUTO_TEST_CASE(matching_keeps_its_order_and_never_stalls_whatever_the_credit) {
  for_each_seed(300, [](std::uint64_t seed) {
    Simulation simulation(seed, 1 + static_cast<int>(seed % 3), cluster_for(seed));
    Traffic traffic(simulation);
    for (int call = 0; call < 80; ++call) {
      simulation.below(5) < 3 ? traffic.send() : traffic.receive();
      simulation.run_steps(simulation.below(simulation.below(4) == 0 ? 100 : 3));
    }
    simulation.run_until_quiet();

    // Each receive, in the order posted, must have got its sender's first matching message that no
    // earlier receive got. A receive that is still pending must match no remaining message.
    for (Posted& receive : traffic.posted) {
      const bool got_one = completed(receive.future);
      const std::size_t number = got_one ? traffic.check_received(receive) : traffic.sent.size();
      for (const Sent& earlier : std::span(traffic.sent).first(number)) {
        const bool other_sender = got_one && earlier.source != traffic.sent[number].source;
        CHECK(other_sender || earlier.received || !receive.accepts(earlier));
      }
    }
    for (Sent& message : traffic.sent) {
      CHECK(!message.received || require_completed(message.future).result().ok());
    }
  });
}

BOOST_AUTO_TEST_CASE(cancelling_at_any_point_loses_or_corrupts_no_message) {
  for_each_seed(300, [](std::uint64_t seed) {
    Simulation simulation(seed, 1 + static_cast<int>(seed % 3), cluster_for(seed));
    Traffic traffic(simulation);
    std::vector<std::size_t> withdrawn;
    for (int call = 0; call < 30; ++call) {
      traffic.send();
      traffic.receive();
      simulation.run_steps(simulation.below(20));
      traffic
          .posted[traffic.posted.size() - 1 -
                  simulation.below(std::min<std::size_t>(3, traffic.posted.size()))]
          .future.cancel();
      if (simulation.below(4) == 0) {
        Sent& message = traffic.sent[withdrawn.emplace_back(simulation.below(traffic.sent.size()))];
        message.future.cancel();
        while (!completed(message.future)) {
          simulation.run_steps(1);
        }
        std::ranges::fill(message.data, -1);  // The buffer is the sender's again.
      }
    }
    simulation.run_until_quiet();
    for (std::size_t index = 0; index < traffic.sent.size(); ++index) {
      traffic.receive(any_source, any_tag);
    }
    simulation.run_until_quiet();

    for (Posted& receive : traffic.posted) {
      if (completed(receive.future) && detail::Access::state(receive.future)->exception()) {
        CHECK_FAILS(receive.future, cancelled);
      } else if (completed(receive.future)) {
        traffic.check_received(receive);
      }
    }
    for (std::size_t number = 0; Sent & message : traffic.sent) {
      CHECK(require_completed(message.future).result().ok()
                ? message.received
                : std::ranges::count(withdrawn, number) > 0);
      ++number;
    }
  });
}

BOOST_AUTO_TEST_CASE(a_probe_finds_what_a_receive_then_gets_whatever_the_credit) {
  for_each_seed(100, [](std::uint64_t seed) {
    Simulation simulation(seed, 3, cluster_for(seed));
    const Group world = simulation.world(0);
    Traffic traffic(simulation);
    for (int round = 0; round < 10; ++round) {
      traffic.send();
      simulation.run_steps(simulation.below(30));
      const TagFilter tag = simulation.below(3) == 0 ? TagFilter(any_tag) : Tag{round % 4};
      auto probe = world.probe(any_source, tag);
      for (; !completed(probe); simulation.run_until_quiet()) {
        BOOST_REQUIRE(traffic.sent.size() < 1000);
        traffic.send();
      }
      const Envelope found = probe.get();
      traffic.receive(found.source, found.tag);
      simulation.run_until_quiet();
      require_completed(traffic.posted.back().future).wait();
      CHECK_EQ(traffic.sent[traffic.check_received(traffic.posted.back())].data.size(),
               found.count);
    }
  });
}

BOOST_AUTO_TEST_CASE(a_message_whose_receive_was_cancelled_overtakes_no_earlier_message) {
  for_each_seed(100, [](std::uint64_t seed) {
    Simulation simulation(seed, 2, cluster_for(0));
    const std::vector<int> data = numbers(500, 0);
    auto first = simulation.world(1).send(data, 0, Tag{1});
    auto second = simulation.world(1).send(data, 0, Tag{2});
    auto abandoned = simulation.world(0).recv_message(1, Tag{2});
    simulation.run_steps(simulation.below(100));
    abandoned.cancel();
    auto oldest = simulation.world(0).recv_message(1, any_tag);
    simulation.run_until_quiet();
    CHECK_EQ(require_completed(oldest).get().tag(), Tag{1});
  });
}

BOOST_AUTO_TEST_CASE(a_stalled_sender_goes_on_as_soon_as_there_is_room) {
  Simulation simulation(0, 2, cluster_for(3));
  const int value = 7;
  auto last = simulation.world(1).send(value, 0);
  for (simulation.run_until_quiet(); completed(last); simulation.run_until_quiet()) {
    last = simulation.world(1).send(value, 0);
  }
  auto received = simulation.world(0).recv_message(1);
  simulation.run_until_quiet();
  CHECK(completed(last) && completed(received));
}

BOOST_AUTO_TEST_CASE(a_stalled_sender_is_served_however_many_receives_have_come_and_gone) {
  Simulation simulation(0, 2, cluster_for(0));
  const int value = 7;
  auto unwanted = simulation.world(1).send(value, 0, Tag{0});
  simulation.run_until_quiet();
  auto without_timeout = simulation.world(0).recv_message(any_source, Tag{1});
  for (int tag = 2; tag < 3000; ++tag) {
    simulation.world(0).recv_message(1, Tag{tag}).cancel();
    simulation.run_steps(4);
  }
  auto wanted = simulation.world(1).send(value, 0, Tag{1});
  simulation.run_until_quiet();
  CHECK_EQ(require_completed(without_timeout).get().value<int>(), 7);
  CHECK(completed(wanted) && !completed(unwanted));
}

BOOST_AUTO_TEST_CASE(shutdown_delivers_to_a_late_receiver) {
  for_each_seed(40, [](std::uint64_t seed) {
    Simulation simulation(seed, 3, cluster_for(seed));
    Traffic traffic(simulation);
    for (int call = 0; call < 20; ++call) {
      traffic.send();
    }
    const std::array closed{simulation.begin_shutdown(1), simulation.begin_shutdown(2)};
    simulation.run_steps(simulation.below(200));
    for (int call = 0; call < 20; ++call) {
      traffic.receive(any_source, any_tag);
    }
    simulation.run_until_quiet();
    CHECK(closed[0]() && closed[1]());
    for (Posted& receive : traffic.posted) {
      require_completed(receive.future).wait();
      traffic.check_received(receive);
    }
  });
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
