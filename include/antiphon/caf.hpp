#pragma once

/// @file
/// Results as messages, for a program's own CAF actors. It needs CAF 0.17.6 or 1.x: the same copy
/// as the library was built with.
///
/// With CAF 1.x, pass `caf::id_block::antiphon` to `CAF_MAIN`. That block has the `SharedResult`s
/// of the library's own types. Add any other to a block of your own:
///
///     CAF_ADD_TYPE_ID(my_project, (antiphon::SharedResult<std::vector<float>>))
///
/// The library takes 64 type IDs from 4000, or from the CMake option ANTIPHON_CAF_FIRST_TYPE_ID.
/// Register blocks with higher IDs before the first `launch`, since CAF's table must not grow while
/// actors run.

#include <antiphon/antiphon.hpp>
#include <antiphon/detail/caf_types.hpp>

#include <caf/actor.hpp>
#include <caf/actor_cast.hpp>
#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/attachable.hpp>
#include <caf/send.hpp>
#if CAF_MAJOR_VERSION > 0
#include <caf/anon_mail.hpp>
#endif

#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

namespace antiphon {

/// A `Result` in a form that CAF can carry within a process: copies of it share one value.
template <class T = void>
class SharedResult {
 public:
  /// An empty result, which CAF needs for its messages.
  SharedResult() = default;
  explicit SharedResult(Result<T> result)
      : result_(std::make_shared<Result<T>>(std::move(result))) {}

  Result<T>& operator*() const {
    if (!result_) {
      detail::throw_misuse("SharedResult", "it is empty: default-constructed or moved from");
    }
    return *result_;
  }
  Result<T>* operator->() const { return &**this; }

 private:
  std::shared_ptr<Result<T>> result_;
};

namespace detail {

/// Keeps an actor alive until its result has been sent. If the actor exits first, this releases it,
/// so that no handle outlives the actor system.
template <class Handle>
class ActorHandle {
 public:
  explicit ActorHandle(Handle actor) : actor_(std::move(actor)) {}

  static void observe_exit(const std::shared_ptr<ActorHandle>& self, const Handle& actor) {
    caf::actor_cast<caf::abstract_actor*>(actor)->attach(std::make_unique<ExitObserver>(self));
  }

  /// Cancels `awaited` when the actor exits, or now if it has exited.
  void cancel_on_exit(const std::shared_ptr<State>& awaited) {
    std::unique_lock lock(mutex_);
    awaited_ = awaited;
    if (!actor_) {
      lock.unlock();
      State::cancel_and_requeue(awaited);
    }
  }

  template <class... Parts>
  void deliver(Parts&&... parts) {
    const std::scoped_lock lock(mutex_);
    if (const Handle actor = std::exchange(actor_, Handle())) {
#if CAF_MAJOR_VERSION == 0
      caf::anon_send(actor, std::forward<Parts>(parts)...);
#else
      caf::anon_mail(std::forward<Parts>(parts)...).send(actor);
#endif
      caf::actor_cast<caf::abstract_actor*>(actor)->detach(
          {caf::attachable::token::anonymous, this});
    }
  }

 private:
  class ExitObserver final : public caf::attachable {
   public:
    explicit ExitObserver(std::shared_ptr<ActorHandle> recipient)
        : recipient_(std::move(recipient)) {}

   private:
    void actor_exited(const caf::error& /*reason*/, ActorContext* /*context*/) override {
      recipient_->on_actor_exit();
    }
    bool matches(const token& what) override { return what.ptr == recipient_.get(); }

    std::shared_ptr<ActorHandle> recipient_;
  };

  void on_actor_exit() {
    std::unique_lock lock(mutex_);
    actor_ = Handle();
    const auto state = awaited_.lock();
    lock.unlock();
    if (state) {
      detail::State::cancel_and_requeue(state);
    }
  }

  // Recursive, since dropping the last handle ends the actor inside that call.
  std::recursive_mutex mutex_;
  Handle actor_;
  std::weak_ptr<State> awaited_;
};

}  // namespace detail

/// Once `future` has succeeded or failed, sends `actor` the message `(labels..., SharedResult<T>)`.
/// The actor stays alive until then. If the actor exits first, the future is cancelled but not
/// waited for. So move buffers into the operation, or keep a `Scope` next to them.
template <class T, class Handle, class... Labels>
void send_result(Future<T> future, const Handle& actor, Labels... labels) {
  if (!actor) {
    detail::throw_misuse("send_result", "`actor` is null");
  }
  const auto recipient = std::make_shared<detail::ActorHandle<Handle>>(actor);
  detail::ActorHandle<Handle>::observe_exit(recipient, actor);
  const Future<void> sent = future.via({}).then_result(
      [recipient, ... labels = std::move(labels)](Result<T> result) mutable {
        recipient->deliver(std::move(labels)..., SharedResult<T>(std::move(result)));
      });
  recipient->cancel_on_exit(detail::Access::state(sent));
}

}  // namespace antiphon

template <class T>
struct caf::allowed_unsafe_message_type<antiphon::SharedResult<T>> : std::true_type {};

#if CAF_MAJOR_VERSION > 0
// clang-format off
CAF_BEGIN_TYPE_ID_BLOCK(antiphon, ::antiphon::detail::first_public_type_id)
  CAF_ADD_TYPE_ID(antiphon, (antiphon::SharedResult<void>))
  CAF_ADD_TYPE_ID(antiphon, (antiphon::SharedResult<antiphon::Status>))
  CAF_ADD_TYPE_ID(antiphon, (antiphon::SharedResult<antiphon::Envelope>))
  CAF_ADD_TYPE_ID(antiphon, (antiphon::SharedResult<antiphon::Message>))
  CAF_ADD_TYPE_ID(antiphon, (antiphon::SharedResult<std::optional<antiphon::Message>>))
  CAF_ADD_TYPE_ID(antiphon, (antiphon::SharedResult<std::vector<antiphon::Status>>))
  CAF_ADD_TYPE_ID(antiphon, (antiphon::SharedResult<antiphon::Group>))
  CAF_ADD_TYPE_ID(antiphon, (antiphon::SharedResult<std::optional<antiphon::Group>>))
  CAF_ADD_TYPE_ID(antiphon, (antiphon::SharedResult<antiphon::LostRank>))
  CAF_ADD_TYPE_ID(antiphon, (antiphon::SharedResult<antiphon::Decision>))
  CAF_ADD_TYPE_ID(antiphon, (antiphon::SharedResult<antiphon::RegroupResult>))
CAF_END_TYPE_ID_BLOCK(antiphon)
// clang-format on
#endif
