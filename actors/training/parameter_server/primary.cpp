#include "actors/training/parameter_server/primary.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <exception>
#include <set>
#include <utility>

namespace antiphon::ps::internal {
namespace {

/// Of one client on one table. Further calls that would wait are refused, and come again.
constexpr std::size_t max_waiting_calls = 16;

TimePoint next_sweep_time(const TableOptions& table, TimePoint now) {
  return table.max_age == no_timeout ? TimePoint::max()
                                     : now + (table.max_age.length() / Table::sweeps_per_max_age);
}

Push parse_push(const CallHeader& header, const rpc::Request& request, const Table& table) {
  Push push{.progress = header.progress, .keys = request.part<Key>(1), .gradients = {}};
  if (method::is_push(request.method())) {
    push.gradients = request.part<float>(2);
    if (push.gradients.size() != table.value_count(push.keys)) {
      fail(ErrorCode::invalid_argument,
           fmt::format("a push to table \"{}\" has {} gradients instead of {}",
                       table.options().name, push.gradients.size(), table.value_count(push.keys)));
    }
  }
  return push;
}

}  // namespace

Primary::Primary(const std::shared_ptr<Shard>& shard, bool is_alone, TimePoint now)
    : shard_(shard), log_(shard, is_alone) {
  tables_.reserve(shard_->tables.size());
  for (Table& table : shard_->tables) {
    tables_.push_back({StepTracker(options(), table.history().end_step()),
                       {},
                       next_sweep_time(table.options(), now)});
    // A backup sees no pulls, so it does not know the ages.
    for (RowNumber row = 0; table.options().max_age != no_timeout && row < table.rows().size();
         ++row) {
      table.rows().age(row) = 0;
    }
  }
}

std::size_t Primary::calls_per_client(const ServerOptions& options) noexcept {
  constexpr std::size_t other_calls = 32;
  return ((max_waiting_calls + 1) * options.tables.size()) + other_calls;
}

std::vector<std::uint64_t> Primary::join(WorkerId worker, std::uint64_t peer) {
  peers_[worker] = peer;
  std::vector<std::uint64_t> steps(tables_.size());
  if (options().consistency != Consistency::asynchronous) {
    for (std::size_t table = 0; table < tables_.size(); ++table) {
      steps[table] = tables_[table].steps.join(worker, shard_->tables[table].history().end_step());
      advance(table);
    }
  }
  return steps;
}

void Primary::leave(WorkerId worker) {
  peers_.erase(worker);
  for (std::size_t table = 0; table < tables_.size(); ++table) {
    tables_[table].steps.remove(worker);
    advance(table);
  }
}

void Primary::on_disconnect(std::uint64_t peer) {
  log_.on_disconnect(peer);
  for (auto each = peers_.begin(); each != peers_.end();) {
    if (const auto [worker, its_peer] = *each++; its_peer == peer) {
      leave(worker);
    }
  }
}

Answer Primary::answer(const CallHeader& header, rpc::Request request) {
  const rpc::Method called = request.method();
  Table& table = shard_->tables[header.table];
  const Push push = parse_push(header, request, table);
  if (called == method::lookup) {
    return make_reply(header.table, called, push.keys);
  }
  peers_[push.progress.worker] = request.peer().id;
  if (options().consistency != Consistency::asynchronous) {
    return answer_in_step(header.table, std::move(request), push);
  }

  if (method::is_push(called) && table.history().is_new(push.progress)) {
    apply(header.table, {&push, 1});
  }
  rpc::Reply reply = make_reply(header.table, called, push.keys);
  if (!method::is_push(called) || log_.is_alone()) {
    return reply;
  }
  Promise<rpc::Reply> promise;
  Future<rpc::Reply> future = promise.get_future();
  log_.reply_when_safe(std::move(promise), std::move(reply));
  return future;
}

// The change and its log record are made in one go, so a cancellation cannot separate them.
void Primary::apply(std::size_t table, std::span<const Push> pushes) {
  Record record = log_.has_backup() ? update_record(table, pushes) : Record();
  shard_->apply(table, pushes);
  if (log_.has_backup()) {
    log_.append(std::move(record));
  }
}

rpc::Reply Primary::make_reply(std::size_t table, rpc::Method method, std::span<const Key> keys) {
  rpc::Reply reply;
  if (method != method::push) {
    Table& source = shard_->tables[table];
    const std::size_t count = source.value_count(keys);
    std::shared_ptr<float[]> memory = std::make_unique_for_overwrite<float[]>(count);
    const std::span values(memory.get(), count);
    method == method::lookup && !source.is_dense() ? source.lookup(keys, values)
                                                   : source.pull(keys, values);
    reply.add(values, std::move(memory));
  }
  return reply;
}

// Synchronous updates and bounded staleness.

bool Primary::is_unapplied_push(std::size_t table, const WaitingCall& call) const {
  return method::is_push(call.request.method()) &&
         shard_->tables[table].history().is_new(call.push.progress);
}

void Primary::update_next_step(std::size_t table, WorkerId worker, std::uint64_t at_least) {
  std::uint64_t& step = tables_[table].steps.next_step(worker);
  step = shard_->tables[table].history().next_step(worker, std::max(step, at_least));
}

Future<rpc::Reply> Primary::answer_in_step(std::size_t table, rpc::Request request,
                                           const Push& push) {
  const std::uint64_t peer = request.peer().id;
  update_next_step(table, push.progress.worker, 0);
  WaitingCall& call =
      tables_[table].waiting.emplace_back(WaitingCall{std::move(request), push, {}});
  Future<rpc::Reply> future = call.promise.get_future();
  advance(table);
  refuse_excess_call(table, peer);
  return future;
}

// Refuses the call that is furthest ahead. A worker's next push is never refused, since the other
// calls may be waiting for that push.
void Primary::refuse_excess_call(std::size_t table, std::uint64_t peer) {
  auto& [steps, waiting, next_sweep] = tables_[table];
  std::size_t count = 0;
  auto furthest = waiting.end();
  for (auto call = waiting.begin(); call != waiting.end(); ++call) {
    if (call->request.peer().id != peer) {
      continue;
    }
    const Progress& progress = call->push.progress;
    const auto next = steps.next_steps().find(progress.worker);
    if (is_unapplied_push(table, *call) && next != steps.next_steps().end() &&
        next->second == progress.step) {
      continue;
    }
    ++count;
    if (furthest == waiting.end() || progress.step >= furthest->push.progress.step) {
      furthest = call;
    }
  }
  if (count > max_waiting_calls) {
    furthest->promise.set_error(
        Error(too_many_waiting, "ps::Server", "too many calls are waiting for other workers"));
    waiting.erase(furthest);
  }
}

void Primary::advance(std::size_t table) {
  TableState& state = tables_[table];
  state.waiting.remove_if([](WaitingCall& call) {
    const bool is_cancelled = call.request.stop_token().stop_requested();
    if (is_cancelled) {
      call.promise.set_error(Error(ErrorCode::cancelled, "ps::Server", "cancelled"));
    }
    return is_cancelled;
  });
  while (apply_next_update(table)) {
  }

  const std::uint64_t lowest = state.steps.lowest_step();
  const auto staleness = static_cast<std::uint64_t>(options().staleness);
  state.waiting.remove_if([&](WaitingCall& call) {
    const rpc::Method called = call.request.method();
    const std::uint64_t step = call.push.progress.step + (method::is_push(called) ? 1 : 0);
    const bool is_too_early =
        state.steps.is_gathering() || step - std::min(step, staleness) > lowest;
    if (is_unapplied_push(table, call) || (called != method::push && is_too_early)) {
      return false;
    }
    try {
      rpc::Reply reply = make_reply(table, called, call.push.keys);
      if (method::is_push(called)) {
        log_.reply_when_safe(std::move(call.promise), std::move(reply));
      } else {
        call.promise.set_value(std::move(reply));
      }
    } catch (...) {
      call.promise.set_exception(std::current_exception());
    }
    return true;
  });
}

// One waiting push, or if updates are synchronous, all pushes of the lowest step once they are
// there.
std::vector<Push> Primary::next_update(std::size_t table) const {
  const TableState& state = tables_[table];
  const bool is_synchronous = options().consistency == Consistency::synchronous;
  std::vector<Push> pushes;
  std::set<WorkerId> pushers;
  for (const WaitingCall& call : state.waiting) {
    if (!is_unapplied_push(table, call)) {
      continue;
    }
    const Progress& progress = call.push.progress;
    if (!pushes.empty() && progress.step < pushes.front().progress.step) {
      pushes.clear();
      pushers.clear();
    }
    if ((pushes.empty() || (is_synchronous && progress.step == pushes.front().progress.step)) &&
        pushers.insert(progress.worker).second) {
      pushes.push_back(call.push);
    }
  }
  if (pushes.empty() || !is_synchronous) {
    return pushes;
  }
  const std::uint64_t step = pushes.front().progress.step;
  const auto is_missing = [&](const auto& worker) {
    return worker.second <= step && !pushers.contains(worker.first);
  };
  if (state.steps.is_gathering() || std::ranges::any_of(state.steps.next_steps(), is_missing)) {
    pushes.clear();
  }
  return pushes;
}

bool Primary::apply_next_update(std::size_t table) {
  const std::vector<Push> pushes = next_update(table);
  if (pushes.empty()) {
    return false;
  }
  TableState& state = tables_[table];
  const std::uint64_t step = pushes.front().progress.step;
  std::set<WorkerId> pushers;
  for (const Push& push : pushes) {
    pushers.insert(push.progress.worker);
  }

  std::exception_ptr failure;
  try {
    apply(table, pushes);
  } catch (...) {
    failure = std::current_exception();
    state.waiting.remove_if([&](WaitingCall& call) {
      const bool has_failed = is_unapplied_push(table, call) && call.push.progress.step == step &&
                              pushers.contains(call.push.progress.worker);
      if (has_failed) {
        call.promise.set_exception(failure);
      }
      return has_failed;
    });
  }
  for (const WorkerId worker : pushers) {
    if (state.steps.next_steps().contains(worker)) {
      update_next_step(table, worker, failure ? step + 1 : 0);
    }
  }
  return true;
}

std::string Primary::stop_waiting_for_slowest(std::size_t table) {
  TableState& state = tables_[table];
  if (state.steps.is_gathering()) {
    const std::size_t connected = state.steps.gathered();
    state.steps.stop_gathering();
    return fmt::format(
        "only {} of {} `workers` have connected, so the steps go on without the others", connected,
        options().workers);
  }
  const std::uint64_t lowest = state.steps.lowest_step();
  auto slowest = state.steps.next_steps();
  std::erase_if(slowest, [&](const auto& worker) { return worker.second != lowest; });
  for (const WaitingCall& call : state.waiting) {
    if (is_unapplied_push(table, call) && call.push.progress.step == lowest) {
      slowest.erase(call.push.progress.worker);
    }
  }
  const std::size_t workers = state.steps.next_steps().size();
  for (const auto& worker : slowest) {
    state.steps.remove(worker.first);
  }
  return slowest.empty() ? std::string()
                         : fmt::format(
                               "step {} has no push from {} of {} workers, so the steps go on "
                               "without each of those until its next call",
                               lowest, slowest.size(), workers);
}

bool Primary::evict(std::size_t table, TimePoint now, std::uint64_t& evicted) {
  if (now < tables_[table].next_sweep) {
    return false;
  }
  // The log must not grow while the backup copies the shard.
  if (log_.has_backup() && !log_.is_replicated()) {
    return false;
  }
  Table& swept = shard_->tables[table];
  std::vector<Key> expired;
  const bool is_complete = swept.sweep(expired);
  swept.erase(expired);
  evicted += expired.size();
  if (!expired.empty() && log_.has_backup()) {
    log_.append(eviction_record(table, expired));
  }
  if (is_complete) {
    tables_[table].next_sweep = next_sweep_time(swept.options(), now);
  }
  return !is_complete;
}

bool Primary::tick(TimePoint now, std::uint64_t& evicted, std::vector<Error>& timeouts) {
  bool has_more = false;
  for (std::size_t table = 0; table < tables_.size(); ++table) {
    TableState& state = tables_[table];
    if (state.steps.has_timed_out(now, !state.waiting.empty())) {
      const std::string missing = stop_waiting_for_slowest(table);
      if (!missing.empty() && state.steps.is_past_worker_timeout(now)) {
        timeouts.emplace_back(ErrorCode::timeout, "ps::Server",
                              fmt::format("`worker_timeout` has passed on table \"{}\": {}",
                                          options().tables[table].name, missing));
      }
    }
    advance(table);
    has_more = has_more || evict(table, now, evicted);
  }
  return has_more;
}

void Primary::fail_all(const Error& error) {
  log_.fail_all(error);
  for (TableState& state : tables_) {
    for (WaitingCall& call : std::exchange(state.waiting, {})) {
      call.promise.set_error(error);
    }
  }
}

}  // namespace antiphon::ps::internal
