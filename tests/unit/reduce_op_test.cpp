#include "tests/support/check.hpp"

#include <array>
#include <limits>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

std::vector<std::byte> bytes(std::initializer_list<int> values) {
  std::vector<std::byte> result(values.size());
  std::ranges::transform(values, result.begin(),
                         [](int value) { return static_cast<std::byte>(value); });
  return result;
}

BOOST_AUTO_TEST_SUITE(reduce_op)

BOOST_AUTO_TEST_CASE(has_the_names_and_numbers_of_c10d) {
  for (std::uint8_t number = 0; const char* name : {"SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND",
                                                    "BOR", "BXOR", "PREMUL_SUM"}) {
    const ReduceOp op = RedOpType{number++};
    CHECK_EQ(to_string(op), name);
    CHECK_EQ(ReduceOp::parse(name), op);
    CHECK_EQ(ReduceOp::unbox(op.box()), op);
  }
  CHECK_EQ(ReduceOp().op(), RedOpType::SUM);
}

BOOST_AUTO_TEST_CASE(compares_factors_with_a_reduce_op_but_not_with_a_red_op_type) {
  CHECK(ReduceOp::premul_sum(2) == ReduceOp::premul_sum(2.0F));
  CHECK(ReduceOp::premul_sum(2) != ReduceOp::premul_sum(3));
  CHECK(ReduceOp::premul_sum(2) == RedOpType::PREMUL_SUM);
  CHECK(RedOpType::MAX == ReduceOp(ReduceOp::MAX) && RedOpType::MIN != ReduceOp(ReduceOp::MAX));
}

BOOST_AUTO_TEST_CASE(parses_any_letter_case_and_what_it_prints) {
  CHECK_EQ(ReduceOp::parse("sum"), RedOpType::SUM);
  CHECK_EQ(ReduceOp::parse(" Mean\n"), RedOpType::AVG);
  CHECK_EQ(ReduceOp::parse("aVg"), RedOpType::AVG);
  CHECK_EQ(to_string(ReduceOp::premul_sum(0.1)), "PREMUL_SUM(0.1)");
  for (const double factor : {0.1, -3.0, 1e-300, std::numeric_limits<double>::infinity()}) {
    CHECK_EQ(ReduceOp::parse(to_string(ReduceOp::premul_sum(factor))),
             ReduceOp::premul_sum(factor));
  }
  for (const char* text : {"", "summ", "sum(2)", "premul_sum(", "premul_sum()", "premul_sum(1x)"}) {
    CHECK_FAILS([&] { return ReduceOp::parse(text); }, invalid_argument, "`text`", text);
  }
}

BOOST_AUTO_TEST_CASE(a_buffer_factor_is_one_real_number) {
  std::array<float, 2> two{0.25F, 1};
  const ReduceOp op = ReduceOp::premul_sum(std::span(two).first(1));
  CHECK_EQ(to_string(op), "PREMUL_SUM(f32[1])");
  CHECK_EQ(ReduceOp::unbox(op.box()), ReduceOp::premul_sum(0.25));
  CHECK_FAILS([&] { return ReduceOp::premul_sum(two).box(); }, invalid_argument, "`factor`");
  const std::array<std::int64_t, 1> huge{(std::int64_t{1} << 60) + 1};
  CHECK_FAILS([&] { return ReduceOp::premul_sum(huge).box(); }, invalid_argument, "exactly");
}

BOOST_AUTO_TEST_CASE(boxes_of_version_1_never_change) {
  const auto max = bytes({'A', 'R', 'O', 'P', 1, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0});
  const auto half = bytes({'A', 'R', 'O', 'P', 1, 8, 1, 0, 0, 0, 0, 0, 0, 0, 0xE0, 0x3F});
  CHECK_EQ(ReduceOp(ReduceOp::MAX).box(), max);
  CHECK_EQ(ReduceOp::premul_sum(0.5).box(), half);
  CHECK_EQ(ReduceOp::unbox(max), ReduceOp(ReduceOp::MAX));
  CHECK_EQ(ReduceOp::unbox(half), ReduceOp::premul_sum(0.5));
}

BOOST_AUTO_TEST_CASE(unbox_refuses_anything_else) {
  const auto box = ReduceOp(ReduceOp::MIN).box();
  for (std::size_t index = 0; index < box.size(); ++index) {
    auto damaged = box;
    damaged[index] ^= std::byte{0x40};
    CHECK_FAILS([&] { return ReduceOp::unbox(damaged); }, invalid_argument, "`boxed`",
                index == 4 ? "version 65" : "");
    CHECK_FAILS([&] { return ReduceOp::unbox(std::span(box).first(index)); }, invalid_argument,
                "`boxed`");
  }
  auto longer = box;
  longer.emplace_back();
  CHECK_FAILS([&] { return ReduceOp::unbox(longer); }, invalid_argument, "17 bytes");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
