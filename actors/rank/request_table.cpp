#include "actors/rank/request_table.hpp"

#include <algorithm>
#include <chrono>
#include <limits>
#include <ranges>

namespace antiphon {
namespace {

TimePoint probe_time(TimePoint now, TimePoint deadline) noexcept {
  return deadline == TimePoint::max() || deadline <= now ? deadline
                                                         : deadline - probe_lead(deadline - now);
}

template <class Index>
auto entries_of(const Index& index, Context context) {
  return std::ranges::subrange(
      index.lower_bound({context, 0}),
      index.upper_bound({context, std::numeric_limits<std::uint64_t>::max()}));
}

}  // namespace

void RequestTable::add(Operation& operation) noexcept {
  ++counters_.operations_started;
  operation.serial = ++added_;
  untimed_.push_back(operation);
  recorder_.begin(operation);
  if (recorder_.is_tracing()) [[unlikely]] {
    start_timer(operation);
  }
}

void RequestTable::add_child(Operation& child, Operation& parent,
                             std::shared_ptr<detail::State> owner) noexcept {
  child.parent = &parent;
  child.completion.state = std::move(owner);
  child.is_finished = child.cannot_fail = false;
  child.unsent_links = 0;
  child.serial = ++added_;
  children_.push_back(child);
}

// The parent's code runs at the next poll, since the caller may be in the middle of a match.
void RequestTable::end_child(Operation& child) noexcept {
  child.unlink();
  ended_children_.push_back(child);
  request_poll(self_);
}

Operation* RequestTable::next_ended_child() noexcept {
  if (ended_children_.empty()) {
    return nullptr;
  }
  Operation& child = ended_children_.front();
  child.unlink();
  return &child;
}

[[gnu::hot, gnu::flatten, gnu::noinline]] void RequestTable::finish(Operation& operation,
                                                                    const Error* error) noexcept {
  if (std::exchange(operation.is_finished, true)) {
    return;
  }
  if (error != nullptr && (operation.cannot_fail || operation.succeeds_on(*error))) {
    error = nullptr;
  }
  if (error != nullptr) {
    note_failure(operation, *error);
  }
  if (operation.parent != nullptr) {
    return end_child(operation);
  }
  const bool has_failed = error != nullptr && !operation.expects(*error);
  ++(has_failed ? counters_.operations_failed : counters_.operations_succeeded);
  recorder_.end(operation, error);

  operation.unlink();
  if (operation.is_indexed) {
    by_timer_.erase({operation.timer, operation.serial});
    by_context_.erase({operation.context, operation.serial});
    by_context_.erase({operation.base_context, operation.serial});
    gpu_by_context_.erase({operation.context, operation.serial});
    operation.probe.reset();
  }
  if (auto* const collective = as<CollectiveOperation>(operation);
      collective != nullptr && collective->custom_reduction) {
    release_custom_reduction(*collective);
  }
  is_completing_ ? self_.loop().complete(operation.completion)
                 : never_completed_.push_back(operation);
}

void RequestTable::note_failure(Operation& operation, const Error& error) noexcept {
  operation.completion.failure = operation.failure_for(error);
  if (operation.gpu) {
    operation.gpu->on_failure(error);
    stuck_future_warnings_.watch(operation, error);
  }
}

void RequestTable::release_custom_reduction(CollectiveOperation& collective) noexcept {
  collective.custom_operands->is_cancelled = true;
  try {
    send(worker_pool_,
         message::DestroyFunction{share(collective), std::move(collective.custom_reduction)});
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it is destroyed here instead
  }
}

void RequestTable::fail_all(const Error& error) noexcept {
  for (IntrusiveList<Operation>* const list : {&indexed_, &timed_, &untimed_}) {
    while (!list->empty()) {
      fail(list->front(), error);
    }
  }
  ended_children_.splice(ended_children_.end(), children_);
  while (Operation* const child = next_ended_child()) {
    child->is_finished = true;
    const auto owner = std::move(child->completion.state);
  }
}

void RequestTable::start_timer(Operation& operation) noexcept {
  operation.is_timed = true;
  operation.started = recorder_.exact_time();
  operation.deadline = std::max(
      operation.started, std::min(operation.deadline, operation.timeout.after(operation.started)));
  operation.timer = probe_time(operation.started, operation.deadline);
  operation.unlink();
  timed_.push_back(operation);
  self_.loop().set_alarm(operation.timer);
}

void RequestTable::index_all() {
  start_timers();
  while (!timed_.empty()) {
    Operation& operation = timed_.front();
    operation.unlink();
    indexed_.push_back(operation);
    operation.is_indexed = true;
    by_timer_.try_emplace({operation.timer, operation.serial}, &operation);
    by_context_.try_emplace({operation.context, operation.serial}, &operation);
    by_context_.try_emplace({operation.base_context, operation.serial}, &operation);
    if (operation.gpu) {
      gpu_by_context_.try_emplace({operation.context, operation.serial}, &operation);
    }
  }
}

void RequestTable::set_timer(Operation& operation, TimePoint time) {
  auto entry = by_timer_.extract({operation.timer, operation.serial});
  entry.key().first = operation.timer = time;
  by_timer_.insert(std::move(entry));
  self_.loop().set_alarm(time);
}

void RequestTable::shorten(Operation& operation, Duration limit) {
  index_all();
  const TimePoint now = self_.loop().clock().now();
  if (!operation.is_finished && now + limit < operation.deadline) {
    operation.deadline = now + limit;
    set_timer(operation, probe_time(now, operation.deadline));
  }
}

Operation* RequestTable::next_due() {
  index_all();
  if (by_timer_.empty()) {
    return nullptr;
  }
  Operation& first = *by_timer_.begin()->second;
  const TimePoint now = self_.loop().clock().now();
  if (first.timer > now) {
    self_.loop().set_alarm(first.timer);
    return nullptr;
  }
  set_timer(first, first.deadline > now ? first.deadline : TimePoint::max());
  return &first;
}

std::vector<Operation*> RequestTable::in_context(Context context) {
  index_all();
  std::vector<Operation*> operations;
  for (const auto& [key, operation] : entries_of(by_context_, context)) {
    operations.push_back(operation);
  }
  return operations;
}

const Operation* RequestTable::find_waiting_for_stream(Context context) {
  index_all();
  for (const auto& [key, operation] : entries_of(gpu_by_context_, context)) {
    if (!operation->gpu->are_inputs_ready()) {
      return operation;
    }
  }
  return nullptr;
}

std::vector<OperationRecord> RequestTable::pending_records() {
  index_all();
  std::vector<OperationRecord> records;
  for (const Operation& operation : indexed_) {
    records.push_back(operation.record().to_public(self_.loop().clock().now()));
  }
  return records;
}

}  // namespace antiphon
