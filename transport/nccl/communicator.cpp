#include "transport/nccl/communicator.hpp"

#include <new>

namespace antiphon::nccl {

void Communicator::add(LaunchTask task) {
  const std::scoped_lock lock(queue_mutex_);
  queued_.push_back(std::move(task));
}

// Launching.

bool Communicator::launch_next(const StreamSource& stream_source) noexcept {
  const std::scoped_lock child_lock(child_mutex_);
  std::unique_lock lock(queue_mutex_);
  if (is_stopped_) {
    return true;
  }
  const std::shared_ptr<LaunchStatus> status = queued_.front().status;
  lock.unlock();
  try {
    const Gpu::Current current(gpu_);
    if (!stream_) {
      stream_ = stream_source(gpu_);
    }
    is_connected_ = is_connected_ || connect(*status);
    lock.lock();
    if (!is_connected_ || is_stopped_) {
      return false;
    }
    LaunchTask task{std::move(queued_.front().buffers), status};
    lock.unlock();
    if (!task.buffers) {
      status->post_completion();
    } else if (const auto stream = task.buffers->captured_stream()) {
      capture(std::move(task), *stream);
    } else {
      launch(std::move(task));
    }
  } catch (...) {
    fail(*status);
  }
  lock.lock();
  if (!queued_.empty()) {  // An abort empties it.
    queued_.pop_front();
  }
  return true;
}

bool Communicator::connect(LaunchStatus& status) {
  const std::scoped_lock lock(parent_mutex_);
  if (is_stopped_) {
    return false;
  }
  if (parent_ == nullptr) {
    std::optional<UniqueId> id = status.id_of_rank_0();
    if (rank_ == 0) {
      library_->check(library_->get_unique_id(&id.emplace()), "ncclGetUniqueId");
      status.post([&](LaunchStatus::Update& update) { update.id = id; });
    } else if (!id) {
      return false;
    }
    Config config{.blocking = 0, .split_share = 1};
    library_->check(library_->init_rank(&parent_, size_, *id, rank_, &config),
                    "ncclCommInitRankConfig");
  }
  if (is_ready(parent_) && !std::exchange(is_split_, true)) {
    Config config{.blocking = 1};
    library_->check(library_->split(parent_, 0, rank_, &child_, &config), "ncclCommSplit", parent_);
  }
  return is_split_ && is_ready(parent_);
}

bool Communicator::is_ready(Handle handle) const {
  Result state = Result::success;
  library_->check(library_->get_async_error(handle, &state), "ncclCommGetAsyncError");
  return library_->check(state, "an asynchronous NCCL operation", handle);
}

void Communicator::launch(LaunchTask task) {
  LaunchBuffers& buffers = *task.buffers;
  std::exception_ptr failure;
  std::optional<Marker> end;
  try {
    enqueue(buffers, *stream_);
    buffers.on_enqueued(end.emplace(gpu_.mark(*stream_)));
  } catch (...) {
    failure = std::current_exception();
  }
  // After a failure, some work may be in the stream all the same.
  InFlight launched{std::move(task), end ? *end : gpu_.mark(*stream_)};
  {
    const std::scoped_lock lock(queue_mutex_);
    in_flight_.push_back(std::move(launched));
  }
  if (failure) {
    std::rethrow_exception(failure);
  }
}

// Nothing runs now, so the launch is complete once it is in the graph.
void Communicator::capture(LaunchTask task, Stream stream) {
  enqueue(*task.buffers, stream);
  task.buffers.reset();
  task.status->post_completion();
}

void Communicator::enqueue(LaunchBuffers& buffers, Stream stream) {
  const Program program = buffers.enqueue_before(stream);
  Op op = program.op;
  if (const auto& factor = program.factor) {
    library_->check(
        library_->create_premul_sum(&op, factor->number, program.type, factor->residence, child_),
        "ncclRedOpCreatePreMulSum", child_);
  }
  library_->check(library_->group_start(), "ncclGroupStart");
  Result first = Result::success;
  for (const Call& call : program.calls) {
    first = first == Result::success ? issue(call, program.type, op, stream) : first;
  }
  // The group is ended even after an error, or it would absorb this thread's later calls.
  const Result last = library_->group_end();
  library_->check(first, "enqueuing an NCCL operation", child_);
  library_->check(last, "ncclGroupEnd", child_);
  if (program.factor) {
    library_->check(library_->destroy_op(op, child_), "ncclRedOpDestroy", child_);
  }
  buffers.enqueue_after();
}

Result Communicator::issue(const Call& call, Type type, Op op, Stream on) const {
  const Library& nccl = *library_;
  const auto [kind, from, to, count, rank] = call;
  void* const stream = on.handle;
  switch (kind) {
    case Call::Kind::broadcast: return nccl.broadcast(from, to, count, type, rank, child_, stream);
    case Call::Kind::reduce: return nccl.reduce(from, to, count, type, op, rank, child_, stream);
    case Call::Kind::all_reduce: return nccl.all_reduce(from, to, count, type, op, child_, stream);
    case Call::Kind::reduce_scatter:
      return nccl.reduce_scatter(from, to, count, type, op, child_, stream);
    case Call::Kind::all_gather: return nccl.all_gather(from, to, count, type, child_, stream);
    case Call::Kind::send: return nccl.send(from, count, type, rank, child_, stream);
    case Call::Kind::receive: break;
  }
  return nccl.receive(to, count, type, rank, child_, stream);
}

// Completing.

bool Communicator::needs_polling() noexcept {
  const std::scoped_lock lock(queue_mutex_);
  return !is_stopped_ && !in_flight_.empty();
}

bool Communicator::poll() noexcept {
  const std::scoped_lock child_lock(child_mutex_);
  std::unique_lock lock(queue_mutex_);
  if (is_stopped_ || in_flight_.empty()) {
    return false;
  }
  const std::shared_ptr<LaunchStatus> status = in_flight_.front().task.status;
  const Marker end = in_flight_.front().end;
  lock.unlock();
  try {
    const bool has_ended = end.is_reached();
    // Errors are checked after the marker: a kernel may end because of an error, or hang after one.
    static_cast<void>(is_ready(child_));
    lock.lock();
    if (!has_ended || is_stopped_) {  // An abort ends a kernel too.
      return false;
    }
    LaunchTask completed = std::move(in_flight_.front().task);
    in_flight_.pop_front();
    lock.unlock();
    completed.buffers.reset();
    status->post_completion();
  } catch (...) {
    fail(*status);
  }
  return true;
}

// Telling one launch is enough, because one launch's failure fails all on its communicator.
void Communicator::fail(LaunchStatus& status) noexcept try {
  if (!is_stopped_.exchange(true)) {
    status.post([](LaunchStatus::Update& update) { update.failure = std::current_exception(); });
  }
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
  // Only the notification has failed. The next `take` returns the failure.
}

// Aborting. ncclCommAbort can wait for the whole process's GPUs, so the buffers are released on
// another thread.

void Communicator::abort(CompletionPool& pool) noexcept {
  is_stopped_ = true;
  pool.submit(std::shared_ptr<detail::PoolTask>(shared_from_this(), &abort_handles_));
  pool.submit(std::shared_ptr<detail::PoolTask>(shared_from_this(), &release_buffers_));
}

// An idle communicator is aborted too, because ncclCommDestroy can wait for the other ranks.
void Communicator::abort_handles() noexcept {
  const CompletionPool::Blocked blocked(/*indefinitely=*/false);
  const Gpu::RelaxedCaptureMode relaxed;
  std::optional<Gpu::Current> current;  // Without this, NCCL would create a context on GPU 0.
  try {
    current.emplace(gpu_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the abort is still needed
  }
  const auto abort_one = [this](std::mutex& mutex, Handle& member) {
    std::unique_lock lock(mutex);
    auto* const handle = std::exchange(member, nullptr);
    lock.unlock();
    if (handle != nullptr) {
      library_->abort(handle);
    }
  };
  abort_one(parent_mutex_, parent_);
  abort_one(child_mutex_, child_);
}

void Communicator::release_buffers() noexcept {
  const CompletionPool::Blocked blocked(/*indefinitely=*/false);
  release_in_flight();
  // The launcher may be in a call, after which there is one more launch in flight.
  std::unique_lock<std::mutex>(child_mutex_).unlock();
  release_in_flight();
}

// Each launch's buffers are released as early as possible, because a later launch may be waiting
// for a stream that is stuck.
void Communicator::release_in_flight() noexcept {
  for (std::unique_lock lock(queue_mutex_); !queued_.empty() || !in_flight_.empty(); lock.lock()) {
    LaunchTask task;
    std::optional<Marker> end;
    if (!queued_.empty()) {
      task = std::move(queued_.front());
      queued_.pop_front();
    } else {
      task = std::move(in_flight_.front().task);
      end = in_flight_.front().end;
      in_flight_.pop_front();
    }
    lock.unlock();
    try {
      if (end) {
        end->wait();
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the GPU has stopped
    }
  }
}

}  // namespace antiphon::nccl
