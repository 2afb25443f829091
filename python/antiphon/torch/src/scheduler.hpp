#pragma once

#include "collective_call.hpp"

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

namespace antiphon::torch_backend {

/// Starts the operations of one process group, so that each sees the results of the earlier ones.
///
/// The library runs collectives in order, which is enough for those that work on their tensors in
/// place, so those start at once. A collective that copies its tensors, or has several parts, also
/// uses them outside that order, and messages are not part of the order. So:
///
/// - A collective that shares memory with an earlier one, if either has copies or parts, starts
///   after the earlier ones have finished. Later collectives of its sequence start after it.
/// - A collective completes only after the earlier ones of its sequence have finished. A barrier of
///   the main sequence also waits for those that callbacks have started.
/// - A message that shares memory with an earlier collective starts after that has finished. Later
///   messages that could match in its place start after it.
class Scheduler {
 public:
  template <class T>
  using Start = std::function<Future<T>()>;

  /// The fields by which a message is matched.
  struct MatchKey {
    bool is_send = false;
    std::optional<int> peer;  ///< Empty for any source.
    int tag = 0;

    friend bool operator==(const MatchKey&, const MatchKey&) = default;
  };

  /// Attaches a future to `collective`, whose sequence is set. `call` starts now, or later on
  /// another thread.
  void start_collective(const OperationPointer& collective, CollectiveCall call,
                        bool waits_for_all_sequences);
  /// The same for a message. `T` is `void` for a send and `Status` for a receive.
  template <class T>
  void start_message(const OperationPointer& message, MatchKey key, Start<T> start);

  /// A state that is ready once all collectives so far have finished, and all messages so far have
  /// started. Null if there is nothing to wait for.
  [[nodiscard]] StatePointer earlier_work();

  /// Reports the outcomes of the collectives that have ended, but that nobody has waited for.
  void report_outcomes();

 private:
  using Operations = std::vector<OperationPointer>;

  struct Message {
    std::weak_ptr<Operation> operation;
    MatchKey key;
  };

  /// Whether `collective` must not start until the earlier ones of its sequence have finished.
  bool has_conflict(const Operation& collective);
  /// `future`, extended until the collectives of the other sequences have finished.
  Future<void> join_other_sequences(Operation& collective, Future<void> future);

  /// The collectives that are not complete.
  Operations pending_collectives();
  /// The last collective of `sequence` that has not finished, if any.
  OperationPointer last_unfinished(const Sequence& sequence);
  /// The messages that have yet to start, or to be copied back.
  std::vector<std::pair<OperationPointer, MatchKey>> pending_messages();

  // An operation must not be destroyed under the mutex, since freeing a tensor can take the GIL.
  std::mutex mutex_;
  std::deque<std::weak_ptr<Operation>> collectives_;
  std::vector<Message> messages_;
  std::atomic<bool> has_messages_ = false;  ///< Lets most calls skip the mutex.
};

}  // namespace antiphon::torch_backend
