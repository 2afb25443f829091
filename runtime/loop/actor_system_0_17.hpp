#pragma once

#include "runtime/loop/scheduler.hpp"

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/detail/simple_actor_clock.hpp>
#include <caf/execution_unit.hpp>
#include <caf/resumable.hpp>
#include <caf/scheduler/abstract_coordinator.hpp>

#include <optional>

namespace antiphon {

/// An actor system of CAF 0.17 whose actors queue up in a `Scheduler`.
class ActorSystem {
 public:
  explicit ActorSystem(Scheduler& scheduler) {
    config_.module_factories.emplace_back([&](caf::actor_system& system) {
      return coordinator_ = new Coordinator(system, scheduler);
    });
    system_.emplace(config_).await_actors_before_shutdown(false);
  }

  [[nodiscard]] caf::actor_system& get() noexcept { return *system_; }
  auto resume(caf::resumable& actor, std::size_t messages) {
    return actor.resume(coordinator_, messages);
  }
  void end() noexcept { system_.reset(); }

 private:
  /// CAF reads its clock for every round of messages. Deadlines live in the loop, so it need not
  /// go.
  class StoppedClock final : public caf::detail::simple_actor_clock {
   public:
    [[nodiscard]] time_point now() const noexcept override { return time_point::min(); }
  };

  class Coordinator final : public caf::scheduler::abstract_coordinator,
                            public caf::execution_unit {
   public:
    Coordinator(caf::actor_system& system, Scheduler& owner)
        : abstract_coordinator(system), execution_unit(&system), owner_(owner) {}

   private:
    void exec_later(caf::resumable* actor) override { owner_.enqueue(actor); }
    void enqueue(caf::resumable* actor) override { owner_.enqueue(actor); }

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

  caf::actor_system_config config_;
  Coordinator* coordinator_ = nullptr;  ///< The system's.
  std::optional<caf::actor_system> system_;
};

}  // namespace antiphon
