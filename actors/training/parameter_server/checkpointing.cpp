// When and how a shard's server saves its checkpoints.

#include "actors/training/parameter_server/checkpoint_file.hpp"
#include "actors/training/parameter_server/shard_server.hpp"

#include <array>
#include <utility>

namespace antiphon::ps::internal {
namespace {

std::array<std::uint64_t, 3> version_of(const ShardStatistics& statistics) noexcept {
  return {statistics.updates, statistics.rows, statistics.evicted_rows};
}

}  // namespace

void ShardServer::request_checkpoint(CheckpointThread::Callback callback) {
  if (!checkpoint_thread_) {
    fail(ErrorCode::invalid_argument, "the server has no `checkpoint_directory`");
  }
  checkpoint_thread_->request(std::move(callback));
}

Future<void> ShardServer::checkpoint() {
  const std::scoped_lock lock(mutex_);
  const auto promise = std::make_shared<Promise<void>>();
  try {
    request_checkpoint([promise](const std::exception_ptr& failure) {
      failure ? promise->set_exception(failure) : promise->set_value();
    });
  } catch (...) {
    promise->set_exception(std::current_exception());
  }
  return promise->get_future();
}

void ShardServer::checkpoint_if_due(TimePoint now) {
  if (!primary_ || now < next_checkpoint_ || saved_version_ == version_of(read_statistics())) {
    return;
  }
  request_checkpoint([this](const std::exception_ptr& failure) {
    run_locked([&] {
      next_checkpoint_ = options_.checkpoint_interval.after(timer_.now());
      if (failure) {
        std::rethrow_exception(failure);
      }
    });
  });
  next_checkpoint_ = TimePoint::max();
}

// Runs on the checkpoint thread, which holds the lock only while it copies one record.
void ShardServer::save(const std::stop_token& stop) {
  std::optional<ShardSnapshot> snapshot;
  std::array<std::uint64_t, 3> version{};
  write_checkpoint(options_, [&] {
    const std::scoped_lock lock(mutex_);
    if (stop.stop_requested()) {
      fail(ErrorCode::cancelled, "the server has stopped");
    }
    if (!is_ready_) {
      fail(not_primary, "the server is waiting for its partner");
    }
    if (!snapshot) {
      snapshot.emplace(shard_);
      version = version_of(read_statistics());
    }
    return snapshot->next();
  });
  const std::scoped_lock lock(mutex_);
  saved_version_ = version;
  ++checkpoints_;
}

}  // namespace antiphon::ps::internal
