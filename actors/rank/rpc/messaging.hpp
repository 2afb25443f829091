#pragma once

#include "actors/rank/matching/receiver.hpp"

#include <functional>

namespace antiphon {

/// Runs the sends and receives that are children of another operation. Each of them ends in
/// `RequestTable::next_ended_child`.
class Messaging {
 public:
  Messaging(RankState& state, Receiver& receiver, std::function<Sender&(PeerId)> sender_to)
      : requests_(state.requests), receiver_(receiver), sender_to_(std::move(sender_to)) {}

  [[nodiscard]] Receiver& receiver() const noexcept { return receiver_; }

  // `owner` keeps the child alive.
  void post(SendOperation& child, Operation& parent, std::shared_ptr<detail::State> owner) {
    requests_.add_child(child, parent, std::move(owner));
    sender_to_(child.to).post(child);
  }
  void post(ReceiveOperation& child, Operation& parent, std::shared_ptr<detail::State> owner) {
    requests_.add_child(child, parent, std::move(owner));
    child.message.reset();
    receiver_.post(child);
  }

  // These do nothing to a child that has ended.
  void interrupt(SendOperation& child, const Error& error) {
    if (!child.is_finished) {
      sender_to_(child.to).interrupt(child, interruption_by(error));
    }
  }
  void interrupt(ReceiveOperation& child, const Error& error) {
    if (child.cannot_fail) {
      requests_.succeed(child);
    } else if (!child.is_finished) {
      receiver_.interrupt(child, interruption_by(error));
    }
  }

 private:
  static Interruption interruption_by(const Error& error) {
    return {.code = error.code(), .what_happened = {}, .fixed_error = error};
  }

  RequestTable& requests_;
  Receiver& receiver_;
  std::function<Sender&(PeerId)> sender_to_;
};

/// Takes the failure of a child that has ended, if it has failed.
inline std::optional<Error> take_failure(Operation& child) {
  const std::exception_ptr thrown = std::exchange(child.completion.failure, nullptr);
  return thrown ? std::optional(Error::from(thrown)) : std::nullopt;
}

}  // namespace antiphon
