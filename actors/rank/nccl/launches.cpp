#include "actors/rank/nccl/launches.hpp"

#include <algorithm>
#include <chrono>

namespace antiphon {
namespace {

// Usually the launch that is in the way is about to be decided, so there is no hurry to ask.
constexpr Duration first_ask_interval = std::chrono::milliseconds(1);
constexpr Duration max_ask_interval = std::chrono::milliseconds(100);

}  // namespace

std::shared_ptr<Launch> Launches::propose(message::NcclLaunch request,
                                          TransferTable::OnDone on_done) {
  auto launch = std::make_shared<Launch>(*this, std::move(request), std::move(on_done));
  return by_proposal_[launch->proposal()] = launch;
}

Launch* Launches::find(std::uint64_t proposal) const noexcept {
  const auto found = by_proposal_.find(proposal);
  return found != by_proposal_.end() ? found->second.get() : nullptr;
}

void Launches::on_frame(PeerId peer, const Frame& frame) {
  if (header_of<FrameKind>(frame) == FrameKind::nccl_abort) {
    const auto header = header_of<NcclAbortHeader>(frame);
    const Error error = error_of(frame.body);
    if (Launch* const launch = find(header.proposal)) {
      launch->on_failure_elsewhere(error);
    }
    abort(header.communicator_key, header.generation, error);
    return;
  }
  const auto header = header_of<ControlHeader>(frame);
  if (header.kind == FrameKind::nccl_withdraw) {
    on_withdraw(header.subject, error_of(frame.body));
  } else if (header.kind == FrameKind::nccl_query_called) {
    on_query_called(peer, header, frame.body);
  } else if (Launch* const launch = find(header.subject)) {
    switch (header.kind) {
      case FrameKind::nccl_proposal: return launch->decide({header.value, header.subject});
      case FrameKind::nccl_not_called_yet: return launch->on_member_late(peer, header.value);
      case FrameKind::nccl_id: return launch->on_unique_id(frame.body);
      default: return launch->on_peer_done(peer);
    }
  }
}

void Launches::on_withdraw(std::uint64_t proposal, const Error& error) {
  withdrawn_.set(proposal, error);
  for (const auto& [own, launch] : by_proposal_) {
    if (launch->has_proposal(proposal)) {
      launch->on_failure_elsewhere(error);
    }
  }
}

// A launch that this rank has decided stays here until the asking rank has completed it too.
void Launches::on_query_called(PeerId peer, const ControlHeader& header, Bytes body) {
  const auto sequence = take<std::uint64_t>(body);
  const auto may_be_the_one = [&](const auto& entry) {
    return entry.second->may_match(header.subject, header.value);
  };
  if (std::ranges::none_of(by_proposal_, may_be_the_one)) {
    order_.promise_above(sequence);
    state_.peers.send_control(peer, FrameKind::nccl_not_called_yet, header.value, sequence);
  }
}

void Launches::on_progress(std::uint64_t proposal) {
  if (Launch* const launch = find(proposal)) {
    schedule(*launch);
  }
}

void Launches::schedule(Launch& launch) {
  scheduled_.push_back(launch.shared_from_this());
  request_poll(state_.self);
}

void Launches::schedule_next() {
  if (const auto blocker = order_.blocker()) {
    find(*blocker)->query_late_member(order_.last_decided());
    if (next_ask_ == TimePoint::max()) {
      ask_interval_ = first_ask_interval;
      next_ask_ = state_.now() + ask_interval_;
      state_.set_alarm(next_ask_);
    }
    return;
  }
  next_ask_ = TimePoint::max();
  if (const auto next = order_.next()) {
    schedule(*find(*next));
  }
}

void Launches::advance_scheduled() {
  state_.self.loop().note_progress();
  while (!scheduled_.empty()) {
    for (const auto& launch : std::exchange(scheduled_, {})) {
      launch->advance();
    }
  }
}

void Launches::abort(std::uint64_t key, std::uint32_t generation, const Error& cause) {
  if (generation < communicators_.generation_of(key)) {
    return;
  }
  // Another launch's timeout or abort must not look like these launches' own.
  const Error error =
      is_departure(cause.code())
          ? cause
          : failure(cause.code() == ErrorCode::system ? ErrorCode::system : ErrorCode::cancelled,
                    "its NCCL communicator was aborted, because " + cause.reason(), cause.ranks());
  communicators_.abort(key, generation, cause);
  for (const auto& [proposal, launch] : by_proposal_) {
    if (launch->info().key.id == key) {
      launch->on_communicator_aborted(error);
    }
  }
}

void Launches::on_alarm() {
  const bool must_ask = next_ask_ <= state_.now();
  if (must_ask) {
    ask_interval_ = std::min(2 * ask_interval_, max_ask_interval);
    next_ask_ = state_.now() + ask_interval_;
  }
  state_.set_alarm(next_ask_);
  for (const auto& [proposal, launch] : by_proposal_) {
    if (must_ask) {
      launch->query_all_members(order_.last_decided());
    }
    launch->on_alarm();
  }
}

void Launches::on_peer_gone(PeerId peer) {
  for (const auto& [proposal, launch] : by_proposal_) {
    launch->on_peer_gone(peer);
  }
  communicators_.on_peer_gone(peer);
}

}  // namespace antiphon
