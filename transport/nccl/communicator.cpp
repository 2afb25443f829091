#include "transport/nccl/communicator.hpp"

#include "runtime/system/insist.hpp"

namespace antiphon::nccl {

void Communicator::set_id(const UniqueId& id) {
  const std::scoped_lock lock(mutex_);
  id_ = id;
}

bool Communicator::launch(LaunchTask& flight, std::shared_ptr<const Event>& last_end) noexcept try {
  if (is_condemned()) {
    return true;
  }
  const Gpu::Current current(gpu_);
  if (flight.cargo) {
    if (!connect(*flight.bulletin) || !is_ready()) {
      return false;
    }
    Airborne& latest = airborne_.emplace_back();
    latest.flight = {std::move(flight.cargo), flight.bulletin};
    const Program program = latest.flight.cargo->load(*stream_);
    if (last_end) {
      last_end->precede(*stream_);
    }
    issue(program);
  }
  // Until then NCCL's kernel is not in the stream, and what is queued now would come before it.
  if (!is_ready()) {
    return false;
  }
  conclude(airborne_.back());
  last_end = airborne_.back().end;
  return true;
} catch (...) {
  fail(flight.bulletin.get());
  return true;
}

bool Communicator::connect(LaunchStatus& bulletin) {
  if (handle_ != nullptr) {
    return true;
  }
  if (rank_ == 0) {
    UniqueId id{};
    library_->check(library_->get_unique_id(&id), "ncclGetUniqueId");
    set_id(id);
    bulletin.post([&](LaunchStatus::News& news) { news.id = id; });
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
  const Result last =
      library_->group_end();  // In any case, or the group would swallow this thread's later calls.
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

void Communicator::conclude(Airborne& latest) {
  if (const auto op = std::exchange(premul_sum_, std::nullopt)) {
    library_->check(library_->destroy_op(*op, handle_), "ncclRedOpDestroy", handle_);
  }
  latest.flight.cargo->unload();
  latest.end = std::make_shared<const Event>(gpu_, *stream_);
  latest.flight.bulletin->post([&](LaunchStatus::News& news) { news.end = latest.end; });
}

bool Communicator::watch() noexcept try {
  if (!has_flights() || is_condemned()) {
    return false;
  }
  const Airborne& oldest = airborne_.front();
  const bool has_completed = oldest.end && oldest.end->has_happened();
  // Afterwards: a kernel may end because of an error, or may never end after one.
  static_cast<void>(is_ready());
  if (has_completed) {
    const auto bulletin = oldest.flight.bulletin;
    airborne_.pop_front();
    bulletin->post([](LaunchStatus::News& news) { news.has_completed = true; });
  }
  return has_completed;
} catch (...) {
  fail(nullptr);
  return true;
}

void Communicator::fail(LaunchStatus* also) noexcept {
  condemn();
  // One is enough, since the failure of a launch is that of all on its communicator.
  LaunchStatus* const bulletin = has_flights() ? airborne_.front().flight.bulletin.get() : also;

  if (bulletin != nullptr) {
    insist([&] {
      bulletin->post([](LaunchStatus::News& news) { news.failure = std::current_exception(); });
    });
  }
}

// Also if it is idle: to destroy a communicator can wait for its other ranks.
void Communicator::abort() noexcept {
  std::optional<Gpu::Current> current;  // Or NCCL would make a context on GPU 0.
  try {
    current.emplace(gpu_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it must be aborted even so
  }
  if (handle_ != nullptr) {
    library_->abort(std::exchange(handle_, nullptr));
  }
}

void Communicator::unload() noexcept {
  // Each goes as soon as it can: a later one may be waiting for a stream that is stuck.
  try {
    for (; has_flights() && airborne_.front().end; airborne_.pop_front()) {
      airborne_.front().end->wait();
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the GPU has stopped
  }
  if (stream_ && has_flights()) {
    wait_for_work(gpu_, *stream_);
  }
  airborne_.clear();
}

}  // namespace antiphon::nccl
