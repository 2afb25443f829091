#include "tests/conformance/conformance.hpp"
#include "tests/support/queue.hpp"

#include <deque>
#include <stdexcept>
#include <thread>

namespace test {
namespace {

/// Sends the numbers 0 to `count` - 1 to this rank, and returns once all have arrived.
void send_to_self(const Group& world, int count) {
  for (int number = 0; number < count; ++number) {
    static_cast<void>(world.send(int{number}, world.rank()));
  }
  auto last = world.send(0, world.rank(), Tag{99});
  world.recv(0, world.rank(), Tag{99}).get();
}

/// Checks that the unreceived messages are the numbers `first` to `count` - 1, in order.
void check_remaining(const Group& world, int first, int count) {
  for (int number = first; number < count; ++number) {
    CHECK_EQ(world.recv(-1, world.rank()).get().data, number);
  }
}

BOOST_AUTO_TEST_SUITE(streams)

ON_EVERY_RANK(give_each_senders_messages_in_order_and_end_when_all_have_left, .ranks = 2,
              .backlog_bytes = 20'000) {
  constexpr int count = 600;
  const auto length = [](int number) { return number % 200 == 7 ? large : small; };
  if (rank != 0) {
    for (int number = 0; number < count; ++number) {
      world.send(numbers(length(number), number), 0, Tag{number}).get();
    }
    return;
  }
  std::vector<int> seen(static_cast<std::size_t>(size));
  const MessageStream stream = world.recv_stream(any_source, any_tag);
  const auto check = [&](const Message& message) {
    const int number = seen.at(static_cast<std::size_t>(message.source()))++;
    CHECK(message.tag() == Tag{number} &&
          std::ranges::equal(message.part<int>(), numbers(length(number), number)));
  };
  check(stream.next().get().value());
  stream.for_each(check).get();
  CHECK_EQ(std::ranges::count(seen, count), size - 1);
  CHECK(!stream.next().get());
}

// So many eager messages fill the links, so they are sent, queued and received in batches.
ON_EVERY_RANK(take_floods_whole_and_in_order_beside_plain_receives, .ranks = 2) {
  constexpr int count = 6000;
  const auto data_of = [](int number) { return numbers(number / 1500 % 2 == 0 ? 1 : 2, number); };
  const auto tag_of = [](int number) { return Tag{number / 700}; };
  if (rank != 0) {
    for (int number = 0; number < count; ++number) {
      world.send(data_of(number), 0, tag_of(number)).get();
    }
    synchronize();
    return;
  }
  std::vector<int> seen(static_cast<std::size_t>(size));
  int left = count * (size - 1);
  int wrong = 0;
  const auto check = [&](const Message& message) {
    const int number = seen.at(static_cast<std::size_t>(message.source()))++;
    wrong +=
        message.tag() != tag_of(number) || !std::ranges::equal(message.part<int>(), data_of(number))
            ? 1
            : 0;
    --left;
  };
  Message kept;
  while (left > 0) {
    const MessageStream stream = world.recv_stream(any_source, any_tag);
    stream
        .for_each([&](Message& message) {
          check(message);
          if (left % 100 == 1) {
            kept = std::move(message);
          } else if (left % 2500 == 0) {
            stream.stop();  // Most likely in the middle of a frame.
          }
        })
        .get();
    if (left > 0) {
      check(world.recv_message(any_source, any_tag).get());
    }
  }
  CHECK_EQ(wrong, 0);
  CHECK(runtime.counters().unmatched_messages == 0 && runtime.counters().unmatched_bytes == 0);
  synchronize();
}

ON_EVERY_RANK(serve_each_sender_while_another_floods, .ranks = 3) {
  if (rank == 0) {
    const MessageStream stream = world.recv_stream(any_source);
    int from_others = size - 2;
    stream
        .for_each([&](const Message& message) {
          if (message.source() != 1 && --from_others == 0) {
            stream.stop();
          }
          return make_ready_future();
        })
        .get();
    CHECK_EQ(from_others, 0);
    world.abort("enough");
  } else if (rank == 1) {
    const auto flood = [&] {
      for (int sent = 0;; ++sent) {
        world.send(0, 0).get();
        for (int other = 2; sent == 1000 && other < size; ++other) {
          world.send(0, other).get();
        }
      }
    };
    CHECK_FAILS(flood, aborted, "enough");
  } else {
    world.recv(0, 1).get();
    world.send(0, 0).wait();
  }
}

ON_EVERY_RANK(stop_cleanly_and_leave_what_was_not_handed_out) {
  send_to_self(world, 20);
  const MessageStream stream = world.recv_stream(rank);
  int handled = 0;
  stream
      .for_each([&](const Message&) {
        if (++handled == 5) {
          stream.stop();
        }
      })
      .get();
  CHECK_EQ(handled, 5);
  CHECK(!stream.next().get());
  check_remaining(world, 5, 20);

  std::stop_source source;
  const MessageStream idle = world.recv_stream(rank, any_tag, {.stop_token = source.get_token()});
  auto message = world.recv_stream(rank, any_tag, {.stop_token = source.get_token()}).next();
  auto served = idle.for_each([](const Message&) { CHECK(false); });
  source.request_stop();
  CHECK(!message.get() && served.result().ok());
}

ON_EVERY_RANK(take_no_message_at_max_in_flight) {
  send_to_self(world, 10);
  Queue queue;
  std::deque<Promise<int>> answers;
  const MessageStream stream = world.recv_stream(rank);
  auto served = stream.for_each([&](const Message&) { return answers.emplace_back().get_future(); },
                                {.max_in_flight = 3, .executor = queue});
  const auto run_until = [&](auto condition) {
    while (!condition()) {
      queue.take()();
    }
  };
  run_until([&] { return answers.size() >= 3; });
  CHECK(answers.size() == 3 && runtime.counters().unmatched_messages == 7);
  answers[1].set_value(0);
  run_until([&] { return answers.size() >= 4; });
  CHECK(answers.size() == 4 && runtime.counters().unmatched_messages == 6);

  stream.stop();
  answers[0].set_value(0);
  answers[2].set_value(0);
  CHECK(!served.ready());
  answers[3].set_value(0);
  run_until([&] { return served.ready(); });
  served.get();
  check_remaining(world, 4, 10);
}

ON_EVERY_RANK(at_max_in_flight_can_be_waited_for_on_an_executor_and_cancelled) {
  send_to_self(world, 2);
  Promise<void> saturated;
  int handled = 0;
  auto served = world.recv_stream(rank).for_each(
      [&](const Message&) {
        auto answer =
            world.recv(0, rank, Tag{1}).recover([](const Error&) { return Received<int>(); });
        if (++handled == 2) {
          saturated.set_value();
        }
        return answer;
      },
      {.max_in_flight = 2});
  saturated.get_future().get();
  served.cancel();
  CHECK_FAILS(served, cancelled, "for_each");

  send_to_self(world, 4);
  const MessageStream stream = world.recv_stream(rank);
  const auto handle = [&](const Message& message) {
    if (message.value<int>() == 3) {
      stream.stop();
    }
    return world.recv(0, rank, Tag{1});
  };
  Queue queue;
  auto waited = make_ready_future().via(queue).then(
      [&] { stream.for_each(handle, {.max_in_flight = 2}).get(); });
  const std::jthread executor(queue.take());
  for (int answer = 0; answer < 4; ++answer) {
    world.send(0, rank, Tag{1}).get();
  }
  CHECK(waited.result().ok());
}

ON_EVERY_RANK(end_at_a_handlers_failure_and_can_be_used_again) {
  send_to_self(world, 10);
  const MessageStream stream = world.recv_stream(rank);
  auto thrown = stream.for_each([](const Message& message) {
    if (message.value<int>() == 2) {
      throw std::domain_error("two");
    }
  });
  CHECK_EQ(thrown.result().error().reason(), "two");

  Promise<void> never;
  auto failed = stream.for_each(
      [&](const Message& message) {
        return message.value<int>() == 3 ? never.get_future()
                                         : world.send(message.parts().front(), size);
      },
      {.max_in_flight = 2});
  CHECK_FAILS(failed, invalid_argument, "`to`");
  CHECK(!never.set_value());
  check_remaining(world, 5, 10);
}

ON_EVERY_RANK(keep_each_message_until_its_handlers_future_has_completed) {
  const MessageStream stream = world.recv_stream(any_source, Tag{1});
  auto served = stream.for_each(
      [&](const Message& request) {
        return world.send(request.part<int>(), request.source(), Tag{2});
      },
      {.max_in_flight = 4});
  for (int number = 0; number < 4; ++number) {
    world.send(numbers(large, number), next, Tag{1}).get();
  }
  for (int number = 0; number < 4; ++number) {
    CHECK(world.recv(std::vector<int>(large), next, Tag{2}).get().data == numbers(large, number));
  }
  synchronize();
  stream.stop();
  served.get();
}

ON_EVERY_RANK(can_be_cancelled_however_busy_they_are) {
  send_to_self(world, 1);
  auto served =
      world.recv_stream(rank).for_each([&](const Message&) { return world.send(0, rank); });
  served.cancel();
  CHECK_FAILS(served, cancelled);
}

ON_EVERY_RANK(report_timeouts_and_bad_arguments) {
  const auto ignore = [](const Message&) {};
  const MessageStream stream = world.recv_stream(rank, Tag{4}, {.timeout = 1ms});
  CHECK_FAILS(stream.next(), timeout, "tag 4");
  CHECK_FAILS(stream.for_each(ignore), timeout, "tag 4");
  CHECK_FAILS(stream.for_each(ignore, {.max_in_flight = 0}), invalid_argument, "max_in_flight");
  CHECK_FAILS(world.recv_stream(size).for_each(ignore), invalid_argument, "`from`");
  CHECK(!world.recv_stream(no_rank).next().get());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
