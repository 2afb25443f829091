#include "tests/support/check.hpp"
#include "transport/shm/channel.hpp"

#include <algorithm>
#include <random>
#include <thread>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

struct Pair {
  std::unique_ptr<std::array<Ring, 2>> rings = std::make_unique<std::array<Ring, 2>>();
  Channel left{(*rings)[0], (*rings)[1]};
  Channel right{(*rings)[1], (*rings)[0]};
};

/// A pseudo-random sequence of frames, which both ends can generate from the same seed.
class Frames {
 public:
  explicit Frames(unsigned seed) : random_(seed) {
    std::ranges::generate(bytes_, [this] { return static_cast<std::byte>(random_()); });
    advance();
  }

  [[nodiscard]] const Frame& current() const { return frame_; }

  void advance() {
    const std::size_t longest =
        std::array<std::size_t, 4>{0, 130, 9000, max_body_bytes}[random_() % 4];
    frame_ = {std::span(bytes_).subspan(random_() % 256, 1 + (random_() % max_header_bytes)),
              std::span(bytes_).subspan(random_() % 256, random_() % (longest + 1))};
  }

 private:
  std::mt19937 random_;
  std::vector<std::byte> bytes_ = std::vector<std::byte>(max_body_bytes + 256);
  Frame frame_;
};

/// Sends `body`, and returns the receiver's `reusable_body`.
MutableBytes pass(Channel& from, Channel& to, Bytes body) {
  CHECK(from.has_room(body.size()));
  from.write({object_bytes(body.size()), body});
  CHECK(std::ranges::equal(to.peek()->body, body));
  return to.reusable_body();
}

/// Writes `to_write` frames, and reads and checks `to_read` frames, interleaved.
void exchange_frames(Channel& channel, Frames outgoing, int to_write, Frames incoming,
                     int to_read) {
  int wrong = 0;
  while (to_write + to_read > 0) {
    for (; to_write > 0 && channel.has_room(outgoing.current().body.size()); --to_write) {
      channel.write(outgoing.current());
      outgoing.advance();
    }
    for (; const Frame* frame = channel.peek(); --to_read) {
      const bool right = std::ranges::equal(frame->header, incoming.current().header) &&
                         std::ranges::equal(frame->body, incoming.current().body);
      wrong += right ? 0 : 1;
      static_cast<void>(channel.pop());
      incoming.advance();
    }
    std::this_thread::yield();
  }
  CHECK_EQ(wrong, 0);
}

BOOST_AUTO_TEST_SUITE(channel)

BOOST_AUTO_TEST_CASE(a_large_body_goes_back_in_the_memory_that_it_came_in) {
  Pair pair;
  const std::vector<std::byte> data(max_body_bytes, std::byte{1});
  CHECK(pass(pair.left, pair.right, Bytes(data).first(1000)).empty());
  static_cast<void>(pair.right.pop());
  const MutableBytes body = pass(pair.left, pair.right, data);
  CHECK_EQ(body.size(), data.size());
  std::ranges::fill(body, std::byte{2});
  static_cast<void>(pair.right.pop());
  CHECK(pass(pair.right, pair.left, body).data() == body.data());
}

BOOST_FIXTURE_TEST_CASE(frames_of_every_size_cross_whole_and_in_order_both_ways, Pair) {
  const std::jthread other([&] { exchange_frames(right, Frames(2), 1000, Frames(1), 3000); });
  exchange_frames(left, Frames(1), 3000, Frames(2), 1000);
}

BOOST_FIXTURE_TEST_CASE(a_writer_without_room_is_told_when_there_is_some, Pair) {
  const std::vector<std::byte> bytes(max_body_bytes);
  for (const std::size_t size : {std::size_t{0}, std::size_t{5000}, max_body_bytes}) {
    while (left.has_room(size)) {
      left.write({std::span(bytes).first(8), std::span(bytes).first(size)});
    }
    int told = 0;
    while (right.peek() != nullptr) {
      told += right.pop() ? 1 : 0;
    }
    CHECK_EQ(told, 1);
    CHECK(left.has_room(size));
  }
}

BOOST_FIXTURE_TEST_CASE(an_end_that_only_reads_leaves_the_other_some_slots, Pair) {
  const std::vector<std::byte> bytes(max_body_bytes);
  std::mt19937 random(1);
  for (int burst = 0; burst < 200; ++burst) {
    const auto [writer, reader] =
        random() % 2 == 0 ? std::pair(&left, &right) : std::pair(&right, &left);
    for (auto frames = random() % 20; frames > 0; --frames) {
      BOOST_REQUIRE(writer->has_room(10'000));
      writer->write({std::span(bytes).first(8), std::span(bytes).first(10'000)});
      BOOST_REQUIRE(reader->peek() != nullptr && !reader->pop());
    }
  }
}

BOOST_FIXTURE_TEST_CASE(a_large_answer_goes_into_the_slot_that_was_just_read, Pair) {
  const std::vector<std::byte> bytes(max_body_bytes);
  const Frame frame{std::span(bytes).first(8), bytes};
  left.write(frame);
  const std::byte* const slot = right.peek()->body.data();
  static_cast<void>(right.pop());
  right.write(frame);
  CHECK(left.peek()->body.data() == slot);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
