#include "actors/rank/membership/voting.hpp"

#include <algorithm>

namespace antiphon {
namespace {

// The bits of a vote, which are combined by OR.
constexpr std::uint8_t not_ok = 1;
constexpr std::uint8_t needs_regroup = 2;
constexpr std::uint8_t has_all_votes = 4;

std::uint8_t votes_in(const ConsensusValue& value) noexcept {
  return value.empty() ? not_ok : static_cast<std::uint8_t>(value.front());
}

}  // namespace

void Voting::begin(std::uint64_t number, Decision vote) noexcept {
  number_ = number;
  votes_ = (vote.ok ? 0U : not_ok) | (vote.should_regroup ? needs_regroup : 0U);
  next_step_ = 0;
}

bool Voting::advance(const Members& members) {
  const Schedule& pattern = members.barrier_pattern();
  for (; next_step_ < 2 * pattern.size(); ++next_step_) {
    if (next_step_ == pattern.size()) {
      votes_ |= has_all_votes;
    }
    const Step& step = pattern[next_step_ % pattern.size()];
    const PeerId peer = members.peer(step.peer);
    if (step.sends()) {
      peers_.send_frame(peer,
                        VoteHeader{.votes = votes_, .sequence = sequence_, .number = number_});
      continue;
    }
    const auto vote = std::ranges::find_if(arrived_, [&](const Vote& each) {
      return each.peer == peer && each.header.number == number_;
    });
    if (vote == arrived_.end()) {
      peers_.connect(peer);  // Otherwise this rank would not hear that the peer has gone.
      return false;
    }
    votes_ |= static_cast<std::uint8_t>(vote->header.votes & (not_ok | needs_regroup));
    arrived_.erase(vote);
  }
  return true;
}

void Voting::discard_before(std::uint64_t number) noexcept {
  std::erase_if(arrived_, [&](const Vote& each) { return each.header.number < number; });
}

std::optional<ConsensusValue> Voting::choose(std::span<const ConsensusValue* const> inputs) {
  std::uint8_t votes = needs_regroup;
  for (const ConsensusValue* const input : inputs) {
    if (input != nullptr && (votes_in(*input) & has_all_votes) != 0) {
      return *input;
    }
    votes |= input != nullptr ? votes_in(*input) : std::uint8_t{0};
  }
  return ConsensusValue{std::byte{votes}};
}

Decision Voting::decision_of(const ConsensusValue& value) noexcept {
  return {.ok = (votes_in(value) & not_ok) == 0,
          .should_regroup = (votes_in(value) & needs_regroup) != 0};
}

}  // namespace antiphon
