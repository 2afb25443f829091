#include "actors/nccl/launch.hpp"

#include "actors/nccl/launches.hpp"
#include "actors/routing/router.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace antiphon {
namespace {

/// Longer than nearly any launch whose members are all well.
constexpr std::chrono::milliseconds grace{500};

/// What a failure of this rank's means to the others.
Error as_others_see_it(const Error& error, const Members& team) {
  const int rank = team.alias(team.rank());
  switch (error.code()) {
    case ErrorCode::shutdown:
      return failure(ErrorCode::peer_left, fmt::format("rank {} has shut down", rank), {rank});
    case ErrorCode::excluded: return failure(ErrorCode::peer_lost, error.reason(), {rank});
    default: return error;
  }
}

}  // namespace

Launch::Launch(Launches& launches, Router& router, Terms terms,
               std::shared_ptr<Operation> operation, MakeCargo make_cargo)
    : Job(router, {}, std::nullopt),
      launches_(launches),
      terms_(std::move(terms)),
      members_(*terms_.clique.team),
      operation_(std::move(operation)),
      make_cargo_(std::move(make_cargo)) {}

void Launch::begin(OnFinished on_finished) {
  const bool is_current = launches_.is_current(terms_);
  if (is_current) {
    communicator_ = launches_.communicators_.find_or_add(terms_, *operation_->gpu);
  }
  open(/*receives=*/false, std::move(on_finished));
  launches_.by_id_[terms_.id] = this;
  stamp_ = launches_.order_.propose(this);
  if (!is_current) {
    fail(failure(ErrorCode::cancelled, "its NCCL communicator has just been aborted"));
  }
}

void Launch::decide(std::uint64_t stamp) {
  if (is_open()) {
    expect(!is_decided_ && launches_.order_.decide(stamp_, stamp),
           "it gave a launch an impossible stamp");
    stamp_ = stamp;
    is_decided_ = true;
    launches_.wake_next();
  }
}

template <class Send>
void Launch::tell(Tell whom, Send send) {
  members_.for_each_peer(whom, [&](int peer) { send(router().port(peer)); });
}

bool Launch::interrupt(const Error& error) {
  if (error.code() == ErrorCode::shutdown) {
    fail(error);
  } else if (!interruption_) {
    interruption_.emplace(launches_.loop_.clock().now() + grace, error);
    launches_.loop_.set_alarm(interruption_->first);
  }
  return is_open();
}

void Launch::on_alarm() {
  if (interruption_ && !error_) {
    const auto& [due, error] = *interruption_;
    due <= launches_.loop_.clock().now() ? fail(error) : launches_.loop_.set_alarm(due);
  }
}

void Launch::fail(const Error& error, Tell whom) {
  if (error_ || !is_open()) {
    return;
  }
  // A rank that has been interrupted too has a better story: it has asked the others.
  error_ = interruption_ ? interruption_->second : error;
  wake();
  std::vector<std::byte> body;
  append(body, as_others_see_it(*error_, *operation_->team));
  const OffHead header{
      .generation = terms_.generation, .clique = terms_.clique.id, .launch = terms_.id};
  tell(whom, [&](Port& port) { port.send(header, body); });
  launches_.retire(terms_.clique.id, terms_.generation, *error_);
  if (bulletin_ && !operation_->gpu->is_reached()) {
    launches_.journal_.log().warning(fmt::format(
        "{} has failed, but its future cannot complete until its stream has reached it: {}",
        operation_->record().call(), error_->reason()));
  }
}

void Launch::on_done(int peer) {
  landed_peers_.push_back(peer);
  wake();
}

void Launch::on_silence(int peer) {
  const auto is_from_peer = [&](const Step& step) {
    return step.receives() && members_.peer(step.peer) == peer;
  };
  const auto awaited = std::ranges::count_if(
      std::span(members_.agreement_pattern()).subspan(next_step_), is_from_peer);
  if (members_.contains(peer) &&
      (!has_landed_ || awaited > std::ranges::count(landed_peers_, peer))) {
    fail(operation_->team->error_for(peer, *router().departure_of(peer)), Tell::neighbours);
  }
}

Progress Launch::advance() {
  try {
    if (!error_ && launches_.order_.next() == this) {
      take_off();
    }
    if (!error_ && bulletin_) {
      read_bulletin();
    }
    if (!error_) {
      return has_landed_ && confirm() ? Progress::done : Progress::blocked;
    }
  } catch (const nccl::Failure& error) {
    fail_by_itself(Source::own_nccl, error);
  } catch (...) {
    fail_by_itself(Source::own_gpu, Error::from(std::current_exception()));
  }
  throw Error(error_.value());
}

void Launch::fail_by_itself(Source source, const Error& error) {
  source_ = source;
  const int rank = operation_->team->alias(operation_->team->rank());
  fail(failure(error.code(), fmt::format("at rank {}, {}", rank, error.reason()), {rank}));
}

Launch::Source Launch::source() const noexcept {
  return is_departure(error_->code()) ? Source::departure : source_;
}

void Launch::take_off() {
  bulletin_ = std::make_shared<nccl::LaunchStatus>(
      [&offstage = operation_->gpu->offstage(), job = weak_from_this()] { offstage.resume(job); });
  nccl::LaunchTask flight{make_cargo_(), bulletin_};
  launches_.communicators_.launcher().submit(communicator_, flight);
  ++launches_.journal_.counters().nccl_operations;
  leave_order();
}

void Launch::read_bulletin() {
  nccl::LaunchStatus::News news = bulletin_->take();
  if (news.failure) {
    std::rethrow_exception(news.failure);
  }
  if (news.id) {
    tell(Tell::everybody,
         [&](Port& port) { port.note(FrameKind::nccl_id, terms_.id, 0, news.id->bytes); });
  }
  if (news.end) {
    for (const auto& follower : operation_->gpu->publish(std::move(news.end))) {
      launches_.loop_.complete(follower, nullptr);
    }
  }
  has_landed_ = has_landed_ || news.has_completed;
}

bool Launch::confirm() {
  for (const Schedule& pattern = members_.agreement_pattern(); next_step_ < pattern.size();
       ++next_step_) {
    const int peer = members_.peer(pattern[next_step_].peer);
    if (pattern[next_step_].sends()) {
      router().port(peer).note(FrameKind::nccl_done, terms_.id);
    } else if (const auto word = std::ranges::find(landed_peers_, peer);
               word != landed_peers_.end()) {
      landed_peers_.erase(word);
    } else {
      return false;
    }
  }
  return true;
}

void Launch::leave_order() noexcept {
  launches_.order_.remove(stamp_);
  launches_.wake_next();
}

void Launch::on_close() noexcept {
  // Without a failure, that is only when the rank halts. The others will hear its goodbye.
  if (bulletin_ && !has_landed_) {
    launches_.communicators_.launcher().abort(*communicator_);
  }
  launches_.by_id_.erase(terms_.id);
  leave_order();
}

}  // namespace antiphon
