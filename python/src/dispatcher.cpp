#include "python/src/dispatcher.hpp"

#include "python/src/queue.hpp"

#include <condition_variable>
#include <deque>
#include <mutex>

namespace antiphon::python {
namespace {

/// It has at most one entry for each pending operation, continuation or hook call.
struct TaskQueue {
  std::mutex mutex;
  std::condition_variable has_task;
  std::deque<DispatcherTask> tasks;
};

/// Never destroyed. A forked child gets a new queue, since the old mutex may be locked forever.
TaskQueue* posted = nullptr;

/// The next task, or null if there is none by `deadline`.
DispatcherTask take_task(TimePoint deadline) {
  std::optional<WithoutGil> released;  // The GIL is taken back only after the mutex is unlocked.
  std::unique_lock lock(posted->mutex);
  if (posted->tasks.empty()) {
    released.emplace();
    if (!posted->has_task.wait_until(lock, deadline, [] { return !posted->tasks.empty(); })) {
      return nullptr;
    }
  }
  DispatcherTask task = std::move(posted->tasks.front());
  posted->tasks.pop_front();
  return task;
}

}  // namespace

void post(DispatcherTask task) noexcept {
  const std::scoped_lock lock(posted->mutex);
  posted->tasks.push_back(std::move(task));
  posted->has_task.notify_one();
}

void post_after(detail::State& state, DispatcherTask task) {
  struct Poster final : detail::Listener {
    void notify() noexcept override { post(std::move(task)); }
    DispatcherTask task;
  };
  const auto poster = std::make_shared<Poster>();
  poster->task = std::move(task);
  if (!state.subscribe(poster)) {
    poster->notify();
  }
}

void bind_dispatcher(nb::module_& module) {
  module.def("reset_dispatcher", [] { posted = new TaskQueue; });
  module.def("post", [](nb::object callback) { post(task_calling(std::move(callback))); });
  // The dispatcher also starts the deferred operations, and keeps their deadlines.
  module.def("next_callback", [] {
    const DispatcherTask task = take_task(Queue::advance_all());
    return task ? hang_if_finalizing(std::cref(task)) : nb::tuple();
  });
}

}  // namespace antiphon::python
