#include "actors/rank/rank_actor.hpp"
#include "runtime/system/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <string>
#include <vector>

// The rank actor's handling of what ends an operation from outside.

namespace antiphon {
namespace {

/// More groups and keys than can fail while one rank is one `regroup` behind.
constexpr std::size_t max_early_failures = 64;

}  // namespace

void RankActor::interrupt(Operation& operation, const Interruption& why) {
  if (operation.cannot_fail) {
    state_.requests.succeed(operation);
  } else if (auto* const send = as<SendOperation>(operation)) {
    sender_to(send->to).interrupt(*send, why);
  } else if (auto* const receive = as<ReceiveOperation>(operation)) {
    receiver_.interrupt(*receive, why);
  } else if (auto* const collective = as<CollectiveOperation>(operation)) {
    collectives_.queue(collective->context).interrupt(*collective, why);
  } else if (auto* const consensus = as_consensus(operation)) {
    consensus_.interrupt(*consensus, why);
  } else if (auto* const join = as<JoinOperation>(operation)) {
    regroups_.interrupt(*join, why);
  } else if (auto* const lost = as<LostRankOperation>(operation)) {
    lost_ranks_.interrupt(*lost, why);
  } else if (is_service_operation(operation)) {
    interrupt_service_operation(operation, why);
  } else {
    state_.requests.fail(operation, why.fixed_error.value_or(failure(why.code, why.what_happened)));
  }
}

void RankActor::on(const message::Cancel& request) {
  if (!request.operation->is_finished) {
    interrupt(*request.operation, {ErrorCode::cancelled, "was cancelled"});
  }
}

// Timeouts.

void RankActor::on(const message::Alarm& /*alarm*/) {
  state_.recorder.flush_trace();
  flight_record_saver_.on_alarm();
  detector_.on_alarm();
  if (state_.directory.ids_given() > state_.peers.launched_count()) {
    may_forget_peers_ = true;
    request_poll(state_.self);
  }
  launches_.on_alarm();
  state_.stuck_future_warnings.on_alarm();
  receiver_.on_alarm();
  service_peers_.on_alarm();
  while (Operation* const operation = state_.requests.next_due()) {
    operation->timer == TimePoint::max() ? time_out(*operation) : probes_.start(*operation);
  }
}

void RankActor::time_out(Operation& operation) {
  const std::vector<StatusReply> replies = probes_.replies_for(operation);
  const Duration allowed = std::max(operation.deadline, operation.started) - operation.started;
  Interruption why{ErrorCode::timeout, "timed out after " + seconds_text(allowed), replies};
  // A collective's error has these two facts already.
  if (operation.kind != OperationKind::collective) {
    if (operation.key) {
      why.what_happened += fmt::format(" on key {}", *operation.key);
    }
    if (operation.gpu && !operation.gpu->are_inputs_ready()) {
      why.what_happened += ", before its stream had reached it,";
    }
  }
  interrupt(operation, why);
}

void RankActor::on_status_request(PeerId peer, const Frame& frame) {
  const auto request = header_of<StatusHeader>(frame);
  const CollectiveQueue& queue = collectives_.queue(request.context);
  StatusReply reply{.status = consensus_.has_called(request.context, request.number)
                                  ? OperationStatus::pending
                                  : queue.status_of(request.number),
                    .last_call = state_.recorder.describe_last_call(request.base_context),
                    .failure = queue.failure()};
  if (const Operation* const stuck = state_.requests.find_waiting_for_stream(request.context)) {
    reply.last_call += ", and its stream has not reached its " + std::string(stuck->name);
    if (reply.status == OperationStatus::pending) {
      reply.status = OperationStatus::waiting_for_stream;
    }
  }
  probes_.reply(peer, request, reply);
}

void RankActor::on_context_failure(PeerId peer, const Frame& frame) {
  const auto news = ContextFailure::read(state_, frame);
  const auto kind = header_of<FrameKind>(frame);
  if (!news) {
    const auto is_same = [&](const auto& early) {
      return std::ranges::equal(early.second.frame().header, frame.header);
    };
    if (std::ranges::none_of(early_failures_, is_same)) {
      early_failures_.emplace_back(peer, frame);
    }
    if (early_failures_.size() > max_early_failures) {
      early_failures_.erase(early_failures_.begin());
    }
  } else if (kind == FrameKind::collective_failed) {
    collectives_.queue(news->context).on_peer_failed(peer, *news);
  } else if (kind == FrameKind::member_exited) {
    collectives_.queue(news->context).on_member_exited(*news);
  } else {
    abort({news->members(state_), news->context, news->error, news->is_routine},
          Audience::neighbours);
  }
}

// Aborts. The member that calls `abort` tells all others. In case it dies meanwhile, each of them
// tells its neighbours.

void RankActor::on(const message::Abort& request) { abort(request, Audience::all); }

void RankActor::abort(const message::Abort& request, Audience audience) {
  const Members& members = *request.members;
  const Context context = request.context;
  const Error& error = request.error.value();
  if (state_.aborted.contains(context) && !request.must_repeat) {
    return;
  }
  state_.aborted.add(context, error);
  refusal_ || request.is_routine ? state_.log.info(error.reason())
                                 : state_.log.warning(error.reason());

  std::vector<Operation*> operations = state_.requests.in_context(context);
  std::erase_if(operations, [](const Operation* each) { return is_exempt_from_abort(*each); });

  std::set<PeerId> to_tell;
  members.for_each_peer(audience, [&](PeerId peer) { to_tell.insert(peer); });
  for (const Step& step : members.barrier_pattern()) {
    to_tell.insert(members.peer(step.peer));
  }
  for (Operation* const operation : operations) {
    if (const auto* const send = as<SendOperation>(*operation)) {
      to_tell.insert(send->to);  // It should hear of the abort before it hears of the withdrawal.
    }
  }
  to_tell.erase(state_.peers.own_id());
  for (const PeerId peer : to_tell) {
    send_context_failure(state_, peer, FrameKind::abort, members, context, error,
                         request.is_routine);
  }

  for (Operation* const operation : operations) {
    if (operation->is_finished) {
      continue;
    }
    if (operation->kind == OperationKind::collective) {
      collectives_.queue(operation->context).abandon(error);
    } else {
      interrupt(*operation, {.code = error.code(), .what_happened = {}, .fixed_error = error});
    }
  }
  collectives_.queue(context).abandon(error);
  receiver_.on_aborted(context);
}

}  // namespace antiphon
