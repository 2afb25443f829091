#pragma once

#include "actors/operation.hpp"
#include "runtime/loop.hpp"

#include <optional>

namespace antiphon {

/// The operations that await their answer, by deadline. Every answer goes through here, which is
/// why each gets just one.
class Ledger {
 public:
  explicit Ledger(Loop& loop) noexcept : loop_(loop) {}

  /// Starts the clock of an operation, unless it has been answered.
  void enter(AnyOperation operation);

  /// Nothing may use the operation's buffers after its answer. A second answer is ignored.
  void succeed(Operation& operation) { answer(operation, nullptr); }
  void fail(Operation& operation, const Error& error) {
    answer(operation, failure_of(operation, error));
  }
  void fail_all(const Error& error);

  /// An operation whose deadline has passed, for the caller to end. With none, sets the alarm.
  [[nodiscard]] std::optional<AnyOperation> overdue();
  /// What to say of an overdue operation.
  [[nodiscard]] static Interruption timeout_of(const Operation& operation);

 private:
  void answer(Operation& operation, std::exception_ptr failure);

  Loop& loop_;
  Deadlines pending_;
};

inline Operation& base_of(const AnyOperation& operation) {
  return std::visit([](const auto& pointer) -> Operation& { return *pointer; }, operation);
}

}  // namespace antiphon
