#include "runtime/loop/actor_system.hpp"

#include "runtime/system/thread.hpp"

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/config.hpp>
#include <caf/resumable.hpp>

#include <cstddef>
#include <future>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#if CAF_MAJOR_VERSION == 0
#include <caf/detail/simple_actor_clock.hpp>
#include <caf/execution_unit.hpp>
#include <caf/scheduler/abstract_coordinator.hpp>
#else
#include <caf/actor_clock.hpp>
#include <caf/detail/actor_system_access.hpp>
#include <caf/scheduler.hpp>
#endif

namespace antiphon {
namespace {

/// The actors that CAF has scheduled while this thread starts or ends actors. Null on any other
/// thread, since the sender of a message there resumes the actor itself.
thread_local std::vector<caf::resumable*>* scheduled_actors = nullptr;

/// CAF's scheduler hook. `actor` holds one reference for the scheduler.
void schedule_actor(caf::resumable* actor) {
  if (scheduled_actors != nullptr) {
    scheduled_actors->push_back(actor);
  } else {
    caf::intrusive_ptr_release(actor);
  }
}

template <class Context>
void run_scheduled_actors(Context* context) {
  while (scheduled_actors != nullptr && !scheduled_actors->empty()) {
    caf::resumable* const actor = scheduled_actors->back();
    scheduled_actors->pop_back();
    actor->resume(context, std::numeric_limits<std::size_t>::max());
    caf::intrusive_ptr_release(actor);
  }
}

void collecting_scheduled_actors(const std::function<void()>& action) {
  struct Collector {
    Collector() noexcept { scheduled_actors = &actors; }
    ~Collector() { scheduled_actors = nullptr; }
    std::vector<caf::resumable*> actors;
  };
  const Collector collector;
  action();
}

/// Creating a system, spawning in it and destroying it each bind CAF's logger to the calling
/// thread. That would replace a host program's logger, and hang the system's destructor on any
/// other thread. So each runs on a temporary thread.
void on_temporary_thread(const std::function<void()>& action) {
  std::packaged_task<void()> task([&] { collecting_scheduled_actors(action); });
  auto done = task.get_future();
  start_thread("antiphon-caf", std::ref(task)).join();
  done.get();
}

}  // namespace

// Deadlines are kept by the loop, so CAF gets a clock that stands still and needs no thread.
#if CAF_MAJOR_VERSION == 0

class ActorSystem::Coordinator final : public caf::scheduler::abstract_coordinator,
                                       public caf::execution_unit {
 public:
  explicit Coordinator(caf::actor_system& system)
      : abstract_coordinator(system), execution_unit(&system) {}

 private:
  class StoppedClock final : public caf::detail::simple_actor_clock {
   public:
    [[nodiscard]] time_point now() const noexcept override { return time_point::min(); }
  };

  void exec_later(caf::resumable* actor) override { schedule_actor(actor); }
  void enqueue(caf::resumable* actor) override { schedule_actor(actor); }
  // The base class would start a printer actor, on a thread of its own.
  void start() override {}
  void stop() override { run_scheduled_actors(this); }
  [[nodiscard]] bool detaches_utility_actors() const override { return false; }
  caf::actor_clock& clock() noexcept override { return clock_; }

  StoppedClock clock_;
};

struct ActorSystem::Parts {
  Parts() {
    config.module_factories.emplace_back(
        [this](caf::actor_system& owner) { return coordinator = new Coordinator(owner); });
    system.emplace(config).await_actors_before_shutdown(false);
  }

  caf::actor_system_config config;
  Coordinator* coordinator = nullptr;  ///< Owned by `system`.
  std::optional<caf::actor_system> system;
};

#else

class ActorSystem::Coordinator final : public caf::scheduler {
 private:
  void schedule(caf::resumable* actor) override { schedule_actor(actor); }
  void delay(caf::resumable* actor) override { schedule_actor(actor); }
  void start() override {}
  void stop() override { run_scheduled_actors(this); }
};

// CAF 1.x still starts two threads, for printing and for detached actors. They only sleep.
struct ActorSystem::Parts {
  class StoppedClock final : public caf::actor_clock {
   public:
    [[nodiscard]] time_point now() const noexcept override { return {}; }
    caf::disposable schedule(time_point /*time*/, caf::action /*action*/) override { return {}; }
  };

  Parts() { system.emplace(config, &install, this).await_actors_before_shutdown(false); }

  static void install(caf::actor_system& owner, caf::actor_system_config& /*config*/, void* self) {
    auto scheduler = std::make_unique<Coordinator>();
    static_cast<Parts*>(self)->coordinator = scheduler.get();
    caf::detail::actor_system_access access(owner);
    access.clock(std::make_unique<StoppedClock>());
    access.scheduler(std::move(scheduler));
  }

  caf::actor_system_config config;
  Coordinator* coordinator = nullptr;  ///< Owned by `system`.
  std::optional<caf::actor_system> system;
};

#endif

ActorSystem::ActorSystem() {
  on_temporary_thread([this] {
    parts_ = std::make_unique<Parts>();
    run_scheduled_actors(parts_->coordinator);
  });
}

ActorSystem::~ActorSystem() {
  const auto destroy = [this] { parts_.reset(); };
  try {
    on_temporary_thread(std::ref(destroy));
  } catch (const std::exception&) {
    collecting_scheduled_actors(std::ref(destroy));  // No thread could be started.
  }
}

void ActorSystem::spawn(const std::function<void(caf::actor_system&)>& action) {
  on_temporary_thread([&] {
    action(*parts_->system);
    run_scheduled_actors(parts_->coordinator);
  });
}

void ActorSystem::resume(caf::resumable& actor) { actor.resume(parts_->coordinator, 1); }

}  // namespace antiphon
