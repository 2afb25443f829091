#include "transport/nccl/communicator.hpp"

#include <new>

namespace antiphon::nccl {

void Communicator::set_id(const UniqueId& id) {
  const std::scoped_lock lock(mutex_);
  id_ = id;
}

bool Communicator::launch(LaunchTask& task, std::shared_ptr<const Event>& last_end) noexcept try {
  if (is_aborted()) {
    return true;
  }
  const Gpu::Current current(gpu_);
  if (task.buffers) {
    if (!connect(*task.status) || !is_ready()) {
      return false;
    }
    InFlight& latest = in_flight_.emplace_back();
    latest.task = {std::move(task.buffers), task.status};
    const Program program = latest.task.buffers->enqueue_before(*stream_);
    if (last_end) {
      last_end->make_stream_wait(*stream_);
    }
    issue(program);
  }
  // Until NCCL is ready, its kernel is not in the stream, so later work would run first.
  if (!is_ready()) {
    return false;
  }
  finish_launch(in_flight_.back());
  last_end = in_flight_.back().end;
  return true;
} catch (...) {
  fail(task.status.get());
  return true;
}

bool Communicator::connect(LaunchStatus& status) {
  if (handle_ != nullptr) {
    return true;
  }
  if (rank_ == 0) {
    UniqueId id{};
    library_->check(library_->get_unique_id(&id), "ncclGetUniqueId");
    set_id(id);
    status.post([&](LaunchStatus::Update& update) { update.id = id; });
  }
  std::unique_lock lock(mutex_);
  const std::optional<UniqueId> id = id_;
  lock.unlock();
  if (id) {
    stream_.emplace(gpu_);
    Config config;
    library_->check(library_->init_rank(&handle_, size_, *id, rank_, &config),
                    "ncclCommInitRankConfig");
  }
  return id.has_value();
}

bool Communicator::is_ready() const {
  Result state = Result::success;
  library_->check(library_->get_async_error(handle_, &state), "ncclCommGetAsyncError");
  return library_->check(state, "NCCL", handle_);
}

void Communicator::issue(const Program& program) {
  if (const auto& factor = program.factor) {
    Op op{};
    library_->check(
        library_->create_premul_sum(&op, factor->number, program.type, factor->residence, handle_),
        "ncclRedOpCreatePreMulSum", handle_);
    premul_sum_ = op;
  }
  library_->check(library_->group_start(), "ncclGroupStart");
  Result first = Result::success;
  for (const Call& call : program.calls) {
    if (first == Result::success || first == Result::in_progress) {
      first = issue(call, program.type, premul_sum_.value_or(program.op));
    }
  }
  // The group is ended even after an error, or it would absorb this thread's later calls.
  const Result last = library_->group_end();
  library_->check(first, "a call of NCCL", handle_);
  library_->check(last, "ncclGroupEnd", handle_);
}

Result Communicator::issue(const Call& call, Type type, Op op) const {
  const Library& nccl = *library_;
  const auto [kind, from, to, count, rank] = call;
  void* const stream = Stream(*stream_).handle;
  switch (kind) {
    case Call::Kind::broadcast: return nccl.broadcast(from, to, count, type, rank, handle_, stream);
    case Call::Kind::reduce: return nccl.reduce(from, to, count, type, op, rank, handle_, stream);
    case Call::Kind::all_reduce: return nccl.all_reduce(from, to, count, type, op, handle_, stream);
    case Call::Kind::reduce_scatter:
      return nccl.reduce_scatter(from, to, count, type, op, handle_, stream);
    case Call::Kind::all_gather: return nccl.all_gather(from, to, count, type, handle_, stream);
    case Call::Kind::send: return nccl.send(from, count, type, rank, handle_, stream);
    case Call::Kind::receive: break;
  }
  return nccl.receive(to, count, type, rank, handle_, stream);
}

void Communicator::finish_launch(InFlight& latest) {
  if (const auto op = std::exchange(premul_sum_, std::nullopt)) {
    library_->check(library_->destroy_op(*op, handle_), "ncclRedOpDestroy", handle_);
  }
  latest.task.buffers->enqueue_after();
  latest.end = std::make_shared<const Event>(gpu_, *stream_);
  latest.task.status->post([&](LaunchStatus::Update& update) { update.end = latest.end; });
}

bool Communicator::poll() noexcept try {
  if (!has_launches() || is_aborted()) {
    return false;
  }
  const InFlight& oldest = in_flight_.front();
  const bool has_completed = oldest.end && oldest.end->is_complete();
  // Errors are checked after the event: a kernel may end because of an error, or hang after one.
  static_cast<void>(is_ready());
  if (has_completed) {
    const auto status = oldest.task.status;
    in_flight_.pop_front();
    status->post([](LaunchStatus::Update& update) { update.has_completed = true; });
  }
  return has_completed;
} catch (...) {
  fail(nullptr);
  return true;
}

void Communicator::fail(LaunchStatus* fallback) noexcept {
  mark_aborted();
  // Telling one launch is enough, because one launch's failure fails all on its communicator.
  LaunchStatus* const status = has_launches() ? in_flight_.front().task.status.get() : fallback;
  try {
    if (status != nullptr) {
      status->post([](LaunchStatus::Update& update) { update.failure = std::current_exception(); });
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    // Only the notification has failed. The next `take` returns the failure.
  }
}

// An idle communicator is aborted too, because ncclCommDestroy can wait for the other ranks.
void Communicator::abort() noexcept {
  std::optional<Gpu::Current> current;  // Without this, NCCL would create a context on GPU 0.
  try {
    current.emplace(gpu_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the abort is still needed
  }
  if (handle_ != nullptr) {
    library_->abort(std::exchange(handle_, nullptr));
  }
}

void Communicator::release_buffers() noexcept {
  // Each launch's buffers are released as early as possible, because a later launch may be waiting
  // for a stream that is stuck.
  try {
    for (; has_launches() && in_flight_.front().end; in_flight_.pop_front()) {
      in_flight_.front().end->wait();
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the GPU has stopped
  }
  if (stream_ && has_launches()) {
    wait_for_work(gpu_, *stream_);
  }
  in_flight_.clear();
}

}  // namespace antiphon::nccl
