#include "runtime/loop/scheduler.hpp"

#include "runtime/system/insist.hpp"
#include "runtime/system/thread.hpp"

#include <caf/config.hpp>

#if CAF_MAJOR_VERSION == 0
#include "runtime/loop/actor_system_0_17.hpp"
#else
#include "runtime/loop/actor_system_1.hpp"
#endif

#include <future>
#include <utility>

namespace antiphon {
namespace {

// Together these bound the time between two polls of the links.
constexpr std::size_t messages_per_resume = 16;
constexpr int resumes_per_run = 8;

/// Making a system, spawning in it and ending it each bind CAF's logger to the calling thread. That
/// would displace a host program's own, and hang the system's destructor on any other thread. So
/// they run on a thread that ends with them.
void on_scratch_thread(std::function<void()> action) {
  std::packaged_task<void()> task(std::move(action));
  auto done = task.get_future();
  start_thread("antiphon-caf", std::ref(task)).join();
  done.get();
}

}  // namespace

Scheduler::Scheduler() {
  on_scratch_thread([this] { system_ = std::make_unique<ActorSystem>(*this); });
}

Scheduler::~Scheduler() { stop(); }

void Scheduler::set_up(const std::function<void(caf::actor_system&)>& spawn) {
  on_scratch_thread([&] { spawn(system_->get()); });
}

void Scheduler::leave_mail(Send send) {
  const std::scoped_lock lock(remote_mutex_);
  insist([&] { remote_.push_back(std::move(send)); });
  remote_pending_.store(true);
}

void Scheduler::deliver_mail() {
  if (has_remote_work()) {
    const std::scoped_lock lock(remote_mutex_);
    for (const Send& send : remote_) {
      send();
    }
    remote_.clear();
    remote_pending_.store(false);
  }
}

void Scheduler::enqueue(caf::resumable* actor) {
  insist([&] { local_.push_back(actor); });
}

bool Scheduler::run() {
  deliver_mail();
  int resumed = 0;
  for (; resumed < resumes_per_run && has_local_work(); ++resumed) {
    courier_ != nullptr ? std::exchange(courier_, nullptr)->deliver() : resume_next();
  }
  return resumed > 0;
}

void Scheduler::resume_next() {
  caf::resumable* actor = local_.front();
  local_.erase(local_.begin());
  is_resuming_ = true;
  const auto outcome = system_->resume(*actor, messages_per_resume);
  is_resuming_ = false;
  // A queued actor holds one reference.
  if (outcome == caf::resumable::resume_later) {
    enqueue(actor);
  } else {
    caf::intrusive_ptr_release(actor);
  }
}

void Scheduler::stop() noexcept {
  try {
    if (system_) {
      on_scratch_thread([this] { end_system(); });
    }
  } catch (const std::exception&) {
    end_system();  // Out of threads.
  }
}

void Scheduler::end_system() noexcept {
  system_->end();  // It runs its last actors through `system_`.
  system_.reset();
}

}  // namespace antiphon
