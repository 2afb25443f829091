#include "actors/recovery/revocations.hpp"

#include <algorithm>
#include <set>

namespace antiphon {

namespace {

/// These are how a program recovers.
bool is_exempt(const AnyOperation& operation) noexcept {
  return as<ShrinkOperation>(operation) != nullptr || as<LossOperation>(operation) != nullptr;
}

}  // namespace

void Revocations::announce(const Team& team, Context context, const Error& error) {
  for (int rank = 0; rank < team.size() && !revoked_.find(context); ++rank) {
    tell(team.peer(rank), context, error);
  }
}

void Revocations::tell(int peer, Context context, const Error& error) {
  if (peer != router_.rank()) {
    std::vector<std::byte> body;
    append(body, error);
    router_.port(peer).note(FrameKind::revoke, context, 0, body);
  }
}

std::vector<AnyOperation> Revocations::add(Context context, const Error& error) {
  if (!revoked_.add(context, error)) {
    return {};
  }
  ledger_.journal().log().warning(error.reason());
  std::vector<AnyOperation> doomed;
  std::set<int> receivers;
  for (const AnyOperation& operation : ledger_.pending()) {
    if (const Operation& base = base_of(operation);
        (base.context == context || base.family == context) && !is_exempt(operation)) {
      doomed.push_back(operation);
      // A receiver should hear why before it hears that the message is withdrawn.
      if (const auto* send = as<SendOperation>(operation);
          send != nullptr && receivers.insert(send->to).second) {
        tell(send->to, context, error);
      }
    }
  }
  return doomed;
}

std::optional<Error> Revocations::look_up(const AnyOperation& operation) const {
  if (is_exempt(operation)) {
    return std::nullopt;
  }
  const auto own = revoked_.find(base_of(operation).context);
  return own ? own : revoked_.find(base_of(operation).family);
}

}  // namespace antiphon
