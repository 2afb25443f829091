#include "runtime/scheduler.hpp"

#include "runtime/insist.hpp"
#include "runtime/thread.hpp"

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/detail/simple_actor_clock.hpp>
#include <caf/execution_unit.hpp>
#include <caf/resumable.hpp>
#include <caf/scheduler/abstract_coordinator.hpp>

#include <future>

namespace antiphon {
namespace {

// Together these bound the time between two polls of the links.
constexpr std::size_t messages_per_resume = 16;
constexpr int resumes_per_run = 8;

/// CAF reads its clock for every round of messages. Deadlines live in the loop, so it need not go.
class StoppedClock final : public caf::detail::simple_actor_clock {
 public:
  [[nodiscard]] time_point now() const noexcept override { return time_point::min(); }
};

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

class Scheduler::Coordinator final : public caf::scheduler::abstract_coordinator,
                                     public caf::execution_unit {
 public:
  Coordinator(caf::actor_system& system, Scheduler& owner)
      : abstract_coordinator(system), execution_unit(&system), owner_(owner) {
    owner.context_ = this;
  }

 private:
  void exec_later(caf::resumable* actor) override {
    insist([&] { owner_.local_.push_back(actor); });
  }

  void enqueue(caf::resumable* actor) override { exec_later(actor); }

  // The base class would start a printer actor, on a thread of its own.
  void start() override {}

  void stop() override {
    while (owner_.run()) {
    }
  }

  [[nodiscard]] bool detaches_utility_actors() const override { return false; }
  caf::actor_clock& clock() noexcept override { return clock_; }

  Scheduler& owner_;
  StoppedClock clock_;
};

struct Scheduler::System {
  explicit System(Scheduler& owner) : system(configured(owner)) {
    system.await_actors_before_shutdown(false);
  }

  caf::actor_system_config& configured(Scheduler& owner) {
    config.module_factories.emplace_back(
        [&owner](caf::actor_system& host) { return new Coordinator(host, owner); });
    return config;
  }

  caf::actor_system_config config;
  caf::actor_system system;
};

Scheduler::Scheduler() {
  on_scratch_thread([this] { system_ = std::make_unique<System>(*this); });
}

Scheduler::~Scheduler() { stop(); }

void Scheduler::set_up(const std::function<void(caf::actor_system&)>& spawn) {
  on_scratch_thread([&] { spawn(system_->system); });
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
      send(context_);
    }
    remote_.clear();
    remote_pending_.store(false);
  }
}

bool Scheduler::run() {
  deliver_mail();
  int resumed = 0;
  for (; resumed < resumes_per_run && !local_.empty(); ++resumed) {
    caf::resumable* actor = local_.front();
    local_.erase(local_.begin());
    // A queued actor holds one reference.
    if (actor->resume(context_, messages_per_resume) == caf::resumable::resume_later) {
      insist([&] { local_.push_back(actor); });
    } else {
      caf::intrusive_ptr_release(actor);
    }
  }
  return resumed > 0;
}

void Scheduler::stop() noexcept {
  try {
    if (system_) {
      on_scratch_thread([this] { system_.reset(); });
    }
  } catch (const std::exception&) {
    system_.reset();  // Out of threads.
  }
}

}  // namespace antiphon
