#pragma once

#include "runtime/loop/scheduler.hpp"

#include <caf/action.hpp>
#include <caf/actor_clock.hpp>
#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/detail/actor_system_access.hpp>
#include <caf/disposable.hpp>
#include <caf/resumable.hpp>
#include <caf/scheduler.hpp>

#include <memory>
#include <optional>

namespace antiphon {

/// An actor system of CAF 1.x whose actors queue up in a `Scheduler`. CAF still starts two threads
/// of its own, for printing and for detached actors, which only ever sleep.
class ActorSystem {
 public:
  explicit ActorSystem(Scheduler& scheduler) : owner_(scheduler) {
    system_.emplace(config_, &set_up, this).await_actors_before_shutdown(false);
  }

  [[nodiscard]] caf::actor_system& get() noexcept { return *system_; }
  auto resume(caf::resumable& actor, std::size_t messages) {
    return actor.resume(coordinator_, messages);
  }
  void end() noexcept { system_.reset(); }

 private:
  /// CAF's own has a thread. Deadlines live in the loop, so this one need not go.
  class StoppedClock final : public caf::actor_clock {
   public:
    [[nodiscard]] time_point now() const noexcept override { return {}; }
    caf::disposable schedule(time_point /*time*/, caf::action /*action*/) override { return {}; }
  };

  class Coordinator final : public caf::scheduler {
   public:
    explicit Coordinator(Scheduler& owner) noexcept : owner_(owner) {}

   private:
    void schedule(caf::resumable* actor) override { owner_.enqueue(actor); }
    void delay(caf::resumable* actor) override { owner_.enqueue(actor); }
    void start() override {}

    void stop() override {
      while (owner_.run()) {
      }
    }

    Scheduler& owner_;
  };

  static void set_up(caf::actor_system& system, caf::actor_system_config& /*config*/, void* self) {
    auto& own = *static_cast<ActorSystem*>(self);
    auto coordinator = std::make_unique<Coordinator>(own.owner_);
    own.coordinator_ = coordinator.get();
    caf::detail::actor_system_access access(system);
    access.clock(std::make_unique<StoppedClock>());
    access.scheduler(std::move(coordinator));
  }

  Scheduler& owner_;
  caf::actor_system_config config_;
  Coordinator* coordinator_ = nullptr;  ///< The system's.
  std::optional<caf::actor_system> system_;
};

}  // namespace antiphon
