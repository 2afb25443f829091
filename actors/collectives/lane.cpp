#include "actors/collectives/lane.hpp"

#include "actors/collectives/abort.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <utility>

namespace antiphon {
namespace {

/// "all_reduce #6", or "all_reduce on key 7"
std::string describe(const CollectiveOperation& collective) {
  return collective.key ? fmt::format("{} on key {}", collective.name, *collective.key)
                        : fmt::format("{} #{}", collective.name, collective.number);
}

/// The error of a collective that comes after `cause`.
Error aftermath(const CollectiveOperation& collective, const Error& cause) {
  if (cause.code() == ErrorCode::shutdown) {
    return cause;
  }
  return failure(cause.code(),
                 fmt::format("no collective can complete on this {} any more, because {}",
                             collective.key ? "key" : "group", cause.reason()),
                 cause.ranks());
}

}  // namespace

void Lane::post(Collective collective) {
  collective->number = ++issued_;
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

void Lane::on_abort(int peer, const Error& error) {
  if (!first_abort_) {
    first_abort_ = error;
  }
  quitters_.insert(peer);
  on_departure(peer, error);
}

void Lane::on_departure(int peer, const Error& error) {
  if (turn_ && turn_->job) {
    turn_->job->give_up_on(peer, error);
  }
  run();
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
    } else if (services_.departure) {
      fail(*services_.departure, Tell::neighbours);
    } else if (const auto interruption = queue_.front()->interruption) {
      fail(*interruption, Tell::everybody);
    } else {
      begin_turn(*queue_.front());
    }
  }
}

void Lane::begin_turn(CollectiveOperation& collective) {
  Planner& planner = services_.planner;
  const Signature& signature = collective.signature;
  Turn& turn =
      turn_.emplace(services_.router, votes_, planner.agreement_pattern(), context_, signature);
  if (!collective.refusal && collective.output.count() > 0) {
    try {
      const Operands operands = planner.operands(collective);
      if (planner.rides(collective)) {
        turn.rider.emplace(planner.schedule(signature, Carriage::riding), operands,
                           planner.pipeline(signature, operands, Carriage::riding));
      } else {
        begin_job(turn, operands);
      }
    } catch (const Error& error) {
      collective.refusal = error;
      services_.ledger.fail(collective, error);
    }
  }
  if (collective.refusal) {
    turn.agreement.refuse(collective.refusal->reason());
  }
}

void Lane::begin_job(Turn& turn, const Operands& operands) {
  turn.job = std::make_shared<BulkJob>(services_.router, context_, operands);
  turn.job->open(/*receives=*/true, [this](const auto& error) { on_job_finished(error); });
  if (turn.job->can_lend()) {
    turn.agreement.offer_loans();
  }
}

// Returns whether the turn is over.
bool Lane::advance_turn(Turn& turn) {
  if (turn.job && turn.job->started()) {
    return false;
  }
  Agreement& agreement = turn.agreement;
  if (!agreement.advance(turn.rider ? &*turn.rider : nullptr)) {
    const auto silence = silence_of(agreement.awaited_peer());
    if (silence) {
      fail(*silence, turn.job ? Tell::everybody : Tell::neighbours);
    }
    return silence.has_value();
  }
  if (const auto& dispute = agreement.dispute()) {
    dispute->is_mismatch() ? fail(dispute->verdict(), Tell::nobody) : end_turn(dispute->verdict());
  } else if (turn.job) {
    const bool lends = agreement.all_can_lend();
    const Carriage carriage = lends ? Carriage::lending : Carriage::copying;
    const Signature& signature = queue_.front()->signature;
    turn.job->start(services_.planner.schedule(signature, carriage),
                    services_.planner.pipeline(signature, turn.job->operands(), carriage), lends);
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
  error ? services_.ledger.fail(collective, *error) : services_.ledger.succeed(collective);
  queue_.pop_front();
}

void Lane::on_job_finished(const std::optional<Error>& error) {
  error ? fail(*error, Tell::everybody) : end_turn(std::nullopt);
  run();
  services_.after_job(context_);  // Last, since it may destroy this lane.
}

std::optional<Error> Lane::silence_of(int peer) {
  return quitters_.contains(peer) ? first_abort_ : services_.router.port(peer).departure();
}

void Lane::interrupt(CollectiveOperation& collective, const Interruption& why) {
  const Error error = interruption_error(collective, why);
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

Error Lane::interruption_error(const CollectiveOperation& collective,
                               const Interruption& why) const {
  std::string waiting = "for " + describe(*queue_.front()) + " to end";
  std::vector<int> ranks;
  if (turn_ && &collective == queue_.front().get()) {
    if (!turn_->agreement.over()) {
      const Block block = turn_->agreement.awaited_ranks();
      ranks.resize(static_cast<std::size_t>(block.size()));
      std::iota(ranks.begin(), ranks.end(), block.first);
      waiting = block.size() == 1 ? fmt::format("for rank {} to call it", block.first)
                                  : fmt::format("for all of ranks {} to {} to call it", block.first,
                                                block.last - 1);
    } else if (const auto peer = turn_->job->awaited_peer()) {
      ranks = {*peer};
      waiting = fmt::format("to exchange data with rank {}", *peer);
    } else {
      waiting = "for its data to be reduced";
    }
  }
  const int rank = services_.router.rank();
  return failure(why.code,
                 fmt::format("{} {} at rank {}, waiting {}", describe(collective),
                             why.what_happened, rank, waiting),
                 why.code == ErrorCode::timeout ? ranks : std::vector{rank});
}

void Lane::abandon(const Error& error, bool tell_others) {
  if (!failure_) {
    fail(error, !tell_others ? Tell::nobody : turn_ ? Tell::everybody : Tell::neighbours);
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
  tell(cause, whom);
}

void Lane::tell(const Error& error, Tell whom) {
  Router& router = services_.router;
  if (whom == Tell::everybody) {
    for (int peer = 0; peer < router.size(); ++peer) {
      if (peer != router.rank()) {
        send_abort(router.port(peer), context_, error);
      }
    }
  } else if (whom == Tell::neighbours) {
    for (const Step& step : services_.planner.agreement_pattern()) {
      if (step.sends()) {
        send_abort(router.port(step.peer), context_, error);
      }
    }
  }
}

}  // namespace antiphon
