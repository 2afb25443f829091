#include "actors/collectives/lane.hpp"

#include "actors/collectives/post_mortem.hpp"

#include <algorithm>

#include <utility>

namespace antiphon {
namespace {

/// Once two calls are known to differ, how long the other ranks get to come and be named too.
constexpr std::chrono::seconds patience_after_mismatch{1};

}  // namespace

void Lane::post(Collective collective) {
  if (team_ != collective->team) {
    team_ = collective->team;
  }
  const bool is_numbered =
      !collective->key && collective->signature.variant != Signature::Variant::subgroup;
  collective->number = is_numbered ? collective->team->next_number() : 0;
  if (failure_) {
    services_.ledger.fail(*collective, aftermath(*collective, *failure_));
    return;
  }
  queue_.push_back(std::move(collective));
  run();
}

void Lane::on_vote(int peer, const Frame& frame) {
  if (!failure_) {
    votes_.with_vote(peer, frame, [this] { run(); });
  }
}

void Lane::on_abort(int peer, const Abort& abort) {
  if (failure_) {
    return;
  }
  if (!team_) {
    team_ = abort.team(services_.world);
  }
  if (!first_abort_) {
    first_abort_ = abort.error;
  }
  quitters_.insert(peer);
  on_departure(peer);
}

void Lane::on_departure(int peer) {
  if (turn_ && turn_->job && team_->contains(peer)) {
    turn_->job->give_up_on(peer, *silence_of(peer));
  }
  run();
}

void Lane::on_loss(int peer) {
  if (!failure_ && team_ && team_->contains(peer)) {
    // The others may not see the loss themselves.
    fail(team_->error_for(peer, *services_.router.port(peer).departure()),
         turn_ && turn_->job ? Tell::everybody : Tell::neighbours);
  }
}

void Lane::run() {
  while (!failure_) {
    if (turn_) {
      if (!advance_turn(*turn_)) {
        return;
      }
    } else if (first_abort_) {
      fail(*first_abort_, Tell::neighbours);
    } else if (queue_.empty()) {
      return;
    } else if (const auto departure = first_departure()) {
      fail(*departure, Tell::neighbours);
    } else if (const auto interruption = queue_.front()->interruption) {
      fail(*interruption, Tell::everybody);
    } else {
      begin_turn(queue_.front());
    }
  }
}

void Lane::begin_turn(const Collective& collective) {
  Router& router = services_.router;
  Turn& turn = turn_.emplace(router, votes_, *collective);
  if (!collective->refusal && !is_empty(collective->operands)) {
    try {
      Arithmetic arithmetic = arithmetic_for(collective);
      if (is_small(*collective, router.settings()) && !arithmetic.errand) {
        const Plan plan = plan_for(*collective, arithmetic, Algorithm::latency, router.settings());
        turn.rider.emplace(collective->operands, std::move(arithmetic), plan);
      } else {
        turn.job = std::make_shared<BulkJob>(router, *collective, std::move(arithmetic));
        turn.job->open(/*receives=*/true, [this](const auto& error) { on_job_finished(error); });
      }
    } catch (const Error& error) {
      refuse(*collective, error);
    }
  }
  if (collective->refusal) {
    turn.agreement.refuse(*collective->refusal);
  } else if (turn.job && turn.job->can_lend()) {
    turn.agreement.offer_loans();
  }
}

void Lane::refuse(CollectiveOperation& collective, const Error& error) {
  collective.refusal = error;
  services_.ledger.fail(collective, error);
}

// Returns whether the turn is over.
bool Lane::advance_turn(Turn& turn) {
  if (turn.job && turn.job->started()) {
    return false;
  }
  Agreement& agreement = turn.agreement;
  if (!agreement.advance(turn.rider ? &*turn.rider : nullptr)) {
    const auto silence = silence_of(team_->peer(agreement.awaited_rank()));
    if (silence) {
      fail(*silence, turn.job ? Tell::everybody : Tell::neighbours);
    } else if (agreement.has_mismatch()) {
      services_.ledger.hasten(*queue_.front(), patience_after_mismatch);
    }
    return silence.has_value();
  }
  if (const auto& dispute = agreement.dispute()) {
    dispute->is_mismatch() ? fail(dispute->verdict(*team_), Tell::nobody)
                           : end_turn(dispute->verdict(*team_));
  } else if (turn.job) {
    const bool small = is_small(*queue_.front(), services_.router.settings());
    turn.job->start(small                      ? Algorithm::latency
                    : agreement.all_can_lend() ? Algorithm::lending
                                               : Algorithm::bandwidth);
    return false;
  } else {
    end_turn(std::nullopt);
  }
  return true;
}

void Lane::end_turn(const std::optional<Error>& error) {
  if (turn_ && turn_->job) {
    turn_->job->abandon();
  }
  turn_.reset();
  CollectiveOperation& collective = *queue_.front();
  if (error || !has_sequel(collective)) {
    error ? services_.ledger.fail(collective, *error) : services_.ledger.succeed(collective);
    queue_.pop_front();
  }
}

bool Lane::has_sequel(CollectiveOperation& collective) {
  try {
    return collective.sequel && std::exchange(collective.sequel, nullptr)(collective);
  } catch (const Error& error) {
    refuse(collective, error);
    return true;
  }
}

void Lane::on_job_finished(const std::optional<Error>& error) {
  error ? fail(*error, Tell::everybody) : end_turn(std::nullopt);
  run();
  services_.after_job(context_);  // Last, since it may destroy this lane.
}

std::optional<Error> Lane::silence_of(int peer) {
  if (quitters_.contains(peer)) {
    return first_abort_;
  }
  const auto& departure = services_.router.port(peer).departure();
  return departure ? std::optional(team_->error_for(peer, *departure)) : std::nullopt;
}

std::optional<Error> Lane::first_departure() {
  const auto is_member = [this](int peer) { return team_->contains(peer); };
  const auto gone = std::ranges::find_if(services_.departed, is_member);
  return gone != services_.departed.end() ? silence_of(*gone) : std::nullopt;
}

void Lane::interrupt(CollectiveOperation& collective, const Interruption& why) {
  const Scene scene{*queue_.front(), turn_ ? &turn_->agreement : nullptr,
                    turn_ ? turn_->job.get() : nullptr};
  const Error error = interruption_error(collective, scene, why);
  // A refused collective has no deadline of its own, and must not hold up the lane for ever.
  const auto unanswered = [](const Collective& each) { return !each->answered; };
  const auto first =
      why.code == ErrorCode::timeout ? std::ranges::find_if(queue_, unanswered) : queue_.begin();
  if (&collective == first->get()) {
    fail(error, Tell::everybody);
  } else {
    // Those before it are not at fault, so the lane fails only when its turn comes.
    collective.interruption = error;
    services_.ledger.fail(collective, error);
  }
}

void Lane::abandon(const Error& error) {
  if (!failure_) {
    fail(error, Tell::nobody);
  }
}

void Lane::fail(const Error& error, Tell whom) {
  const Error& cause = failure_.emplace(error);  // `error` may belong to the turn.
  if (turn_) {
    end_turn(cause);
  }
  for (const Collective& collective : std::exchange(queue_, {})) {
    services_.ledger.fail(*collective, aftermath(*collective, cause));
  }
  votes_.clear();
  if (team_ && cause.code() != ErrorCode::shutdown && cause.code() != ErrorCode::aborted) {
    services_.ledger.journal().log().warning("a group or key has failed: " + cause.reason());
  }
  tell(cause, whom);
}

void Lane::tell(const Error& error, Tell whom) {
  const auto tell_rank = [&](int rank) {
    send_abort(services_.router.port(team_->peer(rank)), *team_, context_, error);
  };
  if (whom == Tell::everybody) {
    for (int rank = 0; rank < team_->size(); ++rank) {
      if (rank != team_->rank()) {
        tell_rank(rank);
      }
    }
  } else if (whom == Tell::neighbours) {
    for (const Step& step : team_->agreement_pattern()) {
      if (step.sends()) {
        tell_rank(step.peer);
      }
    }
  }
}

}  // namespace antiphon
