#include "actors/operations/call_counters.hpp"

namespace antiphon {
namespace {

std::uint64_t& counter_for(rpc::CallStatistics& calls,
                           std::optional<CallOutcome> failure) noexcept {
  if (!failure) {
    return calls.succeeded;
  }
  switch (*failure) {
    case CallOutcome::not_executed: return calls.not_executed;
    case CallOutcome::handler_failed: return calls.handler_failed;
    case CallOutcome::unknown: break;
  }
  return calls.unknown;
}

void count_start(rpc::CallStatistics* calls, std::size_t request_bytes) noexcept {
  if (calls != nullptr) {
    ++calls->pending;
    calls->request_bytes += request_bytes;
  }
}

}  // namespace

void CallCounters::add_method(rpc::Method method) {
  const std::scoped_lock lock(mutex_);
  methods_.try_emplace(method);
}

CallCounters::PeerEntry CallCounters::add_peer(const rpc::Peer& peer) {
  const std::scoped_lock lock(mutex_);
  return peers_.insert(peers_.end(), {peer, {}});
}

void CallCounters::remove_peer(PeerEntry peer) noexcept {
  const std::scoped_lock lock(mutex_);
  peers_.erase(peer);
}

rpc::CallStatistics* CallCounters::find(rpc::Method method) noexcept {
  const auto found = methods_.find(method);
  return found != methods_.end() ? &found->second : nullptr;
}

CallCounters::PendingCall CallCounters::start(rpc::Method method, PeerEntry peer,
                                              std::size_t request_bytes, TimePoint now) {
  const std::scoped_lock lock(mutex_);
  rpc::CallStatistics* const of_method = lists_called_methods_ ? &methods_[method] : find(method);
  for (rpc::CallStatistics* const calls : {&total_, &peer->calls, of_method}) {
    count_start(calls, request_bytes);
  }
  return {method, peer, of_method, request_bytes, now};
}

void CallCounters::end(const PendingCall& call, std::optional<CallOutcome> failure,
                       std::size_t reply_bytes, TimePoint now) noexcept {
  const std::scoped_lock lock(mutex_);
  rpc::CallStatistics* of_method = call.of_method;
  if (of_method == nullptr) {  // The call may have waited for its method to be added.
    of_method = find(call.method);
    count_start(of_method, call.request_bytes);
  }
  for (rpc::CallStatistics* const calls : {&total_, &call.peer->calls, of_method}) {
    if (calls != nullptr) {
      --calls->pending;
      ++counter_for(*calls, failure);
      calls->reply_bytes += reply_bytes;
      calls->latency.add(now - call.start);
    }
  }
}

rpc::Statistics CallCounters::read() const {
  const std::scoped_lock lock(mutex_);
  return {total_, methods_, {peers_.begin(), peers_.end()}};
}

}  // namespace antiphon
