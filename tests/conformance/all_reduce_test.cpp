#include "tests/conformance/conformance.hpp"
#include "tests/support/reference.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cfenv>
#include <cmath>
#include <limits>

namespace test {
namespace {

/// Every rank draws all ranks' inputs from the same seed.
std::vector<Data> inputs_of(int size, DataType type, std::size_t count) {
  std::mt19937_64 random(count);
  std::vector<Data> inputs(static_cast<std::size_t>(size));
  std::ranges::generate(inputs, [&] { return random_data(type, count, random); });
  return inputs;
}

/// Reduces in `output`, or into it from `input`, and compares with the reference.
void check_reduction(const Group& world, Reduction reduction, std::span<std::byte> output,
                     std::span<std::byte> input) {
  const Buffer buffer = buffer_of(output, reduction.type);
  const auto inputs = inputs_of(world.size(), reduction.type, buffer.count());
  const Data& own = inputs[static_cast<std::size_t>(world.rank())];
  std::ranges::copy(own, input.begin());
  world.all_reduce(buffer, buffer_of(input, reduction.type), op_of(world.rank(), reduction)).get();
  report(std::ranges::equal(output, reduce(reduction, inputs)), {__FILE__, __LINE__},
         describe(reduction, buffer.count()));
  CHECK(input.data() == output.data() || std::ranges::equal(input, own));
}

/// One reduction for each way in which the executor treats partial results.
constexpr std::array<Reduction, 5> representative{{{DataType::f32, RedOpType::SUM},
                                                   {DataType::f64, RedOpType::PREMUL_SUM},
                                                   {DataType::bf16, RedOpType::AVG},
                                                   {DataType::f16, RedOpType::PREMUL_SUM},
                                                   {DataType::i32, RedOpType::AVG}}};

BOOST_AUTO_TEST_SUITE(all_reduce)

ON_EVERY_RANK(sums_in_place_by_default) {
  std::vector<std::int64_t> data{1, rank, -rank};
  world.all_reduce(data).get();
  const int triangle = size * (size - 1) / 2;
  CHECK_EQ(data, std::vector<std::int64_t>{size, triangle, -triangle});
}

ON_EVERY_RANK(gives_the_bits_of_the_pairwise_tree_for_every_type_and_operation) {
  for (const Reduction reduction : all_reductions()) {
    for (const std::size_t count : {37U, 4099U}) {
      Data data(count * size_of(reduction.type));
      check_reduction(world, reduction, data, data);
    }
  }
}

ON_EVERY_RANK(pipelines_large_buffers_in_place_and_out_of_place) {
  for (const Reduction reduction : representative) {
    Data output(150'001 * size_of(reduction.type));
    Data input(output.size());
    check_reduction(world, reduction, output, reduction.op == RedOpType::AVG ? output : input);
  }
}

ON_EVERY_RANK(works_on_allocated_buffers_and_on_a_mix) {
  constexpr std::size_t bytes = 600'008;
  auto first = runtime.allocate<std::byte>(bytes + 8);
  auto second = runtime.allocate<std::byte>(bytes);
  Data heap(bytes);
  const auto inside = std::span(first).subspan(8);
  for (const Reduction reduction : representative) {
    check_reduction(world, reduction, inside, reduction.op == RedOpType::AVG ? second : inside);
  }
  const std::span<std::byte> mixed = rank == last ? std::span(heap) : inside;
  check_reduction(world, representative[0], mixed, mixed);
  check_reduction(world, representative[0], inside, heap);
}

ON_EVERY_RANK(takes_any_count_at_any_alignment) {
  for (const std::size_t count : {0U, 1U, 2U, 3U, 7U, 1023U, 1024U, 1025U, 16'384U, 16'385U}) {
    Data data((count * sizeof(float)) + 1);
    check_reduction(world, representative[0], std::span(data).subspan(1),
                    std::span(data).subspan(1));
  }
}

ON_EVERY_RANK(gives_the_same_bits_however_the_data_is_split_between_calls) {
  std::mt19937 random(static_cast<unsigned>(rank));
  std::vector<float> one_by_one(100 * std::size_t{700});
  std::ranges::generate(one_by_one, [&] { return std::normal_distribution<float>()(random); });
  std::vector<float> in_pairs = one_by_one;
  for (std::size_t first = 0; first < one_by_one.size(); first += 700) {
    world.all_reduce(std::span(one_by_one).subspan(first, 700)).get();
  }
  for (std::size_t first = 0; first < one_by_one.size(); first += 1400) {
    world.all_reduce(std::span(in_pairs).subspan(first, 1400)).get();
  }
  CHECK_EQ(one_by_one, in_pairs);
}

ON_EVERY_RANK(ignores_the_callers_rounding_mode, .ranks = 2) {
  for (const std::size_t count : {small, large}) {
    std::vector<float> data(count, rank == 0 ? 1.0F : 0x1p-30F);
    std::fesetround(FE_UPWARD);
    world.all_reduce(data).get();
    CHECK_EQ(std::fegetround(), FE_UPWARD);
    std::fesetround(FE_TONEAREST);
    CHECK_EQ(data, std::vector<float>(count, 1));
  }
}

ON_EVERY_RANK(propagates_nan_from_any_rank_as_the_canonical_one) {
  for (const RedOpType op : {RedOpType::MIN, RedOpType::MAX, RedOpType::SUM}) {
    std::vector<float> data(static_cast<std::size_t>(size), static_cast<float>(rank));
    data[static_cast<std::size_t>(rank)] = std::bit_cast<float>(0xFFC1'2345U);
    world.all_reduce(data, op).get();
    for (const float value : data) {
      CHECK_EQ(std::bit_cast<std::uint32_t>(value), 0x7FC0'0000U);
    }
  }
}

ON_EVERY_RANK(orders_negative_zero_below_zero, .ranks = 2) {
  const float zero = rank == last ? -0.0F : 0.0F;
  CHECK(std::signbit(world.all_reduce(float{zero}, ReduceOp::MIN).get()));
  CHECK(!std::signbit(world.all_reduce(float{zero}, ReduceOp::MAX).get()));
}

ON_EVERY_RANK(compares_unsigned_and_wraps_at_every_length, .ranks = 2) {
  const std::uint64_t extreme = rank == 0 ? 0 : std::numeric_limits<std::uint64_t>::max();
  CHECK_EQ(world.all_reduce(std::uint64_t{extreme}, ReduceOp::MIN).get(), 0U);
  for (std::size_t count = 1; count <= 200; ++count) {
    using Shorts = std::vector<std::int16_t>;
    CHECK_EQ(world.all_reduce(Shorts(count, rank < 2 ? 16384 : 0)).get(), Shorts(count, -32768));
  }
}

ON_EVERY_RANK(accumulates_bf16_in_f32_and_rounds_once) {
  // For 1 to 8 ranks, 256 and the other ranks' ones, to the nearest even of 8 significant bits.
  constexpr std::array<float, 8> expected{256, 256, 258, 260, 260, 260, 262, 264};
  const BFloat16 sum = world.all_reduce(BFloat16(rank == 0 ? 256.0F : 1.0F)).get();
  CHECK_EQ(float{sum}, expected.at(static_cast<std::size_t>(last)));
}

ON_EVERY_RANK(averages_integers_toward_zero, .ranks = 2) {
  const int total = (2 * size) - 1;
  const auto own = rank == 0 ? std::array{total, -total} : std::array{0, 0};
  CHECK_EQ(world.all_reduce(std::array(own), ReduceOp::AVG).get(), std::array{1, -1});
}

ON_EVERY_RANK(reads_a_buffer_factor_when_the_operation_starts) {
  std::array<float, 1> factor{1};
  std::vector<float> data{1, 10};
  auto counted = world.all_reduce(factor);
  world.all_reduce(data, ReduceOp::premul_sum(factor)).get();
  CHECK(counted.ready());
  const auto square = static_cast<float>(size * size);
  CHECK_EQ(data, std::vector<float>{square, 10 * square});
}

ON_EVERY_RANK(returns_a_buffer_that_was_moved_in) {
  std::vector<int> data(large, 1);
  const int* const address = data.data();
  const std::vector<int> result = world.all_reduce(std::move(data)).get();
  CHECK(result.data() == address);
  CHECK_EQ(result, std::vector<int>(large, size));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
