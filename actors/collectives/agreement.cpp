#include "actors/collectives/agreement.hpp"

#include <algorithm>
#include <cassert>

namespace antiphon {

const Frame* BallotBox::find(int peer) const noexcept {
  const auto found = std::ranges::find(stored_, peer, &Stored::peer);
  if (found != stored_.end()) {
    return &found->frame.frame();
  }
  return fresh_.peer == peer ? fresh_.frame : nullptr;
}

void BallotBox::remove(int peer) noexcept {
  const auto found = std::ranges::find(stored_, peer, &Stored::peer);
  if (found != stored_.end()) {
    stored_.erase(found);
  } else {
    fresh_ = {};
  }
}

Agreement::Agreement(Router& router, BallotBox& votes, const CollectiveOperation& collective)
    : router_(router),
      votes_(votes),
      members_(*collective.team),
      pattern_(members_.agreement_pattern()),
      context_(collective.context),
      signature_(collective.signature) {}

void Agreement::refuse(const Error& error) {
  dispute_ = Dispute::of_refusal(members_.rank(), error);
}

bool Agreement::advance(Execution* rider) {
  if (rider != nullptr) {
    while (takes_riders() && rider->advance(*this) == Progress::yielded) {
    }
    if (takes_riders()) {
      return over();
    }
  }
  while (!over()) {
    const Step& step = pattern_[next_];
    const std::size_t before = next_;
    if (step.sends()) {
      send(step.peer, 0, {}, /*stays=*/true);
    } else if (receive(step.peer, 0, {})) {
      release(step.peer);
    } else if (next_ == before) {
      return false;
    }
  }
  return true;
}

Block Agreement::awaited_ranks() const noexcept {
  return block_of(awaited_rank(), meeting_level(members_.rank(), awaited_rank()), members_.size());
}

bool Agreement::send(int rank, std::uint64_t /*segment*/, Bytes data, bool /*stays*/) {
  assert(pattern_[next_].sends() && pattern_[next_].peer == rank);
  const VoteHead header{.disputed = static_cast<std::uint8_t>(dispute_.has_value()),
                        .can_lend = static_cast<std::uint8_t>(can_lend_),
                        .whereabouts = whereabouts_,
                        .context = context_,
                        .signature = signature_};
  if (dispute_) {
    router_.port(members_.peer(rank)).send(header, dispute_->encode());
  } else {
    router_.port(members_.peer(rank)).send(header, data);
  }
  ++next_;
  return true;
}

// A vote that a rider cannot use is used up here, and gives no data.
std::optional<Bytes> Agreement::receive(int rank, std::uint64_t /*segment*/,
                                        MutableBytes /*place*/) {
  assert(pattern_[next_].receives() && pattern_[next_].peer == rank);
  const Frame* vote = votes_.find(members_.peer(rank));
  if (vote == nullptr) {
    return std::nullopt;
  }
  const auto header = header_of<VoteHead>(*vote);
  can_lend_ = can_lend_ && header.can_lend != 0;
  whereabouts_ |= header.whereabouts;
  if (!dispute_ && header.disputed == 0 && header.signature == signature_) {
    return is_mixed() && release(rank) ? std::nullopt : std::optional(vote->body);
  }
  if (!dispute_) {
    const int own = members_.rank();
    dispute_ =
        Dispute::of_callers(block_of(own, meeting_level(own, rank), members_.size()), signature_);
  }
  dispute_->merge(header.disputed != 0 ? Dispute::decode(vote->body)
                                       : Dispute::of_callers(awaited_ranks(), header.signature));
  release(rank);
  return std::nullopt;
}

bool Agreement::release(int rank) {
  votes_.remove(members_.peer(rank));
  ++next_;
  return true;
}

}  // namespace antiphon
