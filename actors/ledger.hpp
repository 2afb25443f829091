#pragma once

#include "actors/diagnosis/journal.hpp"
#include "actors/operation.hpp"
#include "runtime/loop/loop.hpp"

#include <atomic>
#include <optional>
#include <ranges>

namespace antiphon {

/// The operations that await their answer, by deadline. Every answer goes through here, which is
/// why each gets just one.
class Ledger {
 public:
  Ledger(Loop& loop, Journal& journal) noexcept : loop_(loop), journal_(journal) {}

  [[nodiscard]] Journal& journal() const noexcept { return journal_; }

  /// Starts the clock of an operation, unless it has been answered.
  void enter(AnyOperation operation);
  [[nodiscard]] auto pending() const { return std::views::values(pending_); }

  /// Nothing may use the operation's buffers after its answer. A second answer is ignored.
  void succeed(Operation& operation) { answer(operation, nullptr); }
  void fail(Operation& operation, const Error& error) { answer(operation, &error); }
  void fail_all(const Error& error);
  /// For the end of the process, from any thread. Futures stay pending from now on, since the
  /// program's threads and continuations would wake up after its static objects have gone.
  void stop_completing() noexcept { completes_.store(false, std::memory_order_relaxed); }

  /// Brings the deadline of `operation` forward, if it has more than `limit` left.
  void hasten(Operation& operation, Duration limit);
  /// An operation whose deadline has passed, for the caller to end; it is given only once. With
  /// none, sets the alarm.
  [[nodiscard]] std::optional<AnyOperation> next_overdue();
  /// What to say of an overdue operation.
  [[nodiscard]] static Interruption timeout_of(const Operation& operation);

 private:
  void answer(Operation& operation, const Error* error);
  void refile(Operation& operation, TimePoint due);

  Loop& loop_;
  Journal& journal_;
  std::atomic<bool> completes_ = true;
  Deadlines pending_;
  Deadlines::node_type spare_;  ///< Saves an allocation for each operation.
};

}  // namespace antiphon
