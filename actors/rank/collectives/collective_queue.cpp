#include "actors/rank/collectives/collective_queue.hpp"

#include "actors/rank/collectives/collective_errors.hpp"

#include <chrono>
#include <utility>

// The normal path of a collective. collective_queue_failures.cpp handles failures.

namespace antiphon {
namespace {

/// Once two calls are known to differ, how long the other ranks get to call and be named too.
constexpr std::chrono::seconds timeout_after_mismatch{1};

/// Together these take about half a microsecond, as does returning a blocked task and lending it
/// again (`antiphon-bench --ops all_reduce --sizes 8`).
constexpr int max_link_polls = 16;

/// A queue does not keep a task for the next collective if it has more scratch memory than this.
constexpr std::size_t max_kept_bytes = 16 * kibibyte;

}  // namespace

CollectiveQueue::CollectiveQueue(Shared& shared, Context context)
    : shared_(shared),
      state_(shared.state),
      context_(context),
      failure_(shared.failed.find(context)) {
  if (context == world_context) {
    members_ = state_.world;
    belongs_to_live_group_ = true;
  }
}

void CollectiveQueue::post(Collective collective) {
  if (members_ != collective->members) {
    // Not the operation's own pointer, which would keep the program's group from being dropped.
    reusable_task_.reset();
    members_ = collective->members->shared_from_this();
    belongs_to_live_group_ = context_ == collective->base_context;
  }
  const bool is_numbered =
      !collective->key && collective->signature.variant != Signature::Variant::subgroup;
  collective->number = is_numbered ? members_->next_collective_number() : 0;
  if (failure_) {
    state_.requests.fail(*collective, follow_on_error(*collective, *failure_));
    return;
  }
  queue_.push_back(std::move(collective));
  start_next();
}

void CollectiveQueue::start_next() {
  while (!task_ && !failure_ && (pending_failure_ || !queue_.empty())) {
    if (pending_failure_) {
      fail(*pending_failure_, Audience::neighbours);
    } else if (const auto departure = shared_.departed.empty() ? std::nullopt : first_departure()) {
      fail(*departure, Audience::neighbours);
    } else if (const auto& interruption = queue_.front()->interruption) {
      fail(*interruption, Audience::all);
    } else if (!start_task()) {
      return;
    }
  }
}

bool CollectiveQueue::start_task() {
  const Collective& collective = queue_.front();
  backend_ = &shared_.choose_backend(*collective);
  if (!backend_->prepare(collective, !detached_.empty())) {
    return false;
  }
  if (reusable_task_ && reusable_task_->can_run(*collective)) {
    task_ = std::move(reusable_task_);
    task_->restart(*collective);
  } else {
    make_task(collective);
  }
  if (task_->is_chunked) {
    ++shared_.chunked_tasks;
    request_poll(state_.self);
  }
  advance();
  return true;
}

void CollectiveQueue::make_task(const Collective& collective) {
  task_ = std::make_shared<CollectiveTask>(*collective);
  if (!collective->refusal) {
    try {
      backend_->set_up(*task_);
    } catch (const Error& error) {
      refuse(*collective, error);
    }
  }
  if (collective->refusal) {
    task_->check.refuse(*collective->refusal);
  }
}

void CollectiveQueue::advance(PeerId frame_source, const Frame* frame) {
  if (is_task_lent_) {
    has_new_events_ = true;
    return;
  }
  is_task_lent_ = true;
  has_new_events_ = has_yielded_ = false;
  task_->poll_condition = nullptr;
  // With more collectives queued, the worker does not poll, so that other peers are served too.
  const int link_polls = queue_.only_element() == nullptr         ? 0
                         : state_.self.loop().is_oversubscribed() ? 1
                                                                  : max_link_polls;
  send(state_.worker, message::AdvanceCollective{task_.get(), &inbox_, &state_.peers.endpoints(),
                                                 frame, frame_source, link_polls, state_.self});
}

void CollectiveQueue::resume() { task_ ? advance() : start_next(); }

void CollectiveQueue::on_signature(PeerId peer, const Frame& frame) {
  if (failure_) {
    return;
  }
  const bool is_checking = task_ && (is_task_lent_ || !task_->check.is_done());
  if (is_checking && !is_task_lent_) {
    // The worker handles this message before the transport actor is told to release the frame.
    advance(peer, &frame);
    return;
  }
  inbox_.signatures.push_back({peer, StoredFrame(frame)});
  has_new_events_ = has_new_events_ || is_checking;
}

bool CollectiveQueue::on_chunk(const message::ChunkArrived& chunk) {
  if (!task_ || !task_->is_chunked) {
    return false;
  }
  inbox_.chunks.push_back({chunk.peer, chunk.number});
  advance();
  return true;
}

void CollectiveQueue::on_advanced(const message::CollectiveAdvanced& reply) {
  is_task_lent_ = false;
  if (failure_) {
    inbox_ = {};
    return;
  }
  if (reply.error) {
    fail(*reply.error, Audience::all);
  } else if (reply.progress != Progress::done) {
    on_task_unfinished(reply.progress);
  } else if (task_->is_exchanging_chunks) {
    end_collective();
  } else {
    end_check();
  }
  start_next();
}

void CollectiveQueue::on_task_unfinished(Progress progress) {
  CollectiveTask& task = *task_;
  if (CustomOperands* const custom = task.arithmetic.custom;
      custom != nullptr && custom->phase == CustomOperands::Phase::loaded) {
    custom->phase = CustomOperands::Phase::running;
    const Collective& collective = queue_.front();
    send(state_.worker_pool,
         message::ReduceCustom{collective, collective->custom_reduction,
                               std::make_shared<CompletionGuard>(collective->completion),
                               state_.self});
  }
  const auto missing = std::exchange(task.missing_endpoint, std::nullopt);
  if (missing && !state_.peers.has_endpoint(*missing)) {
    state_.peers.connect(*missing);
    shared_.awaiting_endpoints.push_back(context_);
  } else if (missing || (has_new_events_ && progress == Progress::blocked)) {
    advance();
  } else if (progress == Progress::yielded || task.poll_condition) {
    has_yielded_ = progress == Progress::yielded;
    if (!std::exchange(is_polled_, true)) {
      shared_.to_poll.push_back(context_);
    }
  } else if (task.waits_for_signature()) {
    if (const auto gone = error_if_gone(members_->peer(task.check.step().peer))) {
      // That rank has either not begun this task, or has told the backend of its failure.
      backend_->abandon(*task.collective, nullptr);
      fail(*gone, task.is_chunked ? Audience::all : Audience::neighbours);
    } else if (task.check.calls_differ()) {
      state_.requests.shorten(*task.collective, timeout_after_mismatch);
    }
  }
}

bool CollectiveQueue::poll() {
  is_polled_ = false;
  if (!task_ || is_task_lent_ || (!has_yielded_ && !task_->poll_condition)) {
    return false;
  }
  if (has_yielded_ || task_->poll_condition()) {
    advance();
    return true;
  }
  is_polled_ = true;
  shared_.to_poll.push_back(context_);
  return false;
}

void CollectiveQueue::on_custom_reduced(const message::CustomReduced& reply) {
  if (!task_ || queue_.front() != reply.collective) {
    return;
  }
  if (reply.error) {
    fail(*reply.error, Audience::all);
  } else {
    reply.collective->custom_operands->phase = CustomOperands::Phase::reduced;
    advance();
  }
}

// A small collective has its result by now, since its data travels with the check.
void CollectiveQueue::end_check() {
  if (task_->check.report() != nullptr) [[unlikely]] {
    const Error error = mismatch_error(*task_);
    backend_->abandon(*queue_.front(), nullptr);
    if (task_->check.calls_differ()) {
      fail(error, Audience::nobody);
      return;
    }
    // A rank has refused its call. All ranks know it, so they are still in step.
    drop_task();
    state_.requests.fail(*queue_.front(), error);
    queue_.pop_front();
    return;
  }
  auto next = CollectiveBackend::Next::done;
  try {
    next = backend_->after_check(*task_);
  } catch (...) {
    fail(current_error(), Audience::all);
    return;
  }
  switch (next) {
    case CollectiveBackend::Next::done: return end_collective();
    case CollectiveBackend::Next::run_schedule:
      task_->is_exchanging_chunks = true;
      return advance();
    case CollectiveBackend::Next::another_task: return drop_task();
    case CollectiveBackend::Next::detached:
      drop_task();
      detached_.push_back({queue_.front(), backend_});
      queue_.pop_front();
  }
}

void CollectiveQueue::end_collective() {
  const bool has_unsent_frames = task_->has_unsent_frames;
  if (auto task = take_task(); task->is_reusable && task->memory_bytes() <= max_kept_bytes) {
    reusable_task_ = std::move(task);
  }
  CollectiveOperation& collective = *queue_.front();
  if (collective.next_phase) {  // Only counts, or requests for a new group, have been exchanged.
    try {
      if (std::exchange(collective.next_phase, nullptr)(collective)) {
        return;
      }
    } catch (const Error& error) {
      refuse(collective, error);
      return;
    }
  }
  succeed(collective, has_unsent_frames);
  queue_.pop_front();
}

void CollectiveQueue::on_detached_done(const Collective& collective,
                                       const std::optional<Error>& error) {
  if (std::erase_if(detached_,
                    [&](const Detached& each) { return each.collective == collective; }) > 0) {
    error ? state_.requests.fail(*collective, *error) : succeed(*collective, true);
  }
  if (error && !failure_) {
    fail(*error, Audience::neighbours);
  }
  start_next();
}

void CollectiveQueue::succeed(CollectiveOperation& collective, bool has_unsent_frames) {
  state_.peers.note_completed_collective(*members_);
  has_unsent_frames ? state_.succeed_when_sent(collective) : state_.requests.succeed(collective);
}

void CollectiveQueue::refuse(CollectiveOperation& collective, const Error& error) {
  collective.refusal = error;
  state_.requests.fail(collective, error);
}

void CollectiveQueue::drop_task() {
  if (task_ && (task_->is_chunked || is_task_lent_)) {
    send(state_.worker, message::CloseCollective{queue_.front(), task_});
  }
  take_task();
}

std::shared_ptr<CollectiveTask> CollectiveQueue::take_task() noexcept {
  if (task_ && task_->is_chunked) {
    --shared_.chunked_tasks;
    inbox_.chunks.clear();
    inbox_.gone_peers.clear();
  }
  return std::move(task_);
}

}  // namespace antiphon
