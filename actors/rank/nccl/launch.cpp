#include "actors/rank/nccl/launch.hpp"

#include "actors/rank/nccl/launches.hpp"
#include "transport/nccl/launch_task.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <span>
#include <utility>

namespace antiphon {
namespace {

/// Longer than nearly any launch whose members are all healthy.
constexpr std::chrono::milliseconds interruption_grace{500};

}  // namespace

Launch::Launch(Launches& launches, message::NcclLaunch request, TransferTable::OnDone on_done)
    : launches_(launches),
      state_(launches.state_),
      request_(std::move(request)),
      members_(*request_.info.key.members),
      on_done_(std::move(on_done)),
      sequence_(launches.order_.propose(this, state_.directory.own_name())) {}

void Launch::decide(std::uint64_t sequence) {
  if (on_done_) {
    expect(!is_decided_ && launches_.order_.decide(sequence_, sequence),
           "it gave a launch an impossible sequence number");
    sequence_ = sequence;
    is_decided_ = true;
    launches_.schedule_next();
  }
}

void Launch::advance() {
  if (!on_done_) {
    return;
  }
  try {
    if (!error_ && launches_.order_.next() == this) {
      submit();
    }
    if (!error_ && request_.status) {
      read_status();
    }
  } catch (const nccl::Failure& error) {
    fail_here(Origin::own_nccl, error);
  } catch (...) {
    fail_here(Origin::own_gpu, Error::from(std::current_exception()));
  }
  if (error_ || (has_completed_ && confirm())) {
    const auto on_done = on_done_;
    abandon();
    on_done(error_);
  }
}

void Launch::submit() {
  request_.status = std::make_shared<nccl::LaunchStatus>(
      [rank = state_.self, id = info().id] { post(rank, message::NcclProgress{id}); });
  send(state_.nccl, message::NcclLaunch(request_));
  ++state_.counters.nccl_operations;
  launches_.order_.remove(sequence_);
  launches_.schedule_next();
}

void Launch::read_status() {
  auto news = request_.status->take();
  if (news.failure) {
    std::rethrow_exception(news.failure);
  }
  if (news.id) {
    members_.for_each_peer(Audience::all, [&](PeerId peer) {
      state_.peers.send_control(peer, FrameKind::nccl_id, info().id, 0, news.id->bytes);
    });
  }
  if (news.end) {
    for (const auto& wait : request_.operation->gpu->set_end(std::move(news.end))) {
      wait->completion.state = wait;
      state_.self.loop().complete(wait->completion);
    }
  }
  has_completed_ = has_completed_ || news.has_completed;
}

void Launch::on_unique_id(Bytes body) {
  send(state_.nccl,
       message::NcclSetId{info(), request_.operation,
                          std::make_shared<nccl::UniqueId>(take<nccl::UniqueId>(body))});
}

bool Launch::confirm() {
  const Schedule& pattern = members_.barrier_pattern();
  for (; next_barrier_step_ < pattern.size(); ++next_barrier_step_) {
    const Step& step = pattern[next_barrier_step_];
    const PeerId peer = members_.peer(step.peer);
    if (step.sends()) {
      state_.peers.send_control(peer, FrameKind::nccl_done, info().id);
    } else if (const auto done = std::ranges::find(done_peers_, peer); done != done_peers_.end()) {
      done_peers_.erase(done);
    } else {
      return false;
    }
  }
  return true;
}

void Launch::on_peer_done(PeerId peer) {
  done_peers_.push_back(peer);
  launches_.schedule(*this);
}

void Launch::interrupt(const Error& error) {
  if (error.code() == ErrorCode::shutdown) {
    fail(error);
  } else if (!interruption_) {
    interruption_ = error;
    interruption_due_ = state_.now() + interruption_grace;
    state_.set_alarm(interruption_due_);
  }
}

void Launch::on_alarm() {
  if (interruption_ && !error_) {
    interruption_due_ <= state_.now() ? fail(*interruption_) : state_.set_alarm(interruption_due_);
  }
}

void Launch::on_peer_gone(PeerId peer) {
  const auto is_from_peer = [&](const Step& step) {
    return step.receives() && members_.peer(step.peer) == peer;
  };
  const auto awaited = std::ranges::count_if(
      std::span(members_.barrier_pattern()).subspan(next_barrier_step_), is_from_peer);
  if (members_.contains(peer) &&
      (!has_completed_ || awaited > std::ranges::count(done_peers_, peer))) {
    fail(state_.peers.departure_error(*request_.operation->members, peer), Audience::neighbours);
  }
}

void Launch::fail_here(Origin origin, const Error& error) {
  origin_ = origin;
  const int rank = request_.operation->members->own_display_rank();
  fail(failure(error.code(), fmt::format("at rank {}, {}", rank, error.reason()), {rank}));
}

void Launch::fail(const Error& error, Audience audience) {
  if (error_ || !on_done_) {
    return;
  }
  // If this rank has been interrupted too, its own error says more: it has probed the others.
  const Error& cause = error_.emplace(interruption_.value_or(error));
  launches_.schedule(*this);

  const Operation& operation = *request_.operation;
  std::vector<std::byte> body;
  append(body, operation.members->error_for_others(cause));
  const NcclAbortHeader header{
      .generation = info().generation, .communicator_key = info().key.id, .launch = info().id};
  members_.for_each_peer(audience,
                         [&](PeerId peer) { state_.peers.send_frame(peer, header, body); });
  launches_.abort(info().key.id, info().generation, cause);
  if (request_.status && !operation.gpu->are_inputs_ready()) {
    state_.log.warning(fmt::format(
        "{} has failed, but its future cannot complete until its stream has reached it: {}",
        operation.record().call(), cause.reason()));
  }
}

void Launch::abandon() {
  if (!std::exchange(on_done_, nullptr)) {
    return;
  }
  if (request_.status && !has_completed_ && !error_) {
    send(state_.nccl, message::NcclAbort{std::nullopt, info().key.id, info().generation});
  }
  launches_.order_.remove(sequence_);
  launches_.schedule_next();
  launches_.by_id_.erase(info().id);
}

Launch::Origin Launch::failure_origin() const noexcept {
  return error_ && is_departure(error_->code()) ? Origin::departure : origin_;
}

Error Launch::message_error(const Error& cause, Tag tag, int rank) const {
  const ErrorCode code = cause.code();
  if (is_interrupted() || code == ErrorCode::shutdown) {
    return cause;
  }
  return failure(code == ErrorCode::timeout ? ErrorCode::cancelled : code,
                 fmt::format("the message with tag {} broke off: {}", tag.value, cause.reason()),
                 {rank});
}

}  // namespace antiphon
