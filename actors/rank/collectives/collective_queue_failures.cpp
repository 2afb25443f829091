#include "actors/rank/collectives/collective_errors.hpp"
#include "actors/rank/collectives/collective_queue.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

// How a queue of collectives fails: by an interruption on this rank, or by news of another rank.

namespace antiphon {

void CollectiveQueue::interrupt(CollectiveOperation& collective, const Interruption& why) {
  if (collective.unsent_links > 0) {  // It has left the queue, which may be running a later one.
    const Members& members = *collective.members;
    const int rank = members.own_display_rank();
    const Error error = why.error(fmt::format("{} {} at rank {}, which was still sending its data",
                                              collective.name, why.what_happened, rank),
                                  {rank}, members);
    state_.requests.fail(collective, error);
    members_ = members.shared_from_this();
    pending_failure_ = pending_failure_.value_or(error);
    start_next();
    return;
  }
  const auto detached = std::ranges::find(
      detached_, &collective, [](const Detached& each) { return each.collective.get(); });
  if (detached != detached_.end()) {
    detached->backend->interrupt(
        collective,
        interruption_error(collective, {.front = collective, .is_detached = true}, why));
    return;
  }

  const CollectiveOperation& front =
      !task_ && !detached_.empty() ? *detached_.front().collective : *queue_.front();
  const Error error = interruption_error(collective, {.front = front, .task = task_.get()}, why);
  // A refused collective has no deadline of its own, and must not hold up the queue for ever.
  const CollectiveOperation* const first = queue_.find_if([&](const CollectiveOperation& each) {
    return !each.is_finished || why.code != ErrorCode::timeout;
  });
  collective.interruption = error;
  if (&collective == first) {
    fail(error, Audience::all);
  } else {
    // The collectives before it are not at fault, so the queue fails only when it is at the front.
    state_.requests.fail(collective, error);
  }
}

void CollectiveQueue::note_failure_elsewhere(const ContextFailure& news) {
  if (!members_) {
    members_ = news.members(state_);
  }
  pending_failure_ = pending_failure_.value_or(news.error);
}

void CollectiveQueue::on_peer_failed(PeerId peer, const ContextFailure& news) {
  if (!failure_) {
    note_failure_elsewhere(news);
    failed_peers_.insert(peer);
    on_departure(peer);
  }
}

void CollectiveQueue::on_member_exited(const ContextFailure& news) {
  if (!failure_) {
    note_failure_elsewhere(news);
    start_next();
  }
}

void CollectiveQueue::on_departure(PeerId peer) {
  if (task_ && task_->is_chunked && members_->contains(peer)) {
    inbox_.gone_peers.try_emplace(peer, error_if_gone(peer).value());
  }
  resume();
}

void CollectiveQueue::on_loss(PeerId peer) {
  // The world's queue spreads the news even while it is idle. Another fails at its next call.
  if (failure_ || !members_ || !members_->contains(peer) ||
      (is_idle() && context_ != world_context)) {
    return;
  }
  const Error error = state_.peers.departure_error(*members_, peer);
  if (state_.peers.departure_of(peer)->may_be_alive()) {
    // The others may not see the loss themselves.
    fail(error, task_ && task_->is_chunked ? Audience::all : Audience::neighbours);
    return;
  }
  // The peer may have finished the running collective before it exited. If not, some member needs a
  // frame from it or has not made the call, and that member fails the collective for all.
  pending_failure_ = pending_failure_.value_or(error);
  on_departure(peer);
  if (!failure_) {
    tell(Audience::neighbours, FrameKind::member_exited, error);
  }
}

std::optional<Error> CollectiveQueue::error_if_gone(PeerId peer) {
  if (!failed_peers_.empty() && failed_peers_.contains(peer)) {
    return pending_failure_;
  }
  const auto& departure = state_.peers.connect(peer).departure;
  return departure ? std::optional(departure->error_in(*members_, peer)) : std::nullopt;
}

std::optional<Error> CollectiveQueue::first_departure() {
  for (const PeerId peer : shared_.departed) {
    if (members_->contains(peer)) {
      return error_if_gone(peer);
    }
  }
  return std::nullopt;
}

void CollectiveQueue::drop_unusable_signatures() noexcept {
  const auto is_member = [this](PeerId peer) { return members_->contains(peer); };
  if (members_ && queue_.empty() && !is_task_lent_ &&
      std::ranges::any_of(shared_.departed, is_member)) {
    inbox_.signatures.clear();
  }
}

void CollectiveQueue::abandon(const Error& error) {
  for (const Detached& each : detached_) {
    each.backend->interrupt(*each.collective, error);
  }
  const bool is_orderly = task_ && error.code() != ErrorCode::shutdown;
  if (!failure_) {
    fail(error, !is_orderly         ? Audience::nobody
                : task_->is_chunked ? Audience::all
                                    : Audience::neighbours);
  }
}

void CollectiveQueue::fail(const Error& error, Audience audience) {
  const Error& cause = failure_.emplace(error);  // `error` may belong to what is dropped below.
  shared_.failed.add(context_, cause);
  if (!queue_.empty()) {
    CollectiveOperation& front = *queue_.front();
    if (backend_ != nullptr) {
      backend_->abandon(front, &cause);
    }
    if (task_ || front.interruption) {
      state_.requests.fail(front, cause);
    }
  }
  drop_task();
  while (const Collective collective = queue_.pop_front()) {
    state_.requests.fail(*collective, follow_on_error(*collective, cause));
  }
  if (!is_task_lent_) {
    inbox_ = {};
  }

  if (members_ && cause.code() != ErrorCode::shutdown && cause.code() != ErrorCode::aborted) {
    const std::string news = "a group or key has failed: " + cause.reason();
    cause.code() == ErrorCode::cancelled ? state_.log.info(news) : state_.log.warning(news);
  }
  if (audience != Audience::nobody) {
    tell(audience, FrameKind::collective_failed, cause);
  }
}

void CollectiveQueue::tell(Audience audience, FrameKind kind, const Error& error) {
  members_->for_each_peer(audience, [&](PeerId peer) {
    send_context_failure(state_, peer, kind, *members_, context_, error);
  });
}

OperationStatus CollectiveQueue::status_of(std::uint64_t number) const noexcept {
  const CollectiveOperation* const last =
      queue_.empty() && !detached_.empty() ? detached_.back().collective.get() : queue_.last();
  return failure_                                    ? OperationStatus::failed
         : last != nullptr && last->number >= number ? OperationStatus::pending
                                                     : OperationStatus::not_called;
}

}  // namespace antiphon
