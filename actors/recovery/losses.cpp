#include "actors/recovery/losses.hpp"

#include <antiphon/lost_rank.hpp>

#include <fmt/core.h>

#include <algorithm>

namespace antiphon {

void Losses::post(const std::shared_ptr<LossOperation>& call) {
  if (!answer(*call)) {
    waiting_.push_back(call);
    router_.open_all(*call->team);
  }
}

void Losses::interrupt(LossOperation& call, const Interruption& why) {
  ledger_.fail(call, failure(why.code, why.what_happened + " before another rank was lost"));
  std::erase_if(waiting_, [](const auto& each) { return each->answered; });
}

void Losses::on_departure(int peer) {
  const Departure& departure = *router_.port(peer).departure();
  const Log& log = ledger_.journal().log();
  const std::string news = fmt::format("rank {} {}", peer, departure.what_happened);
  if (departure.code == ErrorCode::peer_left) {
    log.info(news);
  } else if (std::ranges::find(lost_, peer) == lost_.end()) {
    lost_.push_back(peer);
    ++ledger_.journal().counters().ranks_lost;
    log.warning(news);
  }
  std::erase_if(waiting_, [this](const auto& call) { return answer(*call); });
}

void Losses::fail_all(const Error& error) {
  for (const auto& call : std::exchange(waiting_, {})) {
    ledger_.fail(*call, error);
  }
}

bool Losses::answer(LossOperation& call) {
  const Members& team = *call.team;
  const auto told = told_.find(call.context);
  for (std::size_t index = told != told_.end() ? told->second : 0; index < lost_.size(); ++index) {
    if (const int peer = lost_[index]; team.contains(peer)) {
      const Departure& departure = *router_.port(peer).departure();
      told_[call.context] = index + 1;
      store_value(call, LostRank{team.rank_of(peer), !departure.may_be_alive(),
                                 team.error_for(peer, departure).reason()});
      ledger_.succeed(call);
      return true;
    }
  }
  for (int rank = 0; rank < team.size(); ++rank) {
    if (rank != team.rank() && router_.departure_of(team.peer(rank)) == nullptr) {
      return false;
    }
  }
  ledger_.fail(call, failure(ErrorCode::peer_left, "the group has no other member left to lose"));
  return true;
}

}  // namespace antiphon
