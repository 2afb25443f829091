#include "actors/recovery/councils.hpp"

#include "actors/succeed_when_sent.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace antiphon {

namespace {

constexpr Context council_of(Context group, std::uint64_t times_shrunk) noexcept {
  return mix(child_context(group) + 2, times_shrunk);
}

}  // namespace

Councils::Session& Councils::session(Context id) {
  return sessions_.try_emplace(id, Session{Council(router_, lookout_, id)}).first->second;
}

void Councils::post(const Call& call) {
  call->council = council_of(call->context, times_shrunk_[call->context]);
  Session& own = session(call->council);
  own.calls.push_back(call);
  own.council.attend(call->team);
  advance(own);
}

void Councils::on_frame(int peer, const Frame& frame) {
  if (!closed_) {
    Session& own = session(header_of<CouncilHead>(frame).council);
    own.council.on_frame(peer, frame);
    advance(own);
  }
}

bool Councils::is_attended(Context council) const {
  const auto found = sessions_.find(council);
  return found != sessions_.end() && found->second.council.is_attended();
}

void Councils::advance(Session& session) {
  session.council.advance();
  const auto impasse = session.council.take_impasse();
  if (const auto& members = session.council.decision(); members && !session.calls.empty()) {
    std::deque<Call> calls = std::exchange(session.calls, {});
    hand_over(*members, calls.front());
    for (calls.pop_front(); !calls.empty(); calls.pop_front()) {
      post(calls.front());
    }
  } else if (impasse) {
    for (const Call& call : std::exchange(session.calls, {})) {
      ledger_.fail(*call, *impasse);
    }
  }
}

void Councils::hand_over(const std::vector<int>& members, const Call& shrink) {
  ShrinkOperation& call = *shrink;
  if (std::ranges::find(members, router_.rank()) == members.end()) {
    ledger_.fail(call,
                 failure(ErrorCode::excluded, "the others have made a group without this rank"));
    return;
  }
  if (const std::uint64_t before = times_shrunk_[call.context]++; before > 0) {
    sessions_.erase(council_of(call.context, before - 1));
  }
  call.found(call.team->with_members(members), child_context(call.council));
  ledger_.journal().log().info(
      fmt::format("a group of {} ranks has shrunk to {}", call.team->size(), members.size()));
  succeed_when_sent(ledger_, shrink, router_);
}

void Councils::interrupt(ShrinkOperation& call, const Interruption& why) {
  const auto missing = why.ranks_that_are(Standing::absent, Standing::silent, *call.team);
  ledger_.fail(call, why.error(fmt::format("{} while waiting for {}", why.what_happened,
                                           missing.empty() ? "the members to agree"
                                                           : ranks_text(missing) + " to call it"),
                               missing, *call.team));
  std::erase_if(session(call.council).calls, [](const Call& each) { return each->answered; });
}

void Councils::review_all() {
  while (std::exchange(stale_, false)) {
    std::vector<Context> ids;
    for (const auto& [id, each] : sessions_) {
      if (!each.council.decision()) {
        ids.push_back(id);
      }
    }
    for (const Context id : ids) {
      if (const auto found = sessions_.find(id); found != sessions_.end()) {
        advance(found->second);
      }
    }
  }
}

void Councils::close(const Error& error) {
  closed_ = true;
  for (const auto& [id, each] : std::exchange(sessions_, {})) {
    for (const Call& call : each.calls) {
      ledger_.fail(*call, error);
    }
  }
}

}  // namespace antiphon
