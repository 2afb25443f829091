#pragma once

#include <functional>
#include <memory>

// NOLINTBEGIN(readability-identifier-naming)
namespace caf {
class actor_system;
class resumable;
}  // namespace caf
// NOLINTEND(readability-identifier-naming)

namespace antiphon {

/// A CAF actor system without scheduler threads. Its actors run only when `resume` is called.
class ActorSystem {
 public:
  ActorSystem();
  ActorSystem(const ActorSystem&) = delete;
  ActorSystem& operator=(const ActorSystem&) = delete;
  ~ActorSystem();

  /// Calls `action`, which may spawn actors, and initialises them. For any thread.
  void spawn(const std::function<void(caf::actor_system&)>& action);

  /// Has `actor` handle one message from its mailbox, on the calling thread.
  void resume(caf::resumable& actor);

 private:
  class Coordinator;
  struct Parts;

  std::unique_ptr<Parts> parts_;
};

}  // namespace antiphon
