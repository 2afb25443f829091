// The memory use of the reducer and the hooks. This is a separate program, since it replaces
// `malloc`.

#include "tests/support/model.hpp"

#include <atomic>
#include <cerrno>
#include <limits>

namespace {
constexpr std::size_t unlimited = std::numeric_limits<std::size_t>::max();
std::atomic<std::size_t> allocated_bytes = 0;
std::atomic<std::size_t> max_allocation_bytes = unlimited;
thread_local std::size_t allocations_left = unlimited;
}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" void* __libc_malloc(std::size_t bytes);
extern "C" void* malloc(std::size_t bytes) noexcept {
  if (bytes > max_allocation_bytes || allocations_left == 0) {
    errno = ENOMEM;
    return nullptr;
  }
  --allocations_left;
  allocated_bytes += bytes;
  return __libc_malloc(bytes);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

namespace test {
namespace {

using antiphon::ErrorCode;
using antiphon::GradBucket;
using antiphon::Group;
using Saved = std::vector<std::byte>;

constexpr std::array hooks_with_state{"f16", "int8", "topk", "f16(powersgd)", "postlocalsgd"};

template <class Action>
std::size_t bytes_allocated_by(Action action) {
  const std::size_t before = allocated_bytes;
  action();
  return allocated_bytes - before;
}

/// Runs `action` with `limit` set to `value`. Returns whether it succeeded. A failure must be an
/// `Error` with the code `resource_exhausted`, and not a `std::bad_alloc`.
template <class Limit, class Action>
bool succeeds_with(Limit& limit, std::size_t value, Action action) {
  std::optional<ErrorCode> code;
  bool has_succeeded = false;
  limit = value;
  try {
    action();
    has_succeeded = true;
  } catch (const antiphon::Error& error) {
    code = error.code();
  } catch (const std::bad_alloc&) {
    code.reset();
  }
  limit = unlimited;
  CHECK(has_succeeded || code == ErrorCode::resource_exhausted);
  return has_succeeded;
}

/// Lets `action` make 0, 1, 2, ... allocations until it succeeds, and checks after each failure.
template <class Action, class Check>
void fail_each_allocation(Action action, Check check) {
  std::size_t allowed = 0;
  for (; !succeeds_with(allocations_left, allowed, action); ++allowed) {
    check();
  }
  CHECK(allowed > 0);
}

void train(Model& model) {
  model.step(Floats(model.count(), 0.3F));
  model.reducer.after_update().get();
}

/// A steady step allocates only its futures, operations and coroutines, whatever the model's size.
/// The test has one rank, since a collective of several ranks may allocate working memory.
BOOST_AUTO_TEST_CASE(a_steady_step_allocates_nothing_for_its_data) {
  antiphon::run_local(1, [](const antiphon::Group& world) {
    for (const char* hook :
         {"allreduce", "f16", "bf16", "int8", "topk", "powersgd", "f16(powersgd)", "bf16(topk)"}) {
      Model model(world, {{64, 32'768}}, {.hook = hook});
      const Floats gradient = noise(model.count(), 0);
      const auto bytes_of_a_step = [&] {
        return bytes_allocated_by([&] {
          model.backward(gradient);
          model.reducer.finish_step().get();
        });
      };
      const std::size_t first = bytes_of_a_step();
      const std::size_t steady = bytes_of_a_step();
      BOOST_TEST_MESSAGE(hook << ": " << first << " bytes at first, and then " << steady);
      report(first > 0 && steady < 32'768, {__FILE__, __LINE__}, hook);
    }
  });
}

BOOST_AUTO_TEST_CASE(saving_and_loading_make_one_copy_of_the_state) {
  antiphon::run_local(1, [](const Group& world) {
    for (const char* hook : hooks_with_state) {
      Model model(world, {{256, 1024}, {256, 1024}}, {.hook = hook});
      train(model);
      Saved saved;
      const std::size_t saving = bytes_allocated_by([&] { saved = model.reducer.save_state(); });
      const std::size_t loading = bytes_allocated_by([&] { model.reducer.load_state(saved); });
      BOOST_TEST_MESSAGE(hook << ": " << saved.size() << " bytes, " << saving << ", " << loading);
      report(saved.size() > 2'000'000 && std::max(saving, loading) < saved.size() + 100'000,
             {__FILE__, __LINE__}, hook);
    }
  });
}

BOOST_AUTO_TEST_CASE(saving_and_loading_without_memory_fail_and_change_nothing) {
  antiphon::run_local(1, [](const Group& world) {
    for (const char* hook : hooks_with_state) {
      Model model(world, {{20, 30}, {5}}, {.hook = hook, .first_bucket_bytes = 0});
      train(model);
      const Saved earlier = model.reducer.save_state();
      train(model);
      const Saved current = model.reducer.save_state();
      const auto check_unchanged = [&] { CHECK(model.reducer.save_state() == current); };
      Saved saved;
      fail_each_allocation([&] { saved = model.reducer.save_state(); }, check_unchanged);
      CHECK(saved == current);
      fail_each_allocation([&] { model.reducer.load_state(earlier); }, check_unchanged);
      CHECK(model.reducer.save_state() == earlier);
    }
  });
}

BOOST_AUTO_TEST_CASE(making_a_hook_or_an_array_without_memory_fails) {
  const Floats floats(10);
  fail_each_allocation([] { return antiphon::hooks::parse("f16(powersgd(rank=3))"); }, [] {});
  fail_each_allocation([] { return antiphon::hooks::top_k(); }, [] {});
  fail_each_allocation([&] { return antiphon::DeviceArray().like(floats).count(); }, [] {});
}

BOOST_AUTO_TEST_CASE(a_step_without_memory_fails_and_a_regroup_recovers) {
  antiphon::run_local(1, [](const Group& world) {
    for (const char* hook : {"f16", "int8", "topk", "powersgd", "postlocalsgd(period=1)"}) {
      Model model(world, {{256, 1024}}, {.hook = hook});
      const Floats gradient(model.count(), 1);
      const auto step = [&] {
        model.backward(gradient);
        model.reducer.finish_step().get();
        model.reducer.after_update().get();
      };
      report(!succeeds_with(max_allocation_bytes, 500'000, step), {__FILE__, __LINE__}, hook);
      model.reducer.regroup(world).get();
      step();
    }
  });
}

/// Throws `std::bad_alloc` from one of its members.
struct StarvedHook : antiphon::CommHook {
  explicit StarvedHook(std::string_view member) : failing(member) {}

  antiphon::Future<void> call(std::string_view member) const {
    if (member == failing) {
      throw std::bad_alloc();
    }
    return antiphon::make_ready_future();
  }
  antiphon::Future<void> run(GradBucket /*bucket*/) const override { return call("run"); }
  antiphon::Future<void> after_update(GradBucket /*bucket*/) const override {
    return call("after_update");
  }
  antiphon::Future<void> before_broadcast(GradBucket /*bucket*/) const override {
    return call("before_broadcast");
  }
  std::string name() const override {
    call("name").get();
    return "starved";
  }
  std::unique_ptr<antiphon::HookState> make_state() const override {
    call("make_state").get();
    return nullptr;
  }

  std::string_view failing;
};

BOOST_AUTO_TEST_CASE(a_hook_without_memory_fails_its_call_and_aborts_the_other_ranks) {
  antiphon::run_local(2, [](const Group& world) {
    for (const char* member : {"make_state", "name", "before_broadcast", "run", "after_update"}) {
      const auto two_steps = [&] {
        Model model(world, {{4}}, {.hook = StarvedHook(world.rank() == 0 ? member : "")});
        train(model);
        train(model);
      };
      if (world.rank() == 0) {
        report(!succeeds_with(max_allocation_bytes, unlimited, two_steps), {__FILE__, __LINE__},
               member);
      } else {
        CHECK_FAILS(two_steps, aborted, "out of memory");
      }
      world.barrier().get();
    }
  });
}

}  // namespace
}  // namespace test
