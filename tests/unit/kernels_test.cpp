#include "runtime/kernels/bytes.hpp"
#include "runtime/kernels/float_mode.hpp"
#include "runtime/kernels/kernel.hpp"
#include "tests/support/check.hpp"
#include "tests/support/reference.hpp"
#include "tests/support/targets.hpp"

#include <algorithm>
#include <cfenv>
#include <numeric>
#include <set>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

/// An operand of a reduction, at an unaligned address.
class Operand {
 public:
  Operand(const Kernel& kernel, Form form, std::size_t count)
      : form_(form), memory_((count * kernel.sizes[Kernel::index(form)]) + 1) {}
  explicit Operand(const Data& elements) : form_(Form::element), memory_(elements.size() + 1) {
    std::ranges::copy(elements, data());
  }

  [[nodiscard]] Form form() const { return form_; }
  std::byte* data() { return memory_.data() + 1; }
  [[nodiscard]] Data bytes() const { return {memory_.begin() + 1, memory_.end()}; }

 private:
  Form form_;
  Data memory_;
};

/// Checks that `combine_and_refill` equals a `combine` followed by a copy.
void check_refill(const Kernel& kernel, const Data& own, const Data& theirs) {
  const std::size_t count = own.size() / kernel.sizes.front();
  Operand expected(own);
  Operand result(own);
  Operand slot(theirs);
  kernel.combine(Form::element, Form::element, Form::element)(expected.data(), expected.data(),
                                                              slot.data(), count, 0.5);
  kernel.combine_and_refill(result.data(), result.data(), slot.data(), Operand(own).data(), count,
                            0.5);
  CHECK(result.bytes() == expected.bytes() && slot.bytes() == own);
}

/// Reduces in the order of the pairwise tree. With `swapped`, each `combine` has its operands
/// reversed.
Data reduce_by_kernel(Reduction reduction, const std::vector<Data>& inputs, bool swapped) {
  const Kernel& kernel = find_kernel(reduction.type, reduction.op);
  const std::size_t count = inputs.front().size() / kernel.sizes[Kernel::index(Form::element)];
  const auto ranks = static_cast<int>(inputs.size());
  const auto [scale, divisor] = reduction.op == RedOpType::AVG
                                    ? Scaling::of_average(reduction.type, ranks, ranks)
                                    : Scaling();
  if (reduction.op != RedOpType::AVG || !is_integer(reduction.type)) {
    check_refill(kernel, inputs.front(), inputs.back());
  }
  std::vector<Operand> level(inputs.begin(), inputs.end());
  for (int rank = 0; reduction.op == RedOpType::PREMUL_SUM && rank < std::ssize(level); ++rank) {
    Operand& input = level[static_cast<std::size_t>(rank)];
    Operand scaled(kernel, Form::partial, count);
    kernel.prepare(scaled.data(), input.data(), count, Number(factor_of(rank, reduction.type)));
    input = scaled;
  }
  while (level.size() > 1) {
    const Form form = level.size() == 2 && divisor == 1 ? Form::element : Form::partial;
    for (std::size_t left = 0; left + 1 < level.size(); ++left) {
      Operand& a = level[swapped ? left + 1 : left];
      Operand& b = level[swapped ? left : left + 1];
      Operand out(kernel, form, count);
      kernel.combine(form, a.form(), b.form())(out.data(), a.data(), b.data(), count, scale);
      level[left] = out;
      level.erase(level.begin() + static_cast<std::ptrdiff_t>(left) + 1);
    }
  }
  if (inputs.size() > 1 && divisor == 1) {
    return level.front().bytes();
  }
  Operand out(kernel, Form::element, count);
  kernel.finish(level.front().form())(out.data(), level.front().data(), count, divisor);
  return out.bytes();
}

/// Tries each size from `least` up to `end`, at changing offsets.
void check_copies(void (*copier)(std::byte*, Bytes), std::size_t least, std::size_t end) {
  const std::size_t room = end + 100;
  std::mt19937_64 random(2);
  const Data source = random_data(DataType::u8, room, random);
  on_each_target([&] {
    for (std::size_t size = least; size < end; ++size) {
      const std::size_t offset = size % 67;
      Data expected(room);
      std::ranges::copy(std::span(source).subspan(size % 5, size), &expected[offset]);
      Data copy(room);
      copier(&copy[offset], std::span(source).subspan(size % 5, size));
      CHECK(copy == expected);
    }
  });
}

BOOST_AUTO_TEST_SUITE(kernels)

BOOST_AUTO_TEST_CASE(the_defined_reductions_are_those_of_the_reference) {
  std::set<std::pair<DataType, RedOpType>> expected;
  for (const auto [type, op] : all_reductions()) {
    expected.emplace(type, op);
  }
  for (std::uint8_t type = 0; DataType{type} <= DataType::opaque; ++type) {
    for (std::uint8_t op = 0; RedOpType{op} <= RedOpType::PREMUL_SUM; ++op) {
      CHECK_EQ(is_defined(RedOpType{op}, DataType{type}),
               expected.contains({DataType{type}, RedOpType{op}}));
    }
  }
}

BOOST_AUTO_TEST_CASE(each_target_has_kernels_of_its_own) {
  std::set<const Kernel*> kernels;
  on_each_target(
      [&] { CHECK(kernels.insert(&find_kernel(DataType::f32, RedOpType::SUM)).second); });
}

BOOST_AUTO_TEST_CASE(each_target_gives_the_bits_of_the_scalar_reference) {
  on_each_target([] {
    std::mt19937_64 random(1);
    for (const Reduction reduction : all_reductions()) {
      // These numbers of ranks use every combination of forms.
      for (const std::size_t ranks : {1U, 2U, 3U, 7U}) {
        for (const std::size_t count : {0U, 1U, 7U, 33U, 1031U}) {
          std::vector<Data> inputs(ranks);
          std::ranges::generate(inputs, [&] { return random_data(reduction.type, count, random); });
          const Data expected = reduce(reduction, inputs);
          report(reduce_by_kernel(reduction, inputs, false) == expected &&
                     reduce_by_kernel(reduction, inputs, true) == expected,
                 {__FILE__, __LINE__}, describe(reduction, count));
        }
      }
    }
  });
}

BOOST_AUTO_TEST_CASE(each_target_widens_and_rounds_every_16_bit_number) {
  std::vector<std::uint16_t> all(1U << 16U);
  std::iota(all.begin(), all.end(), 0);
  const auto as_data = [&] {
    return Data(std::as_bytes(std::span(all)).begin(), std::as_bytes(std::span(all)).end());
  };
  const Data numbers = as_data();
  std::ranges::rotate(all, all.begin() + 1);
  const std::vector<Data> neighbours{numbers, as_data()};  // Their mean is a tie.
  on_each_target([&] {
    for (const DataType type : {DataType::f16, DataType::bf16}) {
      for (const RedOpType op : {RedOpType::AVG, RedOpType::PRODUCT, RedOpType::PREMUL_SUM}) {
        CHECK(reduce_by_kernel({type, op}, neighbours, false) == reduce({type, op}, neighbours));
      }
    }
  });
}

BOOST_AUTO_TEST_CASE(each_target_copies_any_size_at_any_offset) {
  check_copies(copy_bytes, 2040, 2400);
}

BOOST_AUTO_TEST_CASE(each_target_streams_any_size_at_any_offset) {
  check_copies(copy_non_temporal, 0, 300);
}

BOOST_AUTO_TEST_CASE(a_fill_keeps_its_pattern_and_bounds_at_any_offset) {
  const std::uint64_t pattern = 0x0807'0605'0403'0201;
  on_each_target([&] {
    for (std::size_t size = 0; size < 300; ++size) {
      const std::size_t offset = size % 67;
      Data expected(400);
      for (std::size_t at = 0; at < size; ++at) {
        expected[offset + at] = std::as_bytes(std::span(&pattern, 1))[at % sizeof pattern];
      }
      Data filled(400);
      fill_bytes({&filled[offset], size}, pattern, /*bypass_cache=*/size % 3 == 0);
      CHECK(filled == expected);
    }
  });
}

BOOST_AUTO_TEST_CASE(the_default_float_mode_lasts_for_its_scope) {
  const volatile float tiny = 0x1p-30F;
  volatile float inside = 0;
  std::fesetround(FE_UPWARD);
  {
    const DefaultFloatMode mode;
    inside = 1 + tiny;
  }
  const volatile float outside = 1 + tiny;
  std::fesetround(FE_TONEAREST);
  CHECK(inside == 1 && outside > 1);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
