#include "tests/conformance/conformance.hpp"

#include <functional>
#include <future>
#include <mutex>
#include <stdexcept>

namespace test {
namespace {

struct alignas(64) Peak {
  double height;
  int rank;

  friend bool operator==(const Peak&, const Peak&) = default;
};

/// A sum whose function blocks until `opened` is set.
struct BlockingSum {
  std::promise<void> entered;
  std::promise<void> opened;
  std::once_flag once;

  ReduceOp sum() {
    return ReduceOp::custom<int>([this, open = opened.get_future()](int a, int b) {
      std::call_once(once, [this] { entered.set_value(); });
      open.wait();
      return a + b;
    });
  }
};

BOOST_AUTO_TEST_SUITE(custom_reductions)

ON_EVERY_RANK(work_on_structs_with_the_lower_ranks_on_the_left) {
  const auto highest = ReduceOp::custom<Peak>(
      [](const Peak& a, const Peak& b) { return b.height > a.height ? b : a; });
  for (const std::size_t count : {std::size_t{1}, large / 10}) {
    const std::vector own(count, Peak{rank >= size / 2 ? 2.0 : 1.0, rank});
    CHECK(world.all_reduce(std::vector(own), highest).get() ==
          std::vector(count, Peak{2, size / 2}));
    CHECK_EQ(world.scan(std::vector(own), highest).get().back().rank,
             rank >= size / 2 ? size / 2 : 0);
  }
}

ON_EVERY_RANK(may_block_while_traffic_goes_on, .ranks = 2) {
  BlockingSum blocking_sum;
  auto sum = world.all_reduce(std::vector(64, 1), blocking_sum.sum());
  if (rank == 0) {
    blocking_sum.entered.get_future().wait();
  }
  CHECK_EQ(world.keyed(1).all_reduce(std::vector(large, 1)).get(), std::vector(large, size));
  blocking_sum.opened.set_value();
  CHECK_EQ(sum.get(), std::vector(64, size));
}

ON_EVERY_RANK(have_returned_before_a_cancelled_operation_completes, .ranks = 2) {
  BlockingSum blocking_sum;
  auto sum = world.all_reduce(std::vector(64, 1), blocking_sum.sum());
  if (rank == 0) {
    blocking_sum.entered.get_future().wait();
    sum.cancel();
    CHECK(!sum.wait_for(5ms));
  }
  blocking_sum.opened.set_value();
  sum.wait();
  if (rank == 0) {
    CHECK_FAILS(sum, cancelled);
  }
  synchronize();
}

ON_EVERY_RANK(that_throw_fail_the_operation_everywhere, .ranks = 2) {
  const auto broken = ReduceOp::custom<int>(
      [this](int a, int /*b*/) { return rank == 0 ? throw std::domain_error("out of tune") : a; });
  CHECK_FAILS(world.all_reduce(std::vector(20 * large, 1), broken), exception, "out of tune");
  synchronize();
}

ON_EVERY_RANK(are_checked_by_type_and_name, .ranks = 2) {
  const auto add = ReduceOp::custom<int>(std::plus(), rank == 0 ? "add" : "plus");
  CHECK_FAILS(world.all_reduce(1.0F, add), invalid_argument, "of i32", "f32");
  CHECK_FAILS(world.all_reduce(1, RedOpType::CUSTOM), invalid_argument, "without a function");
  CHECK_FAILS([&] { return add.box(); }, invalid_argument, "custom");
  CHECK_FAILS(world.all_reduce(1, add), mismatch, "CUSTOM");
  synchronize();
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
