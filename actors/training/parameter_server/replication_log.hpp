#pragma once

#include <antiphon/promise.hpp>
#include <antiphon/rpc/reply.hpp>
#include <antiphon/rpc/request.hpp>
#include <antiphon/timeout.hpp>

#include "actors/training/parameter_server/shard.hpp"

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>

namespace antiphon::ps::internal {

/// A backup's request for records. It confirms that the backup has applied all earlier batches.
struct FetchRequest {
  std::uint64_t layout = 0;
  std::uint64_t session = 0;  ///< New for each copy of the shard.
  std::uint64_t batch = 0;    ///< Counts from 0 in each session.
};

/// A primary's side of replication. The backup fetches a snapshot and then the later changes, in
/// batches of records. The replies to pushes are held until the backup has confirmed those pushes.
/// So the log is bounded by the workers' calls in flight.
class ReplicationLog {
 public:
  /// If `is_alone`, pushes are acknowledged without a backup until a backup arrives.
  ReplicationLog(std::shared_ptr<Shard> shard, bool is_alone);

  [[nodiscard]] bool is_alone() const noexcept { return is_alone_; }
  [[nodiscard]] bool has_backup() const noexcept { return backup_.has_value(); }
  [[nodiscard]] bool is_replicated() const noexcept { return backup_ && backup_->has_copy; }
  /// The shard's updates that may have been acknowledged.
  [[nodiscard]] std::uint64_t acknowledged() const noexcept {
    return is_alone_ ? shard_->updates : confirmed_;
  }

  /// Adds a change that has just been made to the shard. Needs `has_backup()`.
  void append(Record record);
  /// Completes `promise` once all changes so far may be acknowledged.
  void reply_when_safe(Promise<rpc::Reply> promise, rpc::Reply reply);
  /// Gives the next batch, as a list of records, as soon as there is one.
  Future<rpc::Reply> fetch(const FetchRequest& request, std::uint64_t peer, TimePoint now);

  /// Sends a heartbeat, or drops a backup that has been silent for `silence`.
  void check_backup(TimePoint now, Timeout silence);
  void on_disconnect(std::uint64_t peer);
  void continue_alone();
  void fail_all(const Error& error);

 private:
  struct Backup {
    std::uint64_t session = 0;
    std::uint64_t peer = 0;
    std::uint64_t next_batch = 0;
    std::optional<ShardSnapshot> snapshot;  ///< Empty once it has all been sent.
    bool has_copy = false;
    std::deque<Record> unsent;
    std::optional<std::uint64_t> sent_updates;  ///< What the next fetch confirms.
    std::optional<Promise<rpc::Reply>> waiting_fetch;
    TimePoint last_fetch;
  };
  struct HeldReply {
    std::uint64_t updates;
    Promise<rpc::Reply> promise;
    rpc::Reply reply;
  };

  void send_batch();
  void confirm(std::uint64_t updates);
  void drop_backup();

  std::shared_ptr<Shard> shard_;
  bool is_alone_;
  std::uint64_t confirmed_;
  std::optional<Backup> backup_;
  std::deque<HeldReply> held_;
};

}  // namespace antiphon::ps::internal
