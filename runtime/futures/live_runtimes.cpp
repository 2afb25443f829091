#include "runtime/futures/live_runtimes.hpp"

#include "runtime/futures/completion_pool.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <mutex>

namespace antiphon {
namespace {

struct RuntimeList {
  struct Entry {
    const detail::Host* address;
    std::weak_ptr<detail::Host> runtime;
  };

  std::mutex mutex;
  std::vector<Entry> entries;
};

/// Never destroyed, since exit handlers and static objects use it in any order.
RuntimeList& runtime_list() {
  static RuntimeList* list = [] {
    pthread_atfork(nullptr, nullptr, [] { list = new RuntimeList; });
    return new RuntimeList;
  }();
  return *list;
}

enum class ExitStatus : std::uint8_t { running, success, failure };
std::atomic<ExitStatus> exit_status = ExitStatus::running;

// This runs after the destructors of the program's static objects, which may still communicate.
// After an exit status other than 0 it does nothing, so that the peers see this rank as lost.
[[gnu::destructor]] void finish_runtimes_at_exit() {
  if (exit_status.load() == ExitStatus::success) {
    std::ranges::for_each(live_runtimes(), &detail::Host::finish_at_exit);
  }
}

}  // namespace

void add_live_runtime(const std::shared_ptr<detail::Host>& runtime) {
  const std::scoped_lock lock(runtime_list().mutex);
  runtime_list().entries.push_back({runtime.get(), runtime});
  runtime->completion_pool().start_monitor(runtime);
}

void remove_live_runtime(const detail::Host& runtime) noexcept {
  const std::scoped_lock lock(runtime_list().mutex);
  std::erase_if(runtime_list().entries,
                [&](const auto& entry) { return entry.address == &runtime; });
}

std::vector<std::shared_ptr<detail::Host>> live_runtimes() {
  std::vector<std::shared_ptr<detail::Host>> runtimes;
  const std::scoped_lock lock(runtime_list().mutex);
  runtimes.reserve(runtime_list().entries.size());
  for (const RuntimeList::Entry& entry : runtime_list().entries) {
    if (auto runtime = entry.runtime.lock()) {
      runtimes.push_back(std::move(runtime));
    }
  }
  return runtimes;
}

void watch_exit_status() noexcept {
  on_exit([](int status,
             void*) { exit_status = status == 0 ? ExitStatus::success : ExitStatus::failure; },
          nullptr);
}

bool is_exiting_with_failure() noexcept { return exit_status.load() == ExitStatus::failure; }

}  // namespace antiphon
