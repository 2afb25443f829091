#include "actors/training/parameter_server/replication_log.hpp"

#include <utility>
#include <vector>

namespace antiphon::ps::internal {
namespace {

// A batch ends with the record that reaches either limit.
constexpr std::size_t batch_bytes = std::size_t{1} << 20U;
constexpr std::size_t batch_records = 128;

}  // namespace

ReplicationLog::ReplicationLog(std::shared_ptr<Shard> shard, bool is_alone)
    : shard_(std::move(shard)), is_alone_(is_alone), confirmed_(shard_->updates) {}

void ReplicationLog::append(Record record) {
  backup_->unsent.push_back(std::move(record));
  if (backup_->waiting_fetch) {
    send_batch();
  }
}

void ReplicationLog::reply_when_safe(Promise<rpc::Reply> promise, rpc::Reply reply) {
  if (shard_->updates <= acknowledged()) {
    promise.set_value(std::move(reply));
  } else {
    held_.push_back({shard_->updates, std::move(promise), std::move(reply)});
  }
}

Future<rpc::Reply> ReplicationLog::fetch(const FetchRequest& request, std::uint64_t peer,
                                         TimePoint now) {
  if (request.batch == 0) {
    drop_backup();
    confirmed_ = acknowledged();
    is_alone_ = false;
    backup_ = Backup();
    backup_->session = request.session;
    backup_->snapshot.emplace(shard_);
  }
  if (!backup_ || backup_->session != request.session || backup_->next_batch != request.batch) {
    fail(not_primary, "the primary has dropped this backup");
  }
  ++backup_->next_batch;
  backup_->peer = peer;
  backup_->last_fetch = now;
  if (backup_->sent_updates) {
    backup_->has_copy = true;
    confirm(*backup_->sent_updates);
  }
  Future<rpc::Reply> batch = backup_->waiting_fetch.emplace().get_future();
  if (backup_->snapshot || !backup_->unsent.empty()) {
    send_batch();
  }
  return batch;
}

void ReplicationLog::send_batch() {
  Backup& backup = *backup_;
  rpc::Reply reply;
  std::size_t bytes = 0;
  while (bytes < batch_bytes && reply.parts().size() < batch_records) {
    std::optional<Record> record = backup.snapshot ? backup.snapshot->next() : std::nullopt;
    if (!record) {
      backup.snapshot.reset();
      if (backup.unsent.empty()) {
        break;
      }
      record = std::move(backup.unsent.front());
      backup.unsent.pop_front();
    }
    bytes += record->size();
    reply.add(std::move(*record));
  }
  if (!backup.snapshot && backup.unsent.empty()) {
    backup.sent_updates = shard_->updates;
  }
  std::exchange(backup.waiting_fetch, std::nullopt)->set_value(std::move(reply));
}

void ReplicationLog::confirm(std::uint64_t updates) {
  confirmed_ = updates;
  for (; !held_.empty() && held_.front().updates <= updates; held_.pop_front()) {
    held_.front().promise.set_value(std::move(held_.front().reply));
  }
}

void ReplicationLog::check_backup(TimePoint now, Timeout silence) {
  if (!backup_) {
    return;
  }
  if (now >= silence.after(backup_->last_fetch)) {
    drop_backup();
  } else if (backup_->waiting_fetch && now - backup_->last_fetch >= silence.length() / 4) {
    send_batch();
  }
}

void ReplicationLog::on_disconnect(std::uint64_t peer) {
  if (backup_ && backup_->peer == peer) {
    drop_backup();
  }
}

void ReplicationLog::drop_backup() {
  if (backup_ && backup_->waiting_fetch) {
    backup_->waiting_fetch->set_error(
        Error(not_primary, "ps::Server", "the primary has dropped this backup"));
  }
  backup_.reset();
}

void ReplicationLog::continue_alone() {
  is_alone_ = true;
  confirm(shard_->updates);
}

void ReplicationLog::fail_all(const Error& error) {
  drop_backup();
  for (HeldReply& held : std::exchange(held_, {})) {
    held.promise.set_error(error);
  }
}

}  // namespace antiphon::ps::internal
