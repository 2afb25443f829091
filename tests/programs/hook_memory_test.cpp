// A program of its own, since it replaces `malloc`.

#include "tests/support/model.hpp"

#include <atomic>

namespace {
std::atomic<std::size_t> allocated_bytes = 0;
}

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" void* __libc_malloc(std::size_t bytes);
extern "C" void* malloc(std::size_t bytes) noexcept {
  allocated_bytes += bytes;
  return __libc_malloc(bytes);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

namespace test {
namespace {

/// What a steady step allocates: its futures, operations and coroutines, whatever the model's size.
/// On one rank, since between several a collective may take working memory of its own.
BOOST_AUTO_TEST_CASE(a_steady_step_allocates_nothing_for_its_data) {
  antiphon::run_local(1, [](const antiphon::Group& world) {
    for (const char* hook :
         {"allreduce", "f16", "bf16", "int8", "topk", "powersgd", "f16(powersgd)", "bf16(topk)"}) {
      Model model(world, {{64, 32'768}}, {.hook = hook});
      const Floats gradient = noise(model.count(), 0);
      const auto bytes_of_a_step = [&] {
        const std::size_t before = allocated_bytes;
        model.backward(gradient);
        model.reducer.finish_step().get();
        return allocated_bytes - before;
      };
      const std::size_t first = bytes_of_a_step();
      const std::size_t steady = bytes_of_a_step();
      BOOST_TEST_MESSAGE(hook << ": " << first << " bytes at first, and then " << steady);
      report(first > 0 && steady < 32'768, {__FILE__, __LINE__}, hook);
    }
  });
}

}  // namespace
}  // namespace test
