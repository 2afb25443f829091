#pragma once

#include "actors/messages.hpp"
#include "actors/rank/diagnostics/flight_recorder.hpp"
#include "actors/rank/diagnostics/stuck_future_warnings.hpp"

#include <boost/intrusive/list.hpp>

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

namespace antiphon {

/// A list of objects that derive from `ListHook`.
template <class T>
using IntrusiveList = boost::intrusive::list<T, boost::intrusive::constant_time_size<false>>;

/// How long before its deadline an operation with such a `timeout` probes its peers.
constexpr Duration probe_lead(Duration timeout) noexcept {
  return std::min<Duration>(std::chrono::milliseconds(500), timeout / 2);
}

/// The pending operations, and their deadlines. Every operation ends here, so each future completes
/// exactly once.
///
/// Most operations end within microseconds, so the costs come in stages. An operation is *timed*
/// only if it is still pending at the end of the turn in which it was posted. It is *indexed*, by
/// time and by context, only when an alarm or an abort needs that.
class RequestTable {
 public:
  RequestTable(RankAddress self, WorkerPoolAddress worker_pool, FlightRecorder& recorder,
               StuckFutureWarnings& stuck_future_warnings, Counters& counters) noexcept
      : self_(self),
        worker_pool_(worker_pool),
        recorder_(recorder),
        stuck_future_warnings_(stuck_future_warnings),
        counters_(counters) {}

  void add(Operation& operation) noexcept;
  /// Starts `child`, or starts it again after it has ended. `owner` keeps it alive.
  void add_child(Operation& child, Operation& parent,
                 std::shared_ptr<detail::State> owner) noexcept;

  /// Completes the future at the end of this turn. Only an operation's first outcome counts.
  void succeed(Operation& operation) noexcept { finish(operation, nullptr); }
  [[gnu::cold, gnu::noinline]] void fail(Operation& operation, const Error& error) noexcept {
    finish(operation, &error);
  }
  void fail_all(const Error& error) noexcept;

  [[nodiscard]] bool has_ended_children() const noexcept { return !ended_children_.empty(); }
  /// A child that has ended, or null. The caller must take `completion.state` and
  /// `completion.failure` out of it.
  [[nodiscard]] Operation* next_ended_child() noexcept;

  /// Visits the pending operations other than children, oldest first. `visit` must not end any.
  template <class Visit>
  void for_each_pending(Visit visit) {
    for (IntrusiveList<Operation>* const list : {&indexed_, &timed_, &untimed_}) {
      std::ranges::for_each(*list, visit);
    }
  }

  /// For the end of the process. Futures stay pending from now on, since the program's threads and
  /// continuations would wake up after its static objects have been destroyed.
  void stop_completing() noexcept { is_completing_ = false; }
  [[nodiscard]] bool is_completing() const noexcept { return is_completing_; }

  /// Times the operations that were posted in this turn.
  void start_timers() noexcept {
    while (!untimed_.empty()) {
      start_timer(untimed_.front());
    }
  }
  /// Brings the deadline of `operation` forward, if it has more than `limit` left.
  [[gnu::cold, gnu::noinline]] void shorten(Operation& operation, Duration limit);

  /// An operation whose timer has expired, or null. The timer of an operation expires twice:
  /// shortly before its deadline, so that the peers can be probed, and at its deadline.
  [[nodiscard]] Operation* next_due();

  /// The pending operations of `context`, and if that is a group's, of its keys. Oldest first.
  [[nodiscard]] std::vector<Operation*> in_context(Context context);
  /// One pending operation of `context` that waits for its CUDA stream, or null.
  [[nodiscard]] const Operation* find_waiting_for_stream(Context context);
  /// Oldest first.
  [[nodiscard]] std::vector<OperationRecord> pending_records();

 private:
  template <class Key>
  using Index = std::map<std::pair<Key, std::uint64_t>, Operation*>;

  void finish(Operation& operation, const Error* error) noexcept;
  [[gnu::cold, gnu::noinline]] void release_custom_reduction(
      CollectiveOperation& collective) noexcept;
  [[gnu::cold, gnu::noinline]] void note_failure(Operation& operation, const Error& error) noexcept;
  [[gnu::noinline]] void end_child(Operation& child) noexcept;
  void start_timer(Operation& operation) noexcept;
  void set_timer(Operation& operation, TimePoint time);
  void index_all();

  RankAddress self_;
  WorkerPoolAddress worker_pool_;
  FlightRecorder& recorder_;
  StuckFutureWarnings& stuck_future_warnings_;
  Counters& counters_;
  std::uint64_t added_ = 0;
  bool is_completing_ = true;

  // Each pending operation is in one of these three lists.
  IntrusiveList<Operation> untimed_;
  IntrusiveList<Operation> timed_;
  IntrusiveList<Operation> indexed_;
  IntrusiveList<Operation> never_completed_;  ///< Those that ended after `stop_completing`.

  IntrusiveList<Operation> children_;
  IntrusiveList<Operation> ended_children_;

  Index<TimePoint> by_timer_;
  Index<Context> by_context_;      ///< Under both its context and its base context.
  Index<Context> gpu_by_context_;  ///< Only those on a GPU.
};

}  // namespace antiphon
