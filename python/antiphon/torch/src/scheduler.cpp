#include "scheduler.hpp"

#include <algorithm>
#include <utility>

namespace antiphon::torch_backend {
namespace {

using Gate = std::shared_ptr<detail::ValueState<void>>;
using States = std::vector<StatePointer>;

/// A state that succeeds once `collectives` have succeeded or failed, and `others` are ready.
/// Cancelling a future that depends on it does not cancel them.
Gate when_finished(std::vector<OperationPointer> collectives, States others = {}) {
  for (const OperationPointer& collective : collectives) {
    others.push_back(collective->state());
    if (collective->predecessors) {
      others.push_back(collective->predecessors);
    }
  }
  auto gate = std::make_shared<detail::ValueState<void>>(others.front()->host());
  const auto open = [gate, collectives = std::move(collectives)] {
    std::ranges::for_each(collectives, &Operation::finish);
    gate->settle(nullptr);
  };
  static_cast<void>(when_ready(others, open));
  return gate;
}

/// A future that fails when `future` does, and otherwise succeeds once `gate` is ready too.
Future<void> extend_until(Future<void> future, const Gate& gate) {
  return future.then([gate] { return detail::Access::make<void>(gate); });
}

/// Copies an operation's tensors in. A deferred operation must wait for the copies on a GPU, since
/// the thread that starts it has another current stream than the caller.
void fill_copies(const Operation& operation, bool is_deferred) {
  operation.tensors.fill_copies();
  if (is_deferred) {
    synchronize_stream(operation.tensors.device());
  }
}

/// Like `fill_copies`, but an exception makes `call` fail on every rank.
void fill_copies_for(CollectiveCall& call, const Operation& collective, bool is_deferred) {
  try {
    fill_copies(collective, is_deferred);
  } catch (const std::exception&) {
    call.failure = std::current_exception();
  }
}

/// The future of `start()`, which is called once `gate` is ready.
template <class T>
Future<T> start_after(const Gate& gate, Operation& operation, Scheduler::Start<T> start) {
  synchronize_stream(operation.tensors.device());  // `start` cannot follow the caller's stream.
  operation.started = std::make_shared<detail::State>(gate->host());
  const auto task = [started = operation.started, start = std::move(start)] {
    try {
      Future<T> future = start();
      started->settle(nullptr);
      return future;
    } catch (...) {
      started->settle(nullptr);
      throw;
    }
  };
  return when_ready({gate}, task);
}

/// Holds operations until the scheduler's mutex is unlocked. It then reports those that have ended,
/// since the scheduler forgets them. Some may be null.
struct HeldOperations : c10::SmallVector<OperationPointer, 4> {
  HeldOperations() = default;
  HeldOperations(const HeldOperations&) = delete;
  HeldOperations& operator=(const HeldOperations&) = delete;
  ~HeldOperations() {
    for (const OperationPointer& each : *this) {
      if (each) {
        each->report_unless_in_background();
      }
    }
  }
};

bool has_yet_to_start(const Operation& operation) {
  return operation.started && !operation.started->ready();
}

bool can_match_in_either_order(const Scheduler::MatchKey& first,
                               const Scheduler::MatchKey& second) {
  return first.is_send == second.is_send && first.tag == second.tag &&
         (!first.peer || !second.peer || first.peer == second.peer);
}

}  // namespace

void Scheduler::start_collective(const OperationPointer& collective, CollectiveCall call,
                                 bool waits_for_all_sequences) {
  States conflicting_messages;
  for (const auto& [message, key] : pending_messages()) {
    if (has_yet_to_start(*message) &&
        collective->tensors.conflicts_with(message->tensors, /*is_exact=*/false)) {
      conflicting_messages.push_back(message->started);
    }
    if (!key.is_send) {
      collective->earlier.push_back(message);
    }
  }

  // The last collective finishes only after all earlier ones, so it is enough to wait for it.
  const OperationPointer last = last_unfinished(*collective->sequence);
  const bool follows_copies_or_parts = last && (last->has_copies_or_parts || last->predecessors);
  const bool waits_for_data =
      !conflicting_messages.empty() ||
      (last && (follows_copies_or_parts || collective->has_copies_or_parts) &&
       has_conflict(*collective));
  // The copies are made after that test. An earlier copy could miss a result that arrived since.
  if (!waits_for_data) {
    fill_copies_for(call, *collective, /*is_deferred=*/false);
  }

  Future<void> future;
  if (waits_for_data || (last && has_yet_to_start(*last))) {
    const Gate gate =
        when_finished(last ? Operations{last} : Operations(), std::move(conflicting_messages));
    collective->predecessors = gate;
    const auto start = [collective, waits_for_data, call = std::move(call)]() mutable {
      if (waits_for_data) {
        fill_copies_for(call, *collective, /*is_deferred=*/true);
      }
      return call.start(*collective);
    };
    future = start_after<void>(gate, *collective, start);
  } else if (follows_copies_or_parts) {
    const Gate gate = when_finished({last});
    collective->predecessors = gate;
    future = extend_until(call.start(*collective), gate);
  } else {
    future = call.start(*collective);
  }
  if (waits_for_all_sequences) {
    future = join_other_sequences(*collective, std::move(future));
  }

  collective->attach(future);
  const std::scoped_lock lock(mutex_);
  collectives_.push_back(collective);
}

bool Scheduler::has_conflict(const Operation& collective) {
  return std::ranges::any_of(pending_collectives(), [&](const OperationPointer& other) {
    return other->sequence == collective.sequence &&
           (collective.has_copies_or_parts || other->has_copies_or_parts) &&
           !other->is_finished() &&
           collective.tensors.conflicts_with(other->tensors, /*is_exact=*/false);
  });
}

Future<void> Scheduler::join_other_sequences(Operation& collective, Future<void> future) {
  Operations others = pending_collectives();
  collective.earlier.insert(collective.earlier.end(), others.begin(), others.end());
  std::erase_if(others, [&](const auto& each) { return each->sequence == collective.sequence; });
  if (others.empty()) {
    return future;
  }
  return extend_until(std::move(future), when_finished(std::move(others)));
}

template <class T>
void Scheduler::start_message(const OperationPointer& message, MatchKey key, Start<T> start) {
  // This test is exact, since a needless wait could deadlock: the peer may want the message before
  // it joins the collective.
  Operations conflicts = pending_collectives();
  std::erase_if(conflicts, [&](const OperationPointer& collective) {
    return collective->is_finished() ||
           !message->tensors.conflicts_with(collective->tensors, /*is_exact=*/true);
  });
  States earlier_messages;
  for (const auto& [other, other_key] : pending_messages()) {
    if (has_yet_to_start(*other) && can_match_in_either_order(key, other_key)) {
      if (other_key == key) {
        earlier_messages.clear();  // `other` itself starts after them.
      }
      earlier_messages.push_back(other->started);
    }
  }

  if (conflicts.empty()) {
    fill_copies(*message, /*is_deferred=*/false);
  }
  if (conflicts.empty() && earlier_messages.empty()) {
    message->attach(start());
  } else {
    const Gate gate = when_finished(conflicts, std::move(earlier_messages));
    message->attach(start_after<T>(gate, *message, [message, conflicts, start = std::move(start)] {
      for (const OperationPointer& collective : conflicts) {
        if (const std::exception_ptr& failure = collective->state()->exception()) {
          const Error cause = Error::from(failure);
          throw Error(cause.code(), "message",
                      c10::str("an earlier collective on its tensor has failed: ", cause.what()));
        }
      }
      if (!conflicts.empty()) {
        fill_copies(*message, /*is_deferred=*/true);
      }
      return start();
    }));
  }
  if (message->started || message->tensors.has_copies_to_write_back()) {
    const std::scoped_lock lock(mutex_);
    messages_.push_back({message, key});
    has_messages_ = true;
  }
}

template void Scheduler::start_message(const OperationPointer&, MatchKey, Start<void>);
template void Scheduler::start_message(const OperationPointer&, MatchKey, Start<Status>);

StatePointer Scheduler::earlier_work() {
  Operations collectives = pending_collectives();
  std::erase_if(collectives, [](const auto& each) { return each->is_finished(); });
  States messages;
  for (const auto& [message, key] : pending_messages()) {
    if (has_yet_to_start(*message)) {
      messages.push_back(message->started);
    }
  }
  if (collectives.empty() && messages.empty()) {
    return nullptr;
  }
  return when_finished(std::move(collectives), std::move(messages));
}

void Scheduler::report_outcomes() {
  std::ranges::for_each(pending_collectives(), &Operation::report_unless_in_background);
}

Scheduler::Operations Scheduler::pending_collectives() {
  Operations pending;
  HeldOperations completed;
  const std::scoped_lock lock(mutex_);
  std::erase_if(collectives_, [&](const std::weak_ptr<Operation>& each) {
    OperationPointer collective = each.lock();
    const bool is_complete = !collective || collective->is_complete();
    if (collective) {
      is_complete ? completed.push_back(collective) : pending.push_back(collective);
    }
    return is_complete;
  });
  return pending;
}

// It looks only at the two ends of the queue, so that a long queue of collectives costs little.
OperationPointer Scheduler::last_unfinished(const Sequence& sequence) {
  HeldOperations held;
  const auto is_complete = [&](const std::weak_ptr<Operation>& each) {
    const OperationPointer& collective = held.emplace_back(each.lock());
    return !collective || collective->is_complete();
  };
  const std::scoped_lock lock(mutex_);
  while (!collectives_.empty() && is_complete(collectives_.front())) {
    collectives_.pop_front();
  }
  for (auto next = collectives_.end(); next != collectives_.begin();) {
    if (is_complete(*--next)) {
      next = collectives_.erase(next);
    } else if (held.back()->sequence.get() == &sequence && !held.back()->is_finished()) {
      return held.back();
    }
  }
  return nullptr;
}

std::vector<std::pair<OperationPointer, Scheduler::MatchKey>> Scheduler::pending_messages() {
  std::vector<std::pair<OperationPointer, MatchKey>> pending;
  if (!has_messages_) {
    return pending;
  }
  Operations completed;
  const std::scoped_lock lock(mutex_);
  std::erase_if(messages_, [&](const Message& each) {
    OperationPointer message = each.operation.lock();
    if (message && !message->is_finished()) {
      pending.emplace_back(std::move(message), each.key);
      return false;
    }
    completed.push_back(std::move(message));
    return true;
  });
  has_messages_ = !messages_.empty();
  return pending;
}

}  // namespace antiphon::torch_backend
