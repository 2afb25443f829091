#include "actors/ledger.hpp"

#include <fmt/core.h>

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
  base.entry = pending_.emplace_hint(pending_.end(), base.deadline, std::move(operation));
  loop_.set_alarm(base.deadline);
}

void Ledger::answer(Operation& operation, std::exception_ptr failure) {
  if (std::exchange(operation.answered, true)) {
    return;
  }
  if (!operation.errand || !operation.errand->dismiss(*operation.state, failure)) {
    loop_.complete(*operation.state, std::move(failure));
  }
  if (const auto entry = std::exchange(operation.entry, std::nullopt)) {
    pending_.erase(*entry);
  }
}

void Ledger::fail_all(const Error& error) {
  while (!pending_.empty()) {
    const AnyOperation operation = pending_.begin()->second;
    fail(base_of(operation), error);
  }
}

std::optional<AnyOperation> Ledger::overdue() {
  if (pending_.empty()) {
    return std::nullopt;
  }
  const auto& [deadline, operation] = *pending_.begin();
  if (deadline <= loop_.clock().now()) {
    return operation;
  }
  loop_.set_alarm(deadline);
  return std::nullopt;
}

Interruption Ledger::timeout_of(const Operation& operation) {
  const std::chrono::duration<double> allowed =
      std::max(operation.deadline, operation.started) - operation.started;
  return {ErrorCode::timeout,
          fmt::format("timed out after {:.{}g} s", allowed.count(), allowed.count() < 100 ? 3 : 6)};
}

}  // namespace antiphon
