#pragma once

#include "runtime/loop/actor_system.hpp"
#include "runtime/loop/address.hpp"

#include <caf/event_based_actor.hpp>
#include <caf/mailbox_element.hpp>

#include <concepts>
#include <exception>
#include <memory>
#include <optional>
#include <tuple>
#include <utility>

namespace antiphon {

class CafActorBase : public caf::event_based_actor {
 public:
  CafActorBase(caf::actor_config& config, ActorSystem* system)
      : event_based_actor(config), system_(*system) {}

  /// Handles the oldest message in the mailbox. Throws what its handler throws.
  void handle_next_message() {
    system_.resume(*this);
    if (thrown_) {
      std::rethrow_exception(std::exchange(thrown_, nullptr));
    }
  }

 protected:
  /// CAF would end an actor whose handler throws, so the exception is passed around it.
  template <class Function>
  void keep_exception(Function function) noexcept {
    try {
      function();
    } catch (...) {
      thrown_ = std::current_exception();
    }
  }

 private:
  ActorSystem& system_;
  std::exception_ptr thrown_;
};

template <class State, class ActorAddress>
class CafActor;

/// A CAF actor whose state is a `State`, and whose behaviour is `State::on(Message&)` for each
/// message that its address takes. This keeps CAF's headers out of the files that define handlers.
///
/// Once `State::is_halted()`, the actor ignores all messages but those that are `HandledAfterHalt`.
template <class State, class... Messages>
class CafActor<State, Address<Messages...>> final : public CafActorBase {
 public:
  using CafActorBase::CafActorBase;

  /// It can be given to other actors before this one has been started.
  [[nodiscard]] Address<Messages...> address_on(Loop& loop) const noexcept {
    return {loop, handlers_};
  }

  template <class... Arguments>
  void start(Arguments&&... arguments) {
    state_.emplace(std::forward<Arguments>(arguments)...);
  }
  /// Destroys the state. No message may be pending.
  void stop() noexcept { state_.reset(); }

  /// For an actor that is not on the loop: has it handle `message` on the calling thread.
  template <class Message>
  void handle_now(Message message, bool use_mailbox) {
    if (use_mailbox) {
      enqueue_message(*this, std::move(message));
      handle_next_message();
    } else {
      handle(message);
    }
  }

  caf::behavior make_behavior() override {
    return {[this](Messages& message) { keep_exception([&] { handle(message); }); }...};
  }

 private:
  template <class Message>
  void handle(Message& message) {
    if (std::derived_from<Message, message::HandledAfterHalt> || !state_->is_halted()) {
      state_->on(message);
    }
  }

  template <class Message>
  static void call(CafActorBase& actor, void* storage) {
    const auto destroy = [](Message* message) { std::destroy_at(message); };
    const std::unique_ptr<Message, decltype(destroy)> message(static_cast<Message*>(storage));
    static_cast<CafActor&>(actor).handle(*message);
  }

  template <class Message>
  static void enqueue_message(CafActorBase& actor, Message&& message) {
#if CAF_MAJOR_VERSION == 0
    auto element = caf::make_mailbox_element(nullptr, caf::make_message_id(), {},
                                             std::forward<Message>(message));
#else
    auto element =
        caf::make_mailbox_element(nullptr, caf::make_message_id(), std::forward<Message>(message));
#endif
    static_cast<caf::abstract_actor&>(actor).enqueue(std::move(element), nullptr);
  }

  std::optional<State> state_;
  const std::tuple<Handler<Messages>...> handlers_{
      Handler<Messages>{this, &call<Messages>, &enqueue_message<Messages>}...};
};

}  // namespace antiphon
