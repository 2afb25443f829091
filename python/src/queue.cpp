#include "python/src/queue.hpp"

#include "python/src/dispatcher.hpp"

#include <ranges>
#include <set>

namespace antiphon::python {
namespace {

/// The queues that have deferred calls. Never destroyed, since that would need the GIL.
std::set<std::shared_ptr<Queue>>& waiting_queues() {
  static auto& queues = *new std::set<std::shared_ptr<Queue>>;
  return queues;
}

/// A ready state in the runtime of `group`.
StatePointer state_in_runtime_of(const Group& group) {
  return AnyFuture(group.send(ConstBuffer(), no_rank)).state;
}

Call failing_call(const Error& error, CallKind kind) {
  return Call([error, kind](const Group& group, const CallOptions& /*options*/) {
    if (kind == CallKind::collective) {
      static_cast<void>(group.refuse(error).result());
    }
    return AnyFuture::failed(error, state_in_runtime_of(group).get());
  });
}

}  // namespace

OperationHandle QueuedGroup::submit(const char* name, CallKind kind, nb::handle call_timeout,
                                    const std::function<Call(const Arguments&)>& convert) const {
  auto operation = std::make_shared<Operation>();
  operation->name = name;
  operation->is_collective = kind == CallKind::collective;
  std::optional<Timeout> limit;
  Call call = hang_if_finalizing([&] {
    try {
      limit = timeout_of(call_timeout);
      return convert({*this, *operation});
    } catch (const std::exception&) {
      const Error error = current_failure(name);
      operation->arrays.release();
      operation->destinations.clear();
      return failing_call(error, kind);
    }
  });
  call.options.timeout = limit;
  queue->add(*this, operation, std::move(call));
  return {std::move(operation), queue};
}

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

void Queue::add(const QueuedGroup& group, const OperationPointer& operation, Call&& call) {
  forget_finished_collectives();
  advance_all();
  const std::vector<int>& destinations = operation->destinations;
  auto writer = destinations.empty() ? nullptr : last_writer_of(*operation);
  const auto has_same_destination = [&](const Deferred& earlier) {
    return std::ranges::find_first_of(destinations, earlier.operation->destinations) !=
           destinations.end();
  };
  const bool must_wait = operation->is_collective
                             ? !deferred_collectives_.empty() || blocker_of(*operation)
                             : writer || std::ranges::any_of(deferred_sends_, has_same_destination);
  if (!must_wait) {
    start(group, operation, call);
    return;
  }

  operation->deferred_completion =
      std::make_shared<detail::ValueState<void>>(state_in_runtime_of(group)->host());
  CallOptions& options = call.options;
  options.timeout = options.timeout ? options.timeout : group.timeout;
  if (options.timeout) {
    options.deadline = options.timeout->after(TimePoint::clock::now());
    earliest_deadline_ = std::min(earliest_deadline_, *options.deadline);
  }
  waiting_queues().insert(shared_from_this());
  if (operation->is_collective) {
    deferred_collectives_.push_back({operation, std::move(call), group, nullptr});
  } else {
    deferred_sends_.push_back({operation, std::move(call), group, std::move(writer)});
  }
  post();  // The dispatcher keeps the deadline.
}

TimePoint Queue::advance_all() {
  TimePoint earliest = TimePoint::max();
  if (Operation::any_watched()) {
    Operation::finish_watched();
  }
  std::erase_if(waiting_queues(), [&](const std::shared_ptr<Queue>& queue) {
    earliest = std::min(earliest, queue->advance());
    return queue->deferred_collectives_.empty() && queue->deferred_sends_.empty();
  });
  return earliest;
}

TimePoint Queue::advance() {
  if (const TimePoint now = TimePoint::clock::now(); earliest_deadline_ <= now) {
    earliest_deadline_ = TimePoint::max();
    const auto check_deadline = [&](const Deferred& deferred) {
      const TimePoint deadline = deferred.call.options.deadline.value_or(TimePoint::max());
      if (Operation& operation = *deferred.operation; deadline > now) {
        earliest_deadline_ = std::min(earliest_deadline_, deadline);
      } else if (!operation.is_finished) {
        operation.fail(Error(ErrorCode::timeout, operation.name,
                             "timed out while it waited for an earlier collective of this rank"));
      }
    };
    std::ranges::for_each(deferred_collectives_, check_deadline);
    std::ranges::for_each(deferred_sends_, check_deadline);
  }
  forget_finished_collectives();

  // Sends start first, so that each reads its data before a later collective overwrites it.
  std::set<int> blocked_destinations;
  std::erase_if(deferred_sends_, [&](const Deferred& send) {
    const auto& destinations = send.operation->destinations;
    const auto is_blocked = [&](int to) { return blocked_destinations.contains(to); };
    if (send.operation->is_finished) {
      return true;
    }
    if ((!send.writer || send.writer->finish()) && std::ranges::none_of(destinations, is_blocked)) {
      start_deferred(send);
      return true;
    }
    if (send.writer && send.writer->state) {
      send.writer->watch();
    }
    blocked_destinations.insert(destinations.begin(), destinations.end());
    return false;
  });

  for (; !deferred_collectives_.empty(); deferred_collectives_.pop_front()) {
    const Deferred& next = deferred_collectives_.front();
    if (const Operation& operation = *next.operation; operation.is_finished) {
      // It was cancelled or has timed out. The other ranks' matching collective must fail too.
      static_cast<void>(next.group.refuse(Error::from(operation.state->exception())).result());
    } else if (const auto blocker = blocker_of(operation)) {
      blocker->watch();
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

OperationPointer Queue::blocker_of(const Operation& collective) {
  const bool has_copies = collective.arrays.has_copies();
  if (!has_copies && !Operation::any_watched()) {
    return nullptr;
  }
  for (const auto& earlier : std::views::reverse(running_collectives_)) {
    // It does not call `finish`, because the sends that wait for `earlier` must start first.
    if (!earlier->is_finished && (has_copies || earlier->arrays.has_copies()) &&
        earlier->arrays.writes_memory_of(collective.arrays)) {
      return earlier;
    }
  }
  return nullptr;
}

OperationPointer Queue::last_writer_of(const Operation& send) const {
  const auto is_writer = [&](const OperationPointer& earlier) {
    return !earlier->finish() && earlier->arrays.writes_memory_of(send.arrays);
  };
  for (const Deferred& earlier : std::views::reverse(deferred_collectives_)) {
    if (is_writer(earlier.operation)) {
      return earlier.operation;
    }
  }
  const auto newest_first = std::views::reverse(running_collectives_);
  const auto found = std::ranges::find_if(newest_first, is_writer);
  return found != newest_first.end() ? *found : nullptr;
}

void Queue::start(const Group& group, const OperationPointer& operation, const Call& call) {
  operation->arrays.copy_in();
  operation->attach(call.start(group, call.options));
  if (operation->is_collective) {
    running_collectives_.push_back(operation);
  }
  if (operation->deferred_completion || operation->arrays.has_copies()) {
    operation->watch();
  }
}

void Queue::start_deferred(const Deferred& deferred) {
  try {
    if (deferred.writer && deferred.writer->state->exception()) {
      const Error cause = Error::from(deferred.writer->state->exception());
      throw Error(cause.code(), "",
                  fmt::format("its data is the output of a collective that failed: {}: {}",
                              cause.operation(), cause.reason()),
                  cause.ranks());
    }
    start(deferred.group, deferred.operation, deferred.call);
  } catch (const std::exception&) {
    const Error error = Error::from(std::current_exception());
    Operation& operation = *deferred.operation;
    operation.fail(Error(error.code(), operation.name, error.reason(), error.ranks()));
  }
}

}  // namespace antiphon::python
