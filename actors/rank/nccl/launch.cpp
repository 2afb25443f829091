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
      members_(request_.info.key.members),
      on_done_(std::move(on_done)),
      proposal_(launches.order_.propose(state_.directory.own_name())) {
  request_.status = std::make_shared<nccl::LaunchStatus>(
      [rank = state_.self, proposal = proposal_] { post(rank, message::NcclProgress{proposal}); });
}

Launch::~Launch() { request_.status->stop_listening(); }

// Agreeing on the launch.

void Launch::check_members(const std::vector<std::uint64_t>& proposals) const {
  for (const std::uint64_t proposal : proposals) {
    if (const Error* const error = launches_.withdrawn_.find(proposal)) {
      throw Error(*error);
    }
  }
}

void Launch::set_info(LaunchInfo info) {
  // If NCCL has already refused the communicator on another rank, only this launch fails, and the
  // operation is staged. Any other early error fails the operation.
  if (early_error_ && (!info.is_connect_only || early_error_->code() != ErrorCode::system)) {
    throw Error(*early_error_);
  }
  CommunicatorTable& communicators = launches_.communicators_;
  if (info.generation > communicators.generation_of(info.key.id)) {
    launches_.abort(info.key.id, info.generation - 1,
                    failure(ErrorCode::cancelled, "another rank has aborted it"));
  }
  request_.info = std::move(info);
  has_info_ = true;
  if (early_error_) {
    fail(*early_error_, Audience::neighbours);
  } else if (!communicators.is_current(request_.info)) {
    fail(failure(ErrorCode::cancelled, "its NCCL communicator has just been aborted"));
  } else if (request_.info.is_connect_only) {
    communicators.on_connecting(request_.info, request_.operation->gpu->gpu());
  }
}

void Launch::decide(std::vector<std::uint64_t> proposals) {
  expect(has_info_ && !is_decided() && std::ssize(proposals) == members_->size(),
         "it sent a duplicate or unexpected NCCL sequence number");
  proposals_ = std::move(proposals);
  launches_.order_.decide(proposal_, std::ranges::max(proposals_));
  launches_.schedule_next();
}

bool Launch::has_proposal(std::uint64_t proposal) const noexcept {
  return std::ranges::find(proposals_, proposal) != proposals_.end();
}

std::uint64_t Launch::proposal_of(PeerId peer) const noexcept {
  return is_decided() ? proposals_[static_cast<std::size_t>(members_->rank_of(peer))] : 0;
}

// Letting other launches pass a collective that a member has not called yet.

void Launch::ask(PeerId peer, std::uint64_t sequence) {
  asked_sequence_ = sequence;
  state_.peers.send_control(peer, FrameKind::nccl_query_called, request_.operation->context,
                            proposal_, object_bytes(sequence));
}

void Launch::query_all_members(std::uint64_t sequence) {
  if (!has_info_ && proposal_ < sequence) {
    members_->for_each_peer(Audience::all, [&](PeerId peer) { ask(peer, sequence); });
  }
}

void Launch::query_late_member(std::uint64_t sequence) {
  if (late_member_ && !has_info_ && asked_sequence_ < sequence) {
    ask(*late_member_, sequence);
  }
}

void Launch::on_member_late(PeerId peer, std::uint64_t sequence) {
  if (!has_info_) {
    late_member_ = peer;
    launches_.order_.move_after(proposal_, sequence);
    launches_.schedule_next();
  }
}

bool Launch::may_match(Context context, std::uint64_t proposal) const noexcept {
  const Operation& operation = *request_.operation;
  return operation.kind == OperationKind::collective && operation.context == context &&
         (!is_decided() || has_proposal(proposal));
}

// Running it.

void Launch::advance() {
  if (!on_done_) {
    return;
  }
  try {
    if (!error_ && launches_.order_.next() == proposal_) {
      submit();
    }
    if (!error_ && is_submitted_) {
      read_status();
    }
  } catch (const nccl::Failure& error) {
    fail_here(Origin::own_nccl, error);
  } catch (...) {
    fail_here(Origin::own_gpu, Error::from(std::current_exception()));
  }
  if (error_ || (has_completed_ && confirm())) {
    finish();
  }
}

void Launch::submit() {
  const GpuCall& call = *request_.operation->gpu;
  request_.attempt = call.attempt();
  send(state_.nccl, message::NcclLaunch(request_));
  is_submitted_ = true;
  if (!info().is_connect_only) {
    ++state_.counters.nccl_operations;
    if (call.captured_stream()) {
      launches_.communicators_.on_captured(info());
    }
  }
  launches_.order_.remove(proposal_);
  launches_.schedule_next();
}

void Launch::read_status() {
  const auto news = request_.status->take();
  if (news.failure) {
    std::rethrow_exception(news.failure);
  }
  if (news.id) {
    members_->for_each_peer(Audience::all, [&](PeerId peer) {
      state_.peers.send_control(peer, FrameKind::nccl_id, proposal_of(peer), 0, news.id->bytes);
    });
  }
  has_completed_ = has_completed_ || news.has_completed;
}

void Launch::on_unique_id(Bytes body) {
  request_.status->set_id_of_rank_0(take<nccl::UniqueId>(body));
}

bool Launch::confirm() {
  const Schedule& pattern = members_->barrier_pattern();
  for (; next_barrier_step_ < pattern.size(); ++next_barrier_step_) {
    const Step& step = pattern[next_barrier_step_];
    const PeerId peer = members_->peer(step.peer);
    if (step.sends()) {
      state_.peers.send_control(peer, FrameKind::nccl_done, proposal_of(peer));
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

void Launch::finish() {
  if (info().is_connect_only && !error_) {
    launches_.communicators_.on_connected(info());
  }
  const auto on_done = on_done_;
  abandon();
  on_done(error_);
}

void Launch::abandon() {
  if (!std::exchange(on_done_, nullptr)) {
    return;
  }
  launches_.order_.remove(proposal_);
  const auto self = launches_.by_proposal_.extract(proposal_);
  if (is_submitted_ && !has_completed_ && !error_) {
    launches_.abort(info().key.id, info().generation,
                    failure(ErrorCode::cancelled, "another operation on it was cancelled"));
  }
  launches_.schedule_next();
}

// Failing.

void Launch::interrupt(const Error& error) {
  if (interruption_ && error.code() != ErrorCode::shutdown) {
    return;
  }
  interruption_ = error;
  if (error.code() == ErrorCode::shutdown || error.code() == ErrorCode::timeout ||
      info().is_connect_only) {
    fail(error);
  } else {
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
    return step.receives() && members_->peer(step.peer) == peer;
  };
  const auto awaited = std::ranges::count_if(
      std::span(members_->barrier_pattern()).subspan(next_barrier_step_), is_from_peer);
  if (members_->contains(peer) &&
      (!has_completed_ || awaited > std::ranges::count(done_peers_, peer))) {
    on_failure_elsewhere(state_.peers.departure_error(*request_.operation->members, peer));
  }
}

void Launch::on_failure_elsewhere(const Error& error) {
  if (has_info_) {
    fail(error, Audience::neighbours);
  } else if (!early_error_) {
    early_error_ = error;
  }
}

void Launch::on_communicator_aborted(const Error& error) {
  if (has_info_ && !has_completed_ && !launches_.communicators_.is_current(info())) {
    fail(error, Audience::neighbours);
  }
}

void Launch::fail_here(Origin origin, const Error& error) {
  const int rank = request_.operation->members->own_display_rank();
  const ErrorCode code = info().is_connect_only ? ErrorCode::system : error.code();
  origin_ = info().is_connect_only ? Origin::elsewhere : origin;
  fail(failure(code, fmt::format("at rank {}, {}", rank, error.reason()), {rank}));
}

// The other members may have this rank's proposal, and launch.
void Launch::withdraw(const Error& error) {
  std::vector<std::byte> body;
  append(body, request_.operation->members->error_for_others(error));
  members_->for_each_peer(Audience::all, [&](PeerId peer) {
    state_.peers.send_control(peer, FrameKind::nccl_withdraw, proposal_, 0, body);
  });
  abandon();
}

void Launch::fail(const Error& error, Audience audience) {
  if (error_ || !on_done_) {
    return;
  }
  if (!has_info_) {
    return withdraw(error);
  }
  // If this rank has been interrupted too, its own error says more: it has probed the others.
  const Error& cause = error_.emplace(interruption_.value_or(error));
  launches_.schedule(*this);
  const Operation& operation = *request_.operation;
  if (info().is_connect_only && cause.code() == ErrorCode::system) {
    launches_.communicators_.on_refused(info().key, cause);
  } else if (!info().is_connect_only && !has_completed_) {
    operation.gpu->on_failure(cause);  // Before the abort lets any stream continue.
  }

  std::vector<std::byte> body;
  append(body, operation.members->error_for_others(cause));
  members_->for_each_peer(audience, [&](PeerId peer) {
    state_.peers.send_frame(peer,
                            NcclAbortHeader{.generation = info().generation,
                                            .communicator_key = info().key.id,
                                            .proposal = proposal_of(peer)},
                            body);
  });
  launches_.abort(info().key.id, info().generation, cause);
}

Launch::Origin Launch::failure_origin() const noexcept {
  return error_ && is_departure(error_->code()) ? Origin::departure : origin_;
}

Error Launch::message_error(const Error& cause, Tag tag, int rank) const {
  const ErrorCode code = cause.code();
  if (is_interrupted() || code == ErrorCode::shutdown) {
    return cause;
  }
  return failure(
      code == ErrorCode::timeout ? ErrorCode::cancelled : code,
      fmt::format("the message with tag {} was interrupted: {}", tag.value, cause.reason()),
      {rank});
}

}  // namespace antiphon
