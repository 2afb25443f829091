#include "actors/recovery/revocations.hpp"

#include "actors/collectives/abort.hpp"

#include <algorithm>
#include <set>

namespace antiphon {

namespace {

/// These are how a program recovers.
bool is_exempt(const AnyOperation& operation) noexcept {
  return as<ShrinkOperation>(operation) != nullptr || as<LossOperation>(operation) != nullptr;
}

}  // namespace

std::vector<AnyOperation> Revocations::add(const Members& team, Context context, const Error& error,
                                           Origin origin) {
  revoked_.add(context, error);

  std::set<int> to_tell;
  for (int rank = 0; origin == Origin::here && rank < team.size(); ++rank) {
    to_tell.insert(team.peer(rank));
  }
  for (const Step& step : team.agreement_pattern()) {
    to_tell.insert(team.peer(step.peer));
  }
  std::vector<AnyOperation> doomed;
  for (const AnyOperation& operation : ledger_.pending()) {
    if (const Operation& base = base_of(operation);
        (base.context == context || base.base_context == context) && !is_exempt(operation)) {
      doomed.push_back(operation);
      if (const auto* send = as<SendOperation>(operation)) {
        to_tell.insert(send->to);  // It should hear why, before it hears of the withdrawal.
      }
    }
  }
  to_tell.erase(router_.rank());
  for (const int peer : to_tell) {
    send_abort(router_.port(peer), team, context, error, FrameKind::revoke);
  }
  return doomed;
}

std::optional<Error> Revocations::look_up(const AnyOperation& operation) const {
  if (is_exempt(operation)) {
    return std::nullopt;
  }
  const auto own = revoked_.find(base_of(operation).context);
  return own ? own : revoked_.find(base_of(operation).base_context);
}

}  // namespace antiphon
