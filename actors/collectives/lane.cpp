#include "actors/collectives/lane.hpp"

#include "actors/collectives/post_mortem.hpp"
#include "actors/messaging/download.hpp"
#include "actors/succeed_when_sent.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace antiphon {
namespace {

/// Once two calls are known to differ, how long the other ranks get to come and be named too.
constexpr std::chrono::seconds patience_after_mismatch{1};

/// Whether its next turn is one of a `Prelude`.
bool is_undecided(const CollectiveOperation& collective) noexcept {
  return collective.gpu && !collective.operands.is_staged && !collective.sequel &&
         !collective.refusal && !is_empty(collective.operands);
}

/// Whether its rider may overwrite its input before it has heard from every rank. Between two
/// ranks, a plain all-reduce writes only what it has combined with the other's vote.
bool needs_backup(const CollectiveOperation& collective) noexcept {
  const bool is_one_exchange = collective.team->size() == 2 &&
                               collective.operands.kind == CollectiveKind::all_reduce &&
                               collective.signature.reduction != RedOpType::PREMUL_SUM;
  return collective.operands.in_place && !is_one_exchange;
}

}  // namespace

void Lane::post(Collective collective) {
  if (members_ != collective->team) {
    members_ = collective->team;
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

void Lane::note_abort(const Abort& abort) {
  if (!members_) {
    members_ = abort.team(services_.world);
  }
  if (!first_abort_) {
    first_abort_ = abort.error;
  }
}

void Lane::on_abort(int peer, const Abort& abort) {
  if (!failure_) {
    note_abort(abort);
    quitters_.insert(peer);
    on_departure(peer);
  }
}

void Lane::on_member_exited(const Abort& news) {
  if (!failure_) {
    note_abort(news);
    run();
  }
}

void Lane::on_departure(int peer) {
  if (turn_ && turn_->job && members_->contains(peer)) {
    turn_->job->give_up_on(peer, *silence_of(peer));
  }
  run();
}

void Lane::on_loss(int peer) {
  if (failure_ || !members_ || !members_->contains(peer)) {
    return;
  }
  const Departure& departure = *services_.router.port(peer).departure();
  const Error error = members_->error_for(peer, departure);
  if (departure.may_be_alive()) {
    // The others may not see the loss themselves.
    fail(error, turn_ && turn_->job ? Tell::everybody : Tell::neighbours);
    return;
  }
  // It may have finished the present collective before it exited. If not, some member needs a frame
  // from it or has not made the call, and that member fails the collective for all.
  first_abort_ = first_abort_.value_or(error);
  on_departure(peer);
  if (!failure_) {
    members_->for_each_peer(Tell::neighbours, [&](int neighbour) {
      send_abort(services_.router.port(neighbour), *members_, context_, error,
                 FrameKind::member_exited);
    });
  }
}

void Lane::run() {
  while (!failure_ && (turn_ || first_abort_ || !queue_.empty())) {
    if (turn_) {
      if (!advance_turn(*turn_)) {
        return;
      }
    } else if (first_abort_) {
      fail(*first_abort_, Tell::neighbours);
    } else if (const auto departure = first_departure()) {
      fail(*departure, Tell::neighbours);
    } else if (const auto interruption = queue_.front()->interruption) {
      fail(*interruption, Tell::everybody);
    } else if (get_ready(queue_.front())) {
      begin_turn(queue_.front());
    } else {
      return;
    }
  }
}

bool Lane::get_ready(const Collective& collective) {
  // NCCL's work is in the order of its stream. Any other must wait for it.
  if (download_ || (!launched_.empty() && !is_undecided(*collective) &&
                    !(collective->gpu && collective->sequel))) {
    return false;
  }
  const auto* const factor = collective->operands.is_staged && !collective->refusal
                                 ? collective->factor_on_gpu()
                                 : nullptr;
  if (factor == nullptr) {
    return true;
  }
  try {
    download_ = Download::start(
        services_.router, collective, {factor, 1},
        [this, collective, type = factor->type()](const std::optional<Error>& error) {
          download_.reset();
          collective->factor = ConstBuffer(collective->gpu->downloaded.data(), 1, type);
          if (error) {
            refuse(*collective, *error);
          }
          run();
          services_.after_job(context_);
        });
  } catch (const Error& error) {
    refuse(*collective, error);
  }
  return !download_;
}

void Lane::begin_turn(const Collective& collective) {
  Turn& turn = turn_.emplace(services_.router, votes_, *collective);
  if (!collective->refusal && !is_empty(collective->operands)) {
    try {
      set_up(collective, turn);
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

void Lane::set_up(const Collective& collective, Turn& turn) {
  if (is_undecided(*collective)) {
    if (!prelude_) {
      prelude_ = std::make_unique<Prelude>(services_.launches, collective,
                                           std::bind_front(&Lane::on_landed, this, collective));
    }
    turn.agreement.declare_gpu();
    prelude_->begin_turn(turn.rider);
    return;
  }
  Router& router = services_.router;
  const Operands& operands = collective->operands;
  Arithmetic arithmetic = arithmetic_for(collective);
  if (!is_small(*collective, router.settings()) || arithmetic.with_errand || operands.is_staged) {
    turn.job = std::make_shared<BulkJob>(router, collective, std::move(arithmetic));
    turn.job->open(/*receives=*/true, [this](const auto& error) { on_job_finished(error); });
    return;
  }
  if (const Region& input = operands.input.memory; needs_backup(*collective)) {
    input.read(0, backup_.get({}, input.size()));
  }
  const Plan plan = plan_for(*collective, arithmetic, Algorithm::latency, router.settings());
  turn.rider.emplace(operands, std::move(arithmetic), plan);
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
    const auto silence = silence_of(members_->peer(agreement.awaited_rank()));
    if (silence) {
      // Either that rank never proposed a stamp, or it has failed the launch and this one knows.
      prelude_.reset();
      fail(*silence, turn.job ? Tell::everybody : Tell::neighbours);
    } else if (agreement.has_mismatch()) {
      services_.ledger.hasten(*queue_.front(), patience_after_mismatch);
    }
    return silence.has_value();
  }
  if (const auto& dispute = agreement.dispute()) {
    const Error verdict = dispute->verdict(*members_);
    dispute->is_mismatch() ? fail(verdict, Tell::nobody) : end_turn(verdict);
  } else if (agreement.is_mixed()) {
    redo_staged();
  } else if (prelude_) {
    end_prelude_turn();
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

void Lane::redo_staged() {
  CollectiveOperation& collective = *queue_.front();
  if (const Region& input = collective.operands.input.memory;
      turn_->rider && !prelude_ && needs_backup(collective)) {
    input.write(0, backup_.get({}, input.size()));
  }
  leave_turn();
  prelude_.reset();
  collective.operands.is_staged = true;
}

void Lane::end_prelude_turn() {
  switch (prelude_->end_turn()) {
    case Prelude::Outcome::another_turn: return leave_turn();
    case Prelude::Outcome::staged: return redo_staged();
    case Prelude::Outcome::launched: break;
  }
  launched_.push_back({queue_.front(), prelude_->take_launch()});
  leave_turn();
  prelude_.reset();
  queue_.pop_front();
}

void Lane::leave_turn() noexcept {
  if (turn_ && turn_->job) {
    turn_->job->abandon();
  }
  turn_.reset();
}

void Lane::end_turn(const std::optional<Error>& error) {
  leave_turn();
  prelude_.reset();
  CollectiveOperation& collective = *queue_.front();
  if (error || !has_sequel(collective)) {
    error ? services_.ledger.fail(collective, *error) : succeed(queue_.front());
    queue_.pop_front();
  }
}

void Lane::succeed(const Collective& collective) {
  if (collective->team->size() == services_.router.size()) {
    services_.router.note_world_collective();
  }
  succeed_when_sent(services_.ledger, collective, services_.router);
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

void Lane::on_landed(const Collective& collective, const std::optional<Error>& error) {
  const bool had_left =
      launched_.remove_if([&](const Launched& each) { return each.collective == collective; }) > 0;
  if (had_left) {
    error ? services_.ledger.fail(*collective, *error) : succeed(collective);
  }
  if (error && !failure_) {
    fail(*error, Tell::neighbours);
  }
  run();
  services_.after_job(context_);
}

Launch* Lane::launch_of(const CollectiveOperation& collective) const noexcept {
  if (prelude_ && &collective == queue_.front().get()) {
    return prelude_->launch();
  }
  const auto found = std::ranges::find(launched_, &collective,
                                       [](const Launched& each) { return each.collective.get(); });
  return found != launched_.end() ? found->launch.get() : nullptr;
}

std::optional<Error> Lane::silence_of(int peer) {
  if (quitters_.contains(peer)) {
    return first_abort_;
  }
  const auto& departure = services_.router.port(peer).departure();
  return departure ? std::optional(members_->error_for(peer, *departure)) : std::nullopt;
}

std::optional<Error> Lane::first_departure() {
  const auto is_member = [this](int peer) { return members_->contains(peer); };
  const auto gone = std::ranges::find_if(services_.departed, is_member);
  return gone != services_.departed.end() ? silence_of(*gone) : std::nullopt;
}

void Lane::interrupt(CollectiveOperation& collective, const Interruption& why) {
  if (collective.pending_flushes > 0) {  // It has left the lane, which may be in a later one.
    const int rank = collective.team->alias(collective.team->rank());
    const Error error = why.error(fmt::format("{} {} at rank {}, which was still sending its data",
                                              collective.name, why.what_happened, rank),
                                  {rank}, *collective.team);
    services_.ledger.fail(collective, error);
    members_ = collective.team;
    first_abort_ = first_abort_.value_or(error);
    run();
    return;
  }
  if (Launch* const launch = launch_of(collective)) {
    launch->interrupt(
        interruption_error(collective, {.front = collective, .is_launched = true}, why));
    return;
  }
  const Scene scene{
      .front = !turn_ && !launched_.empty() ? *launched_.front().collective : *queue_.front(),
      .agreement = turn_ ? &turn_->agreement : nullptr,
      .job = turn_ ? turn_->job.get() : nullptr};
  const Error error = interruption_error(collective, scene, why);
  // A refused collective has no deadline of its own, and must not hold up the lane for ever.
  const auto unanswered = [](const Collective& each) { return !each->answered; };
  const auto first =
      why.code == ErrorCode::timeout ? std::ranges::find_if(queue_, unanswered) : queue_.begin();
  collective.interruption = error;
  if (&collective == first->get()) {
    fail(error, Tell::everybody);
  } else {
    // Those before it are not at fault, so the lane fails only when its turn comes.
    services_.ledger.fail(collective, error);
  }
}

void Lane::abandon(const Error& error) {
  for (const Launched& each : launched_) {
    each.launch->interrupt(error);
  }
  // A launch of another key may share the communicator, so it is worth ending a prelude in order.
  const bool is_gentle = prelude_ && error.code() != ErrorCode::shutdown;
  if (is_gentle && prelude_->launch() != nullptr) {
    prelude_->launch()->interrupt(error);
    first_abort_ = first_abort_.value_or(error);
  } else if (!failure_) {
    fail(error, is_gentle ? Tell::neighbours : Tell::nobody);
  }
}

void Lane::fail(const Error& error, Tell whom) {
  const Error& cause = failure_.emplace(error);  // `error` may belong to the turn.
  if (prelude_ && prelude_->launch() != nullptr) {
    prelude_->launch()->fail(cause);
  }
  if (download_) {
    std::exchange(download_, nullptr)->abandon();
  }
  if (turn_ || (!queue_.empty() && queue_.front()->interruption)) {
    end_turn(cause);
  }
  prelude_.reset();
  for (const Collective& collective : std::exchange(queue_, {})) {
    services_.ledger.fail(*collective, aftermath(*collective, cause));
  }
  votes_.clear();
  if (members_ && cause.code() != ErrorCode::shutdown && cause.code() != ErrorCode::aborted) {
    const Log& log = services_.ledger.journal().log();
    const std::string news = "a group or key has failed: " + cause.reason();
    cause.code() == ErrorCode::cancelled ? log.info(news) : log.warning(news);
  }
  if (whom != Tell::nobody) {
    members_->for_each_peer(whom, [&](int peer) {
      send_abort(services_.router.port(peer), *members_, context_, cause);
    });
  }
}

}  // namespace antiphon
