#include "tests/conformance/conformance.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <cstdint>
#include <limits>

namespace test {
namespace {

/// Checks that every collective that averages gives `value`, if every rank's input is `value`.
template <class T>
void check_average_of_equal(const Group& world, T value) {
  const auto is_right = [&](const std::vector<T>& data) {
    return std::ranges::all_of(data, [&](const T& each) { return each == value; });
  };
  // The middle count is the largest at which one-byte elements could still travel inline with the
  // signature check.
  for (const std::size_t count : {small, std::size_t{65'536}, large}) {
    const std::vector<T> input(count, value);
    CHECK(is_right(world.all_reduce(std::vector(input), ReduceOp::AVG).get()));
    CHECK(is_right(world.reduce(std::vector(input), 0, ReduceOp::AVG).get()));
    CHECK(is_right(world.scan(std::vector(input), ReduceOp::AVG).get()));
    CHECK(is_right(world.exclusive_scan(std::vector(input), ReduceOp::AVG).get()) ||
          world.rank() == 0);
    std::vector<T> block(count / static_cast<std::size_t>(world.size()));
    const auto blocks =
        std::span(input).first(block.size() * static_cast<std::size_t>(world.size()));
    world.reduce_scatter(block, blocks, ReduceOp::AVG).get();
    CHECK(is_right(block));
  }
}

template <class... Ts>
void check_averages_of_integers(const Group& world) {
  (check_average_of_equal(world, std::numeric_limits<Ts>::max()), ...);
  (check_average_of_equal(world, std::numeric_limits<Ts>::min()), ...);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(extreme_values)

ON_EVERY_RANK(an_average_of_integers_never_wraps) {
  CHECK_EQ(world.all_reduce(std::uint8_t{200}, ReduceOp::AVG).get(), 200);
  CHECK_EQ(world.all_reduce(2'000'000'000, ReduceOp::AVG).get(), 2'000'000'000);
  check_averages_of_integers<std::int8_t, std::uint8_t, std::int16_t, std::uint16_t, std::int32_t,
                             std::uint32_t, std::int64_t, std::uint64_t>(world);
}

ON_EVERY_RANK(an_average_of_floating_point_numbers_never_overflows) {
  // With so few bits set, no sum is rounded.
  check_average_of_equal(world, -0x1.8p127F);
  check_average_of_equal(world, 0x1.8p1023);
  check_average_of_equal(world, BFloat16(0x1.8p127F));
  check_average_of_equal(world, Float16(65504.0F));
  check_average_of_equal(world, std::complex(0x1.8p127F, -0x1.8p127F));

  constexpr float mask = std::numeric_limits<float>::lowest();
  const float mean = world.all_reduce(float{mask}, ReduceOp::AVG).get();
  CHECK(std::has_single_bit(static_cast<unsigned>(size))
            ? mean == mask
            : mean >= mask && mean <= std::nextafter(mask, 0.0F));
}

ON_EVERY_RANK(an_average_of_ordinary_numbers_is_their_sum_divided) {
  std::vector<float> data(1000);
  for (int index = 0; float& each : data) {
    each = std::ldexp(0.1F * static_cast<float>(rank + 1 + index), (index % 200) - 100);
    ++index;
  }
  std::vector<float> expected = world.all_reduce(std::vector(data)).get();
  std::ranges::for_each(expected, [&](float& sum) { sum /= static_cast<float>(size); });
  CHECK_EQ(world.all_reduce(std::move(data), ReduceOp::AVG).get(), expected);
}

ON_EVERY_RANK(an_integer_factor_is_exact_or_refused) {
  constexpr std::int64_t factor = (std::int64_t{1} << 53U) + 1;
  for (const ReduceOp& op :
       {ReduceOp::premul_sum(factor), ReduceOp::premul_sum(std::uint64_t{factor}),
        ReduceOp::parse("premul_sum(9007199254740993)")}) {
    CHECK_EQ(world.all_reduce(std::int64_t{1}, op).get(), factor * size);
    CHECK_EQ(world.all_reduce(0x1p-53, op).get(), static_cast<double>(size));
    CHECK_EQ(to_string(op), "PREMUL_SUM(9007199254740993)");
    CHECK_FAILS([&] { return op.box(); }, invalid_argument, "exactly");
  }
  const ReduceOp negative = ReduceOp::parse("premul_sum(-9007199254740993)");
  CHECK_EQ(world.all_reduce(std::int64_t{1}, negative).get(), -factor * size);
  CHECK_EQ(ReduceOp::unbox(ReduceOp::premul_sum(factor - 1).box()), ReduceOp::premul_sum(0x1p53));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace test
