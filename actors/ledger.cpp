#include "actors/ledger.hpp"

#include "actors/custody.hpp"
#include "runtime/system/text.hpp"

#include <algorithm>
#include <utility>

namespace antiphon {

void Ledger::enter(AnyOperation operation) {
  Operation& base = base_of(operation);
  if (base.answered) {
    return;
  }
  base.started = loop_.clock().now();
  base.deadline = std::min(base.deadline, base.timeout.after(base.started));
  if (spare_) {
    spare_.key() = base.deadline;
    spare_.mapped() = std::move(operation);
    base.entry = pending_.insert(pending_.end(), std::move(spare_));
  } else {
    base.entry = pending_.emplace_hint(pending_.end(), base.deadline, std::move(operation));
  }
  loop_.set_alarm(base.deadline);
}

void Ledger::answer(Operation& operation, const Error* error) {
  if (operation.answered) {
    return;
  }
  if (error != nullptr && (operation.cannot_fail || operation.excuses(*error))) {
    error = nullptr;
  }
  std::exception_ptr failure = error != nullptr ? failure_of(operation, *error) : nullptr;
  operation.answered = true;
  journal_.end(operation, error);
  if (operation.errand) {
    operation.errand->dismiss();
  }
  if (completes_.load(std::memory_order_relaxed) && !Custody::holds_back(operation, failure)) {
    loop_.complete(operation.shared_state.lock(), std::move(failure));
  }
  if (const auto entry = std::exchange(operation.entry, std::nullopt)) {
    spare_ = pending_.extract(*entry);
    spare_.mapped() = {};
  }
}

void Ledger::fail_all(const Error& error) {
  while (!pending_.empty()) {
    const AnyOperation operation = pending_.begin()->second;
    fail(base_of(operation), error);
  }
}

void Ledger::hasten(Operation& operation, Duration limit) {
  if (const TimePoint due = loop_.clock().now() + limit; due < operation.deadline) {
    operation.deadline = due;
    refile(operation, due);
  }
}

void Ledger::refile(Operation& operation, TimePoint due) {
  if (operation.entry) {
    auto node = pending_.extract(*operation.entry);
    node.key() = due;
    operation.entry = pending_.insert(std::move(node));
    loop_.set_alarm(due);
  }
}

std::optional<AnyOperation> Ledger::next_overdue() {
  if (pending_.empty()) {
    return std::nullopt;
  }
  const auto [deadline, operation] = *pending_.begin();
  if (deadline <= loop_.clock().now()) {
    refile(base_of(operation), TimePoint::max());
    return operation;
  }
  loop_.set_alarm(deadline);
  return std::nullopt;
}

Interruption Ledger::timeout_of(const Operation& operation) {
  const Duration allowed = std::max(operation.deadline, operation.started) - operation.started;
  return {ErrorCode::timeout, "timed out after " + seconds_text(allowed)};
}

}  // namespace antiphon
