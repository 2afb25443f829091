#include "tests/conformance/conformance.hpp"

#include <atomic>
#include <functional>
#include <future>
#include <mutex>
#include <stdexcept>
#include <thread>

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

ON_EVERY_RANK(run_on_the_waiting_thread_unless_its_wait_has_a_deadline, .ranks = 2) {
  const auto has_run_here = std::make_shared<std::atomic<int>>(0);
  const auto sum =
      ReduceOp::custom<int>([has_run_here, waiter = std::this_thread::get_id()](int a, int b) {
        *has_run_here = std::this_thread::get_id() == waiter ? 1 : 0;
        return a + b;
      });
  for (int round = 0; round < 20; ++round) {
    int value = 1;
    auto done = world.all_reduce(value, sum);
    CHECK(done.wait_for(1h));
    CHECK_EQ(has_run_here->load(), 0);
  }
  // If the background thread takes a turn first, a completion thread runs the function.
  const auto repeat_until_run_here = [&](auto reduce) {
    for (int ranks = 0; ranks == 0; ranks = world.all_reduce(has_run_here->load()).get()) {
      CHECK_EQ(reduce(), size);
    }
  };
  repeat_until_run_here([&] { return world.all_reduce(1, sum).get(); });
  repeat_until_run_here([&] {
    int value = 1;
    world.all_reduce(value, sum).get();
    return value;
  });
}

ON_EVERY_RANK(may_block_until_another_branch_of_the_wait_has_run, .ranks = 2) {
  BlockingSum blocking_sum;
  Promise<void> is_blocked;
  auto opens = is_blocked.get_future().then([&] { blocking_sum.opened.set_value(); });
  const std::jthread reports([&] {
    if (rank == 0) {
      blocking_sum.entered.get_future().wait();
    }
    is_blocked.set_value();
  });
  std::vector values(64, 1);
  when_all(std::move(opens), world.all_reduce(values, blocking_sum.sum())).get();
  CHECK_EQ(values, std::vector(64, size));
}

ON_EVERY_RANK(do_not_run_inside_a_continuation_that_waits_for_them, .ranks = 2) {
  const auto reduce_and_wait = [this] {
    const auto sum = ReduceOp::custom<int>([waiter = std::this_thread::get_id()](int a, int b) {
      return std::this_thread::get_id() == waiter ? -100 : a + b;
    });
    return world.all_reduce(1, sum).get();
  };
  CHECK_EQ(world.barrier().then(reduce_and_wait).get(), size);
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
