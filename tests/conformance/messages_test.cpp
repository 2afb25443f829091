#include "tests/conformance/conformance.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <set>
#include <thread>

namespace test {
namespace {

struct Header {
  int step;
  float rate;
};

struct OtherHeader {
  int step;
  float rate;
};

BOOST_AUTO_TEST_SUITE(messages)

ON_EVERY_RANK(pass_round_a_ring_at_every_size) {
  for (const std::size_t count : {0U, 1U, 20U, 21U, 1024U, 1025U, 4096U, 70'001U, 1'000'003U}) {
    auto sent = world.send(numbers(count, rank), next, Tag{count});
    const auto received = world.recv(std::vector<int>(count), previous, Tag{count}).get();
    CHECK_EQ(received.data, numbers(count, previous));
    CHECK_EQ(Status(received), Status{previous, Tag{count}, count});
    CHECK_EQ(sent.get(), numbers(count, rank));
  }
}

ON_EVERY_RANK(go_from_allocated_buffers_and_to_oneself) {
  auto shared = runtime.allocate<int>(4 * large);
  std::ranges::copy(numbers(shared.size(), rank), shared.begin());
  for (const auto& [to, from] : {std::pair{next, previous}, std::pair{rank, rank}}) {
    auto sent = world.send(shared, to);
    CHECK_EQ(world.recv(std::vector<int>(shared.size()), from).get().data,
             numbers(shared.size(), from));
    sent.get();
  }
}

ON_EVERY_RANK(complete_when_their_futures_are_only_polled) {
  const auto own = static_cast<float>(rank);
  float theirs = -1;
  const auto sent = world.send(own, next);
  const auto received = world.recv(theirs, previous);
  while (!sent.ready() || !received.ready()) {
    std::this_thread::yield();
  }
  CHECK_EQ(theirs, static_cast<float>(previous));
}

ON_EVERY_RANK(match_by_tag_whichever_receive_is_posted_first) {
  for (const std::size_t count : {small, large}) {
    const Tag highest{std::numeric_limits<std::uint64_t>::max()};
    auto ones = world.send(std::vector(count, 1), next, Tag{1});
    auto sent = when_all(std::move(ones), world.send(std::vector(count, 0), next, highest));
    CHECK_EQ(world.recv(std::vector(count, 9), previous, highest).get().data,
             std::vector(count, 0));
    CHECK_EQ(world.recv(std::vector(count, 9), previous, Tag{1}).get().data, std::vector(count, 1));
    sent.get();
  }
}

ON_EVERY_RANK(of_one_sender_match_in_the_order_sent_small_and_large_alike) {
  const auto count_for = [](int index) { return index % 7 == 3 ? large : small; };
  Scope sends;
  for (int index = 0; index < 30; ++index) {
    sends.spawn(world.send(numbers(count_for(index), index), next, Tag{index % 3}));
  }
  std::vector<Future<Message>> receives(30);
  std::ranges::generate(receives, [this] { return world.recv_message(previous, any_tag); });
  for (int index = 0; Message & message : when_all(std::move(receives)).get()) {
    CHECK_EQ(message.tag(), Tag{index % 3});
    CHECK(std::ranges::equal(message.part<int>(), numbers(count_for(index), index)));
    ++index;
  }
  sends.join().get();
}

ON_EVERY_RANK(go_to_the_earliest_receive_that_matches) {
  std::array receives{world.recv(0, any_source, Tag{5}), world.recv(0, previous, any_tag),
                      world.recv(0, previous, Tag{5}), world.recv(0, any_source, any_tag)};
  synchronize();
  for (const int value : {1, 2, 3, 4}) {
    world.send(value, next, Tag{5}).get();
  }
  for (int expected = 1; auto& receive : receives) {
    CHECK_EQ(receive.get().data, expected++);
  }
}

ON_EVERY_RANK(may_be_shorter_than_the_buffer) {
  auto sent = world.send(std::array{1, 2}, next);
  std::vector<int> data(4, 9);
  CHECK_EQ(world.recv(data, previous).get().count, 2U);
  CHECK_EQ(data, std::vector{1, 2, 9, 9});
  sent.get();
}

ON_EVERY_RANK(from_any_source_tell_their_source_tag_and_count) {
  auto sent = world.send(numbers(static_cast<std::size_t>(rank), rank), 0, Tag{100 + rank});
  std::set<int> sources;
  for (int index = 0; rank == 0 && index < size; ++index) {
    std::vector<int> data(8);
    const Status status = world.recv_any_source(data, any_tag).get();
    CHECK_EQ(status.tag, Tag{100 + status.source});
    data.resize(status.count);
    CHECK_EQ(data, numbers(static_cast<std::size_t>(status.source), status.source));
    CHECK(sources.insert(status.source).second);
  }
  sent.get();
}

ON_EVERY_RANK(sized_by_their_senders_arrive_whole_from_any_source, .ranks = 2) {
  if (rank != 0) {
    world.send(std::array{1, 2, 3, 4, 5}, 0).get();
    return;
  }
  std::vector<Future<Message>> receives(static_cast<std::size_t>(last));
  std::ranges::generate(receives, [this] { return world.recv_message(any_source, any_tag); });
  std::set<int> sources;
  for (const Message& message : when_all(std::move(receives)).get()) {
    CHECK(std::ranges::equal(message.part<int>(), std::array{1, 2, 3, 4, 5}));
    sources.insert(message.source());
  }
  CHECK_EQ(std::ssize(sources), last);
  CHECK(!sources.contains(0));
}

ON_EVERY_RANK(senders_take_turns_at_an_any_source_receive) {
  Scope sends;
  for (int index = 0; index < 20; ++index) {
    sends.spawn(world.send(int{index}, 0, Tag{1}));
  }
  sends.spawn(world.send(0, 0, Tag{2}));
  for (int source = 0; rank == 0 && source < size; ++source) {
    world.recv(0, source, Tag{2}).get();  // The sender's earlier messages have then arrived too.
  }
  for (int turn = 0; rank == 0 && turn < 20 * size; ++turn) {
    CHECK_EQ(world.recv_any_source(-1, Tag{1}).get().data, turn / size);
  }
  sends.join().get();
}

ON_EVERY_RANK(from_a_set_of_ranks_leave_the_others_alone, .ranks = 3) {
  auto sent = world.send(int{rank}, 0);
  if (rank == 0) {
    auto first = world.recv(-1, {last, 1, last});
    auto second = world.recv(-1, std::vector{1, last});
    CHECK_EQ((std::set{first.get().data, second.get().data}), std::set{1, last});
    CHECK_FAILS(world.recv(-1, {1, last}, {}, {.timeout = 5ms}), timeout, "one of ranks 1, ");
    for (int source = 0; source < last; source += source == 0 ? 2 : 1) {
      CHECK_EQ(world.recv(-1, source).get().data, source);
    }
  }
  sent.get();
  synchronize();
}

ON_EVERY_RANK(of_several_parts_are_read_back_with_checked_types) {
  for (const std::size_t count : {small, large}) {
    const std::vector<std::uint64_t> keys{3, 1, 4};
    auto sent = world.send(parts(Header{rank, 0.5F}, std::string("abc"), keys,
                                 std::vector<double>(), numbers(count, rank)),
                           next);
    const Message message = world.recv_message(previous).get();
    CHECK_EQ(message.parts().size(), 5U);
    CHECK_EQ(message.value<Header>().step, previous);
    CHECK(std::ranges::equal(message.part<char>(1), std::string("abc")));
    CHECK(std::ranges::equal(message.part<std::uint64_t>(2), keys));
    CHECK(message.part<double>(3).empty());
    CHECK(std::ranges::equal(message.part<int>(4), numbers(count, previous)));
    CHECK_FAILS([&] { return message.value<OtherHeader>(); }, mismatch, "part 0");
    CHECK_FAILS([&] { return message.part<double>(2); }, mismatch, "u64[3]", "f64");
    CHECK_FAILS([&] { return message.value<std::uint64_t>(2); }, mismatch, "3 elements");
    CHECK_FAILS([&] { return message.part<int>(5); }, invalid_argument, "`index`");
    sent.get();
  }
}

ON_EVERY_RANK(match_only_within_their_key) {
  auto sent =
      when_all(world.keyed(1).send(1, next), world.send(0, next), world.keyed(2).send(2, next));
  CHECK_EQ(world.keyed(2).recv(-1, any_source, any_tag).get().data, 2);
  CHECK_EQ(world.recv(-1, any_source, any_tag).get().data, 0);
  CHECK_EQ(world.keyed(1).recv(-1, any_source, any_tag).get().data, 1);
  sent.get();
}

ON_EVERY_RANK(echo_fifty_at_a_time_with_continuations_that_read_their_own_futures) {
  for (int round = 0; round < 4; ++round) {
    std::array<int, 50> echoes{};
    std::array<Future<Status>, 50> replies;
    Scope scope;
    for (std::size_t index = 0; index < echoes.size(); ++index) {
      scope.spawn(world.recv(0, previous, Tag{index}).then([this, index](Received<int> request) {
        return world.send(int{request.data}, previous, Tag{100 + index});
      }));
      scope.spawn(world.send(static_cast<int>(index) + round, next, Tag{index}));
      replies[index] = world.recv(echoes[index], next, Tag{100 + index});
      scope.spawn(replies[index].then([&, index] {
        CHECK_EQ(replies[index].get().source, next);
        CHECK_EQ(echoes[index], static_cast<int>(index) + round);
      }));
    }
    scope.join().get();
  }
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(flow_control)

ON_EVERY_RANK(a_flood_slows_its_sender_and_keeps_its_order, .backlog_bytes = 16'384) {
  const std::vector<int> values = numbers(2000, 0);
  std::vector<Future<void>> sends;
  sends.reserve(values.size());
  for (const int& value : values) {
    sends.push_back(world.send(value, next));
  }
  synchronize();
  CHECK(std::ranges::count_if(sends, &Future<void>::ready) <= 16'384 / 256);
  synchronize();
  std::vector<int> received(values.size(), -1);
  std::vector<Future<Status>> receives;
  receives.reserve(values.size());
  for (int& value : received) {
    receives.push_back(world.recv(value, previous));
  }
  when_all(when_all(std::move(sends)), when_all(std::move(receives))).get();
  CHECK_EQ(received, values);
}

ON_EVERY_RANK(a_message_with_a_posted_receive_passes_a_full_unexpected_queue,
              .backlog_bytes = 4096) {
  Scope sends;
  for (int index = 0; index < 100; ++index) {
    sends.spawn(world.send(int{index}, next, Tag{1}));
  }
  sends.spawn(world.send(numbers(large, 2), next, Tag{2}));
  sends.spawn(world.keyed(3).send(std::vector<int>(), next, Tag{3}));
  CHECK_EQ(world.keyed(3).recv_message(any_source, any_tag).get().tag(), Tag{3});
  CHECK_EQ(world.recv(std::vector<int>(large), previous, Tag{2}).get().data, numbers(large, 2));
  for (int index = 0; index < 100; ++index) {
    CHECK_EQ(world.recv(-1, previous, any_tag).get().data, index);
  }
  sends.join().get();
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
