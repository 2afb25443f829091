#include "tests/conformance/conformance.hpp"

#include <array>
#include <limits>

namespace test {
namespace {

BOOST_AUTO_TEST_SUITE(bad_input)

ON_EVERY_RANK(a_collective_names_the_argument_and_leaves_the_group_usable) {
  std::vector<float> data(8);
  std::vector<int> integers(8);
  std::string text = "text";
  const std::span all(data);
  const std::array<double, 1> half{0.5};
  CHECK_FAILS(world.broadcast(data, size), invalid_argument, "broadcast: `root` is");
  CHECK_FAILS(world.broadcast(data, -1), invalid_argument, "`root` is -1");
  CHECK_FAILS(world.all_reduce(data, ReduceOp::BAND), invalid_argument, "`op` is BAND", "f32");
  CHECK_FAILS(world.all_reduce(text), invalid_argument, "`op`", "byte");
  CHECK_FAILS(world.all_reduce(true, ReduceOp::AVG), invalid_argument, "`op`", "bool");
  CHECK_FAILS(world.all_reduce(std::complex<float>(), ReduceOp::MAX), invalid_argument, "c64");
  CHECK_FAILS(world.all_reduce(data, RedOpType{99}), invalid_argument,
              "`op` is 99");  // NOLINT(*EnumCastOutOfRange)
  CHECK_FAILS(world.all_reduce(data, ReduceOp::PREMUL_SUM), invalid_argument, "without a factor");
  CHECK_FAILS(world.all_reduce(integers, ReduceOp::premul_sum(0.5)), invalid_argument, "whole");
  CHECK_FAILS(world.all_reduce(integers, ReduceOp::premul_sum(half)), invalid_argument, "whole");
  CHECK_FAILS(world.all_reduce(all.first(4), all.subspan(2, 4)), invalid_argument,
              "`output` and `input` overlap");
  CHECK_FAILS(world.all_reduce(all.first(4), all.last(3)), invalid_argument, "f32[4]", "f32[3]");
  CHECK_FAILS(world.all_reduce(data, ReduceOp::premul_sum(integers)), invalid_argument,
              "`factor` is i32[8]");
  CHECK_FAILS(world.all_reduce(data, integers), invalid_argument, "`input` is i32[8]");
  CHECK_FAILS(world.all_reduce(Buffer(nullptr, 3, DataType::f32)), invalid_argument, "`data`",
              "null");
  CHECK_FAILS(world.all_reduce(Buffer(data.data(), std::numeric_limits<std::size_t>::max())),
              invalid_argument, "`data`");
  CHECK_FAILS(world.broadcast(Buffer(data.data(), 1, DataType::opaque), 0), invalid_argument,
              "`data`");
  check_failure(error_of(world.all_reduce(on_missing_gpu(data))), missing_gpu_code(),
                {"`data`", "GPU 99"}, {__FILE__, __LINE__});
  CHECK_EQ(world.all_reduce(1).get(), size);
}

ON_EVERY_RANK(a_collective_refused_on_one_rank_takes_its_turn_and_fails_on_all, .ranks = 2) {
  for (int refuser = 0; refuser < size; ++refuser) {
    for (const std::size_t count : {small, large}) {
      auto refused = world.all_reduce(std::vector<float>(count),
                                      rank == refuser ? ReduceOp::BOR : ReduceOp::SUM);
      auto later = world.all_reduce(std::vector<float>(count, 1));
      const auto named = CHECK_FAILS(refused, invalid_argument, "`op` is BOR");
      CHECK(rank == refuser || named == std::vector{refuser});
      CHECK_EQ(later.get(), std::vector(count, static_cast<float>(size)));
    }
  }
}

ON_EVERY_RANK(a_collective_that_the_program_refuses_fails_on_all_ranks, .ranks = 2) {
  const Error error(ErrorCode::unsupported, "all_reduce", "it is read-only");
  CHECK_FAILS(
      rank == last ? world.refuse(error) : world.all_reduce(std::vector<int>(large)).then([] {}),
      unsupported, "all_reduce: ", "it is read-only");
  CHECK_EQ(world.all_reduce(1).get(), size);
}

ON_EVERY_RANK(a_send_or_receive_names_the_argument_and_matches_nothing) {
  int value = 0;
  Parts too_many;
  for (std::size_t index = 0; index <= Parts::max_count; ++index) {
    too_many.add(value);
  }
  CHECK_FAILS(world.send(value, size), invalid_argument, "send: `to` is");
  CHECK_FAILS(world.send(ConstBuffer(nullptr, 1, DataType::i32), next), invalid_argument, "`data`");
  CHECK_FAILS(world.send(Parts(), next), invalid_argument, "`parts`");
  CHECK_FAILS(world.send(too_many, next), invalid_argument, "`parts` has 257");
  CHECK_FAILS(world.recv(value, -1), invalid_argument, "recv: `from` is -1");
  CHECK_FAILS(world.recv(Buffer(nullptr, 1, DataType::i32), previous), invalid_argument, "`data`");
  CHECK_FAILS(world.recv_message({0, size}), invalid_argument, "recv_message: `from`");
  CHECK_FAILS(world.recv_message(std::vector<int>()), invalid_argument, "`from` is an empty set");
  auto sent = world.send(7, next);
  CHECK_EQ(world.recv(0, previous).get().data, 7);
  sent.get();
}

ON_EVERY_RANK(a_send_to_oneself_must_not_overlap_its_receive) {
  std::vector<int> data = numbers(large + 1, 0);
  auto sent = world.send(std::span(data).first(large), rank);
  CHECK_FAILS(world.recv(std::span(data).last(large), rank), invalid_argument, "`data`", "overlap");
  CHECK_FAILS(sent, invalid_argument, "overlap");
  CHECK_EQ(data, numbers(large + 1, 0));
}

ON_EVERY_RANK(a_message_that_does_not_fit_shows_both_shapes_and_the_next_one_matches) {
  const auto other_type = world.send(std::array<std::int64_t, 2>{2, 3}, next);
  const auto too_long = world.send(std::array<float, 3>{}, next);
  const auto in_parts = world.send(parts(1.0F, 2.0F), next);
  auto too_large = world.send(std::vector<float>(large), next);
  auto fitting = world.send(std::array<float, 2>{4, 5}, next);

  std::array<float, 2> data{8, 9};
  const auto named = CHECK_FAILS(world.recv(data, previous), mismatch, "i64[2]", "f32[2]");
  CHECK_EQ(named, std::vector{previous});
  CHECK_FAILS(world.recv(data, previous), mismatch, "f32[3]", "f32[2]");
  CHECK_FAILS(world.recv(data, previous), mismatch, "2 parts", "recv_message");
  CHECK_FAILS(world.recv(data, previous), mismatch, "f32[70001]", "f32[2]");
  CHECK_EQ(data, std::array<float, 2>{8, 9});
  world.recv(data, previous).get();
  CHECK_EQ(data, std::array<float, 2>{4, 5});
  CHECK_FAILS(too_large, mismatch, "f32[70001]", "f32[2]");
  fitting.get();
}

ON_EVERY_RANK(a_count_mismatch_shows_each_ranks_call_on_all_ranks, .ranks = 2) {
  const auto named =
      CHECK_FAILS(world.all_reduce(std::vector<float>(rank == 0 ? 256'000 : 512'000, 1)), mismatch,
                  "rank 0 called all_reduce(f32[256000], SUM)", "all_reduce(f32[512000], SUM)");
  CHECK_EQ(named, std::vector{0, 1});
  CHECK_FAILS(world.barrier(), mismatch, "f32[256000]");
  synchronize();
}

ON_EVERY_RANK(every_kind_of_difference_fails_its_key_alone, .ranks = 2) {
  const bool odd = rank == last;
  std::vector<float> floats(large);
  std::vector<int> integers(small);
  const auto few = std::span(floats).first(small);
  CHECK_FAILS(world.keyed(1).all_reduce(few, odd ? ReduceOp::MAX : ReduceOp::SUM), mismatch, "MAX",
              "SUM");
  CHECK_FAILS(world.keyed(2).all_reduce(odd ? Buffer(integers) : Buffer(few)), mismatch, "i32[5]",
              "f32[5]");
  CHECK_FAILS(world.keyed(3).all_reduce(odd ? Buffer(floats) : Buffer(few)), mismatch, "f32[70001]",
              "f32[5]");
  CHECK_FAILS(world.keyed(4).broadcast(few, odd ? 0 : last), mismatch, "root 0");
  CHECK_FAILS(odd ? world.keyed(5).barrier() : world.keyed(5).all_reduce(few), mismatch,
              "barrier()");
  CHECK_FAILS(world.keyed(5).barrier(), mismatch, "this key");
  CHECK_EQ(world.all_reduce(1).get(), size);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
