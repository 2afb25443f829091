#include "runtime/kernels/hook_kernels.hpp"
#include "runtime/system/hash.hpp"
#include "tests/support/hook_formulas.hpp"
#include "tests/support/targets.hpp"

#include <bit>
#include <cfenv>
#include <cmath>
#include <limits>
#include <numeric>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

constexpr float infinity = std::numeric_limits<float>::infinity();

/// Numbers of every magnitude, with ties, overflows and NaNs for each type.
Floats edge_cases(std::size_t count) {
  Floats values{0,     -0.0F,      infinity,  -infinity, std::nanf("7"), 65519,
                65520, 0x1.002p0F, 0x1.01p0F, 0x1p-25F,  3.4e38F,        1e-42F};
  for (int exponent = 0; const float value : noise(count, 1)) {
    values.push_back(std::ldexp(value, (exponent++ % 50) - 30));
  }
  std::ranges::shuffle(values, std::mt19937(count));
  values.resize(count);
  return values;
}

bool is_same(double a, double b) {
  return (std::isnan(a) && std::isnan(b)) || (a == b && std::signbit(a) == std::signbit(b));
}

template <class T>
T narrowed(double value) {
  if constexpr (std::same_as<T, double>) {
    return value;
  } else {
    return T(static_cast<float>(value));
  }
}

template <class Out, class In>
void check_cast(double factor) {
  for (const std::size_t count : {0U, 1U, 31U, 1100U}) {
    std::vector<In> input(count);
    std::ranges::transform(edge_cases(count), input.begin(), narrowed<In>);
    std::vector<Out> output(count + 1);
    std::fesetround(FE_UPWARD);
    kernels::cast(std::span(output).subspan(1), input, factor);
    std::fesetround(FE_TONEAREST);
    const bool is_wide = std::same_as<In, double> || std::same_as<Out, double>;
    CHECK(std::ranges::equal(std::span(output).subspan(1), input, is_same, {}, [&](In value) {
      return narrowed<Out>(value * (is_wide ? factor : static_cast<float>(factor)));
    }));
  }
}

template <class T>
void check_type() {
  for (const double factor : {1.0, -0.3}) {
    check_cast<T, Float16>(factor);
    check_cast<T, BFloat16>(factor);
    check_cast<T, float>(factor);
    check_cast<T, double>(factor);
  }
  std::vector<T> sum(77, T(3));
  kernels::scale(sum, 0.5);
  kernels::add(sum, sum, -3);
  CHECK(std::ranges::count(sum, -3.0, [](T value) { return double{value}; }) == 77 &&
        kernels::all_finite(sum));
  for (T& value : sum) {
    value = T(&value == sum.data() ? std::nanf("") : -infinity);
    CHECK(!kernels::all_finite(sum));
    value = T(60000);
  }
  CHECK(kernels::all_finite(sum) && !kernels::all_zero(sum));
  kernels::scale(sum, -0.0);
  CHECK(kernels::all_zero(sum));
}

std::vector<std::uint32_t> indices_of_largest(const Floats& values, std::size_t count) {
  std::vector<std::uint32_t> indices(count);
  std::vector<std::uint32_t> scratch(values.size());
  Floats selected(count);
  host_kernels().select_largest(indices, selected, values, scratch);
  std::erase_if(selected, [](float value) { return value == 0; });  // The padding.
  indices.resize(selected.size());
  std::ranges::sort(indices);
  return indices;
}

BOOST_AUTO_TEST_SUITE(hook_kernels)

BOOST_AUTO_TEST_CASE(cast_scale_and_add_match_scalar_arithmetic_for_every_type) {
  on_each_target([] {
    check_type<Float16>();
    check_type<BFloat16>();
    check_type<float>();
    check_type<double>();
  });
}

BOOST_AUTO_TEST_CASE(reject_invalid_buffers) {
  Floats floats(8);
  std::vector<double> doubles(8);
  std::vector<int> whole(8);
  const std::span span(floats);
  CHECK_FAILS([&] { kernels::scale(whole, 2); }, invalid_argument, "i32[8]");
  CHECK_FAILS([&] { kernels::zero(strided(floats.data(), 4, 2)); }, invalid_argument, "strided");
  CHECK_FAILS([&] { kernels::cast(span.first(7), doubles); }, invalid_argument, "count");
  CHECK_FAILS([&] { kernels::cast(span.first(7), span.last(7)); }, invalid_argument, "overlap");
  CHECK_FAILS([&] { kernels::add(floats, doubles); }, invalid_argument, "type");
  CHECK_FAILS([&] { return span_of<double>(Buffer(floats)); }, invalid_argument, "f32[8]",
              "as f64");
}

BOOST_AUTO_TEST_CASE(round_and_keep_a_finite_error) {
  on_each_target([] {
    const Floats gradient = edge_cases(203);
    Floats error(203, 0.25F);
    std::vector<Float16> rounded(203);
    host_kernels().round_with_feedback(rounded, error, gradient, 3);
    for (std::size_t index = 0; index < gradient.size(); ++index) {
      const float wanted = gradient[index] + 0.25F;
      const float sent = to_f16(wanted / 3);
      CHECK(is_same(rounded[index], sent) &&
            error[index] == (std::isfinite(sent) ? wanted - (sent * 3) : 0));
    }
  });
}

BOOST_AUTO_TEST_CASE(round_so_that_neither_the_error_nor_the_sum_overflows) {
  on_each_target([] {
    const Floats gradient{65504, -65000, 3 * 65504.0F, 3 * 65520.0F};
    Floats error{0, -1000, 100, 0};
    std::vector<Float16> rounded(4);
    host_kernels().round_with_feedback(rounded, error, gradient, 3);
    CHECK_EQ(Floats(rounded.begin(), rounded.end()), Floats{21824, -21824, 65504, infinity});
    CHECK_EQ(error, Floats{32, -528, 100, 0});
  });
}

BOOST_AUTO_TEST_CASE(saturate_only_finite_values_and_keep_their_excess) {
  on_each_target([] {
    const Floats before = edge_cases(203);
    Floats values = before;
    Floats excess(values.size(), 1);
    host_kernels().saturate(values, excess, 100, 2);
    for (std::size_t index = 0; const float value : before) {
      const float kept = std::isfinite(value) ? std::clamp(value, -100.0F, 100.0F) : value;
      CHECK(is_same(values[index], 2 * kept) &&
            excess[index] == (std::isfinite(value) ? 1 + (value - kept) : 1));
      ++index;
    }
  });
}

BOOST_AUTO_TEST_CASE(quantise_to_nearest_even_whatever_the_scale) {
  on_each_target([] {
    Floats values(4 * QuantisedBlock::size);
    std::ranges::copy(Floats{254, 1, 3, -5, 6.5F}, values.begin());
    values[300] = 190 * std::numeric_limits<float>::denorm_min();
    values[600] = -infinity;
    std::vector<QuantisedBlock> blocks(4);
    host_kernels().quantise(blocks, values);
    Floats sum(values.size() - 3);
    host_kernels().add_dequantised(sum, blocks, 1);
    CHECK(std::ranges::equal(std::span(sum).first(5), Floats{254, 0, 4, -4, 6}));
    CHECK(std::ranges::equal(std::span(values).first(5), Floats{0, 1, -1, -1, 0.5F}));
    CHECK(blocks[1].levels[300 - 256] == 127 &&
          sum[300] + values[300] == 190 * std::numeric_limits<float>::denorm_min());
    CHECK(std::isnan(sum[600]) && sum.back() == 0);
  });
}

BOOST_AUTO_TEST_CASE(select_exactly_the_largest_even_if_the_sample_misleads) {
  on_each_target([] {
    CHECK_EQ(indices_of_largest({1, -3, 0, std::nanf(""), 3, -infinity, 3}, 4),
             std::vector<std::uint32_t>{1, 3, 4, 5});
    CHECK_EQ(indices_of_largest({0, 2, -0.0F}, 2), std::vector<std::uint32_t>{1});
    Floats steps(20'011);
    std::ranges::transform(noise(steps.size(), 2), steps.begin(),
                           [](float value) { return std::round(4 * value) + 0.5F; });
    // The sample sees only large values, but there are too few of them.
    Floats misleading(steps.size(), 1);
    for (std::uint64_t index = 0; index < 100; ++index) {
      misleading[splitmix64(index) % misleading.size()] = 2;
    }
    for (const Floats& values : {noise(20'011, 3), steps, misleading}) {
      for (const std::size_t count : {1U, 200U, 20'000U}) {
        std::vector<std::uint32_t> order(values.size());
        std::iota(order.begin(), order.end(), 0);
        std::ranges::sort(order, {}, [&](std::uint32_t index) {
          return std::pair(-std::abs(values[index]), index);
        });
        order.resize(count);
        std::ranges::sort(order);
        CHECK(indices_of_largest(values, count) == order);
      }
    }
  });
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
