#include "python/src/queue.hpp"

#include "python/src/mailbox.hpp"

#include <ranges>
#include <set>

namespace antiphon::python {
namespace {

/// The queues that have deferred calls. Never destroyed, since that would need the GIL.
std::set<std::shared_ptr<Queue>>& waiting_queues() {
  static auto& queues = *new std::set<std::shared_ptr<Queue>>;
  return queues;
}

/// Fails a deferred call whose deadline has passed. Otherwise returns that deadline.
TimePoint check_deadline(const Queue::Entry& entry, TimePoint now) {
  const TimePoint deadline = entry.options.deadline.value_or(TimePoint::max());
  if (!entry.request->is_finished && deadline <= now) {
    entry.request->fail(Error(ErrorCode::timeout, entry.request->name,
                              "timed out while it waited for an earlier collective of this rank"));
  }
  return entry.request->is_finished ? TimePoint::max() : deadline;
}

}  // namespace

Queue::~Queue() {
  if (parent_) {
    parent_->keyed_.erase(key_);
  }
}

std::shared_ptr<Queue> Queue::keyed(std::uint64_t key) {
  if (const auto found = keyed_.find(key); found != keyed_.end()) {
    return found->second->shared_from_this();
  }
  auto child = std::make_shared<Queue>();
  child->parent_ = shared_from_this();
  child->key_ = key;
  keyed_.emplace(key, child.get());
  return child;
}

void Queue::submit(const Group& group, std::optional<Timeout> group_timeout, Entry&& entry) {
  forget_finished_collectives();
  advance_all();
  Request& request = *entry.request;
  const bool is_send = !entry.destinations.empty();
  auto writer = is_send ? last_writer_of(request) : nullptr;
  const auto has_same_destination = [&](const Deferred& earlier) {
    const auto& others = earlier.entry.destinations;
    return std::ranges::find_first_of(others, entry.destinations) != others.end();
  };
  const bool must_wait = entry.is_collective
                             ? !deferred_collectives_.empty() || blocker_of_collective(request)
                             : writer || std::ranges::any_of(deferred_sends_, has_same_destination);
  if (!must_wait) {
    start(group, entry);
    return;
  }

  request.completion = std::make_shared<detail::ValueState<void>>(host_of(group));
  entry.options.timeout = entry.options.timeout ? entry.options.timeout : group_timeout;
  if (entry.options.timeout) {
    entry.options.deadline = entry.options.timeout->after(TimePoint::clock::now());
    earliest_deadline_ = std::min(earliest_deadline_, *entry.options.deadline);
  }
  waiting_queues().insert(shared_from_this());
  if (entry.is_collective) {
    deferred_collectives_.push_back({std::move(entry), group, nullptr});
  } else {
    deferred_sends_.push_back({std::move(entry), group, std::move(writer)});
  }
  post([] {});  // The dispatcher keeps the deadline.
}

TimePoint Queue::advance_all() {
  TimePoint earliest = TimePoint::max();
  if (has_watched_requests()) {
    finish_watched_requests();
  }
  std::erase_if(waiting_queues(), [&](const std::shared_ptr<Queue>& queue) {
    earliest = std::min(earliest, queue->advance());
    return queue->deferred_collectives_.empty() && queue->deferred_sends_.empty();
  });
  return earliest;
}

TimePoint Queue::advance() {
  const TimePoint now = TimePoint::clock::now();
  if (earliest_deadline_ <= now) {
    earliest_deadline_ = TimePoint::max();
    const auto check = [&](const Deferred& each) {
      earliest_deadline_ = std::min(earliest_deadline_, check_deadline(each.entry, now));
    };
    std::ranges::for_each(deferred_collectives_, check);
    std::ranges::for_each(deferred_sends_, check);
  }
  forget_finished_collectives();

  // Sends come first, so that each reads its data before a later collective overwrites it.
  std::set<int> blocked_destinations;
  std::erase_if(deferred_sends_, [&](const Deferred& send) {
    const auto& destinations = send.entry.destinations;
    const bool must_wait =
        (send.writer && !send.writer->finish()) || std::ranges::any_of(destinations, [&](int to) {
          return blocked_destinations.contains(to);
        });
    if (send.entry.request->is_finished) {
      return true;
    }
    if (!must_wait) {
      start_deferred(send);
      return true;
    }
    if (send.writer && send.writer->state) {
      watch(send.writer);
    }
    blocked_destinations.insert(destinations.begin(), destinations.end());
    return false;
  });

  for (; !deferred_collectives_.empty(); deferred_collectives_.pop_front()) {
    const Deferred& next = deferred_collectives_.front();
    if (const Request& request = *next.entry.request; request.is_finished) {
      // It was cancelled or has timed out. The other ranks hear of that in its turn.
      static_cast<void>(next.group.refuse(Error::from(request.state->exception())).result());
    } else if (const auto blocker = blocker_of_collective(request)) {
      watch(blocker);
      break;
    } else {
      start_deferred(next);
    }
  }
  return earliest_deadline_;
}

void Queue::forget_finished_collectives() {
  while (!running_collectives_.empty() && running_collectives_.front()->finish()) {
    running_collectives_.pop_front();
  }
}

std::shared_ptr<Request> Queue::blocker_of_collective(const Request& request) {
  const bool has_copies = request.loans.has_copies();
  if (!has_copies && !has_watched_requests()) {
    return nullptr;
  }
  for (const auto& earlier : std::views::reverse(running_collectives_)) {
    // Sends that wait for `earlier` start first, so this must not finish it.
    if (!earlier->is_finished && (has_copies || earlier->loans.has_copies()) &&
        earlier->loans.writes_memory_of(request.loans)) {
      return earlier;
    }
  }
  return nullptr;
}

std::shared_ptr<Request> Queue::last_writer_of(const Request& send) const {
  const auto is_writer = [&](Request& earlier) {
    return !earlier.finish() && earlier.loans.writes_memory_of(send.loans);
  };
  for (const Deferred& earlier : std::views::reverse(deferred_collectives_)) {
    if (is_writer(*earlier.entry.request)) {
      return earlier.entry.request;
    }
  }
  for (const auto& earlier : std::views::reverse(running_collectives_)) {
    if (is_writer(*earlier)) {
      return earlier;
    }
  }
  return nullptr;
}

void Queue::start(const Group& group, const Entry& entry) {
  Request& request = *entry.request;
  request.loans.copy_in();
  request.state = entry.call.start(group, entry.options);
  request.take = entry.call.take;
  if (entry.is_collective) {
    running_collectives_.push_back(entry.request);
  }
  if (request.completion || request.loans.has_copies()) {
    watch(entry.request);
  }
}

void Queue::start_deferred(const Deferred& deferred) {
  const Entry& entry = deferred.entry;
  try {
    if (deferred.writer && deferred.writer->state->exception()) {
      const Error cause = Error::from(deferred.writer->state->exception());
      throw Error(cause.code(), "",
                  fmt::format("its data is the output of a collective that failed: {}: {}",
                              cause.operation(), cause.reason()),
                  cause.ranks());
    }
    start(deferred.group, entry);
  } catch (const std::exception&) {
    const Error error = Error::from(std::current_exception());
    entry.request->fail(Error(error.code(), entry.request->name, error.reason(), error.ranks()));
  }
}

}  // namespace antiphon::python
