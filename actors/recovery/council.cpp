#include "actors/recovery/council.hpp"

#include "actors/operation.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace antiphon {

namespace {

/// Of a peer that has shut down or vanished, the others can see as much for themselves.
Seat::Report report_of(const Departure* departure, FrameKind kind) noexcept {
  // That a member has given up on a petitioner is for that member to say. Otherwise a rank that
  // has been excluded could turn a chair that has not heard of it against all the others.
  if (departure != nullptr && departure->code == ErrorCode::excluded &&
      kind == FrameKind::petition) {
    return Seat::Report::nothing;
  }
  if (departure != nullptr && departure->fate == Fate::exited) {
    return Seat::Report::exited;
  }
  return departure != nullptr && departure->may_be_alive() ? Seat::Report::cut_off
                                                           : Seat::Report::nothing;
}

}  // namespace

void Council::attend(std::shared_ptr<const Members> team) {
  owes_petition_ = true;
  impasse_.reset();
  if (!std::exchange(members_, std::move(team))) {
    for (const auto& [peer, petition] : petitions_) {
      heed(peer, petition);
    }
  }
}

void Council::on_frame(int peer, const Frame& frame) {
  const auto header = header_of<CouncilHead>(frame);
  Bytes body = frame.body;
  const bool is_from_chair = chair_ >= 0 && members_->peer(chair_) == peer;
  if (header.kind == FrameKind::impasse) {
    if (is_from_chair) {
      on_impasse(peer, error_of(body));
    }
    return;
  }
  Motion motion{header.ballot, take_array<Seat>(body, body.size() / sizeof(Seat))};
  if (header.kind == FrameKind::summons || header.kind == FrameKind::petition) {
    askers_.insert(peer);
  }
  if (decision_) {
    return;
  }
  if (members_) {
    heed(peer, motion);
  }
  if (header.kind == FrameKind::petition) {
    petitions_[peer] = std::move(motion);
  } else if (header.kind == FrameKind::assent && header.ballot == accepted_.ballot) {
    assents_.insert(peer);
  } else if (header.kind == FrameKind::motion && is_from_chair) {
    accepted_ = std::move(motion);
    tell(peer, FrameKind::assent);
  } else if (header.kind == FrameKind::decision && members_) {
    decide(motion);
  }
}

// A chair that has been excluded speaks for nobody else, so the next one gets its turn.
void Council::on_impasse(int chair, const Error& reason) {
  impasse_ = lack_of_quorum();
  if (!impasse_ && reason.code() == ErrorCode::excluded) {
    lookout_.believe(chair, /*exited=*/false, "was lost: others have given up on it");
  } else if (!impasse_) {
    impasse_ = reason;
  }
}

// Before it assents, a member has severed all whom the motion leaves out and who may be alive.
void Council::heed(int peer, const Motion& motion) {
  for (int rank = 0; rank < std::min<int>(members_->size(), static_cast<int>(motion.seats.size()));
       ++rank) {
    const Seat::Report report = motion.seats[static_cast<std::size_t>(rank)].report;
    if (report != Seat::Report::nothing && rank != members_->rank() &&
        members_->peer(rank) != peer) {
      const bool exited = report == Seat::Report::exited;
      lookout_.believe(members_->peer(rank), exited,
                       fmt::format("was lost: rank {} of the world {}", peer,
                                   exited ? "knows that its process ended" : "cannot reach it"));
    }
  }
}

void Council::advance() {
  if (auto handicap = members_ && !decision_ ? own_handicap() : std::nullopt) {
    impasse_ = std::move(handicap);
  } else if (members_ && !decision_) {
    const int before = chair_;
    for (chair_ = 0; has_gone(chair_);) {
      ++chair_;
    }
    if (before >= 0 && chair_ != before) {
      router_.open_all(*members_);  // Or each further chair would have its own time to be silent.
    }
    if (chair_ == members_->rank()) {
      if (chair_ != before) {
        std::ranges::for_each(others_present(),
                              [this](int peer) { tell(peer, FrameKind::summons); });
      }
      preside();
    } else if (std::exchange(owes_petition_, false) || chair_ != before) {
      tell(members_->peer(chair_), FrameKind::petition);
    }
  }
  if (decision_) {
    for (const int peer : std::exchange(askers_, {})) {
      tell(peer, FrameKind::decision);
    }
  }
}

void Council::preside() {
  if (auto error = lack_of_quorum()) {
    std::vector<std::byte> body;
    append(body, *error);
    for (const int peer : std::exchange(askers_, {})) {
      router_.port(peer).send(CouncilHead{.kind = FrameKind::impasse, .council = id_}, body);
    }
    impasse_ = std::move(error);
    return;
  }

  const std::vector<int> others = others_present();
  if (!std::ranges::all_of(others, [this](int peer) { return petitions_.contains(peer); })) {
    return;
  }
  if (motions_put_ == 0 || others != addressed_) {
    put_motion(others);
  }
  if (std::ranges::all_of(others, [this](int peer) { return assents_.contains(peer); })) {
    decide(accepted_);
  }
}

void Council::put_motion(const std::vector<int>& others) {
  if (motions_put_ == 0) {
    for (const auto& [peer, petition] : petitions_) {
      accepted_ = petition.ballot > accepted_.ballot ? petition : accepted_;
    }
    is_bound_ = accepted_.ballot != 0;
  }
  // Nobody else can have decided this chair's own motions, so it may amend them.
  accepted_.seats.resize(static_cast<std::size_t>(members_->size()));
  for (int rank = 0; !is_bound_ && rank < members_->size(); ++rank) {
    accepted_.seats[static_cast<std::size_t>(rank)].chosen = has_gone(rank) ? 0 : 1;
  }
  accepted_.ballot = (static_cast<std::uint64_t>(chair_) << 32U) + ++motions_put_;
  addressed_ = others;
  assents_.clear();
  for (const int peer : others) {
    tell(peer, FrameKind::motion);
  }
}

void Council::decide(const Motion& motion) {
  accepted_ = motion;
  accepted_.seats.resize(static_cast<std::size_t>(members_->size()));
  std::vector<int> members;
  for (int rank = 0; const Seat seat : accepted_.seats) {
    if (seat.chosen != 0) {
      members.push_back(members_->peer(rank));
    }
    ++rank;
  }
  decision_ = std::move(members);
  for (const auto& [peer, petition] : std::exchange(petitions_, {})) {
    askers_.insert(peer);
  }
  addressed_ = {};
  assents_ = {};
}

void Council::tell(int peer, FrameKind kind) {
  const bool has_seats = kind != FrameKind::summons && kind != FrameKind::assent;
  std::vector<Seat> seats = has_seats ? accepted_.seats : std::vector<Seat>();
  seats.resize(has_seats ? static_cast<std::size_t>(members_->size()) : 0);
  for (int rank = 0; Seat & seat : seats) {
    seat.report = report_of(router_.departure_of(members_->peer(rank++)), kind);
  }
  router_.port(peer).send(CouncilHead{.kind = kind, .council = id_, .ballot = accepted_.ballot},
                          std::as_bytes(std::span(seats)));
}

std::vector<int> Council::others_present() const {
  std::vector<int> peers;
  for (int rank = 0; rank < members_->size(); ++rank) {
    if (rank != members_->rank() && !has_gone(rank)) {
      peers.push_back(members_->peer(rank));
    }
  }
  return peers;
}

// A member that this rank could not call is not at fault, and must not be left out for it.
std::optional<Error> Council::own_handicap() const {
  for (int rank = 0; rank < members_->size(); ++rank) {
    if (const Departure* departure = router_.departure_of(members_->peer(rank));
        departure != nullptr && departure->code == ErrorCode::resource_exhausted) {
      return members_->error_for(members_->peer(rank), *departure);
    }
  }
  return std::nullopt;
}

std::optional<Error> Council::lack_of_quorum() const {
  int present = 0;
  std::vector<int> unreachable;
  std::vector<int> vanished;
  std::optional<Error> exclusion;
  for (int rank = 0; rank < members_->size(); ++rank) {
    const Departure* departure =
        has_gone(rank) ? router_.departure_of(members_->peer(rank)) : nullptr;
    if (departure == nullptr) {
      ++present;
    } else if (departure->fate == Fate::vanished) {
      vanished.push_back(rank);
    } else if (departure->may_be_alive()) {
      unreachable.push_back(rank);
      if (departure->code == ErrorCode::excluded && !exclusion) {
        exclusion = members_->error_for(members_->peer(rank), *departure);
      }
    }
  }
  // Where there is another side, those that vanished may have been on it, and have had their say.
  if (!unreachable.empty()) {
    unreachable.insert(unreachable.end(), vanished.begin(), vanished.end());
    std::ranges::sort(unreachable);
  }
  // A sleeper must not outvote its judge, before the others have heard the verdict.
  if (present > std::ssize(unreachable) && !(exclusion && lookout_.was_rightly_excluded())) {
    return std::nullopt;
  }
  return exclusion.value_or(failure(
      ErrorCode::no_quorum,
      fmt::format(
          "rank {} is in touch with {} of the {} members that are not known to have exited, "
          "and needs more than half: {} may be going on elsewhere",
          members_->rank(), present, present + std::ssize(unreachable), ranks_text(unreachable)),
      unreachable));
}

}  // namespace antiphon
