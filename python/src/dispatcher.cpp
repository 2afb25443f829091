#include "python/src/dispatcher.hpp"

#include "python/src/queue.hpp"

#include <condition_variable>
#include <list>
#include <mutex>

namespace antiphon::python {
namespace {

/// It has at most one entry for each pending operation, continuation or hook call.
struct TaskQueue {
  std::mutex mutex;
  std::condition_variable has_task;
  std::list<DispatcherTask> tasks;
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

/// Holds a task in a list node, so that posting it from a library thread needs no allocation.
struct Poster final : detail::Listener {
  explicit Poster(DispatcherTask task) { node.push_back(std::move(task)); }

  void notify() noexcept override {
    const std::scoped_lock lock(posted->mutex);
    posted->tasks.splice(posted->tasks.end(), node);
    posted->has_task.notify_one();
  }

  std::list<DispatcherTask> node;
};

}  // namespace

void post(DispatcherTask task) { Poster(std::move(task)).notify(); }

void post_after(detail::State& state, DispatcherTask task) {
  const auto poster = std::make_shared<Poster>(std::move(task));
  if (!state.subscribe(poster)) {
    poster->notify();
  }
}

void bind_dispatcher(nb::module_& module) {
  module.def("reset_dispatcher", [] { posted = new TaskQueue; });
  // Posts `callback` behind the callbacks of all operations that have completed.
  module.def("post", [](nb::object callback) {
    Queue::advance_all();
    post(task_calling(std::move(callback)));
  });
  // The dispatcher also starts the deferred operations, and keeps their deadlines.
  module.def("next_callback", [] {
    const DispatcherTask task = take_task(Queue::advance_all());
    return task ? hang_if_finalizing(std::cref(task)) : nb::tuple();
  });
}

}  // namespace antiphon::python
