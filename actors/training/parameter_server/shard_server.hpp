#pragma once

#include <antiphon/parameter_server/server.hpp>
#include <antiphon/promise.hpp>
#include <antiphon/rpc.hpp>
#include <antiphon/timer.hpp>

#include "actors/training/parameter_server/checkpoint_thread.hpp"
#include "actors/training/parameter_server/primary.hpp"
#include "actors/training/parameter_server/shard.hpp"

#include <unistd.h>

#include <array>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

namespace antiphon::ps::internal {

/// The state behind a `Server`. It connects the shard to the handlers, the timer, the checkpoint
/// thread and the other replica, all under one lock. failover.cpp has the replicas' protocol.
class ShardServer : public std::enable_shared_from_this<ShardServer> {
 public:
  /// Loads the checkpoint. `options` have been checked.
  ShardServer(ServerOptions options, const Timer& timer, std::optional<rpc::Channel> partner);

  void start(const std::function<rpc::Server(const rpc::ServerOptions&)>& serve);
  /// Once this has returned, none of the user's functions is called any more.
  void stop() noexcept;

  Future<void> drain(Timeout timeout);
  Future<void> ended() const { return server_->ended(); }
  Future<void> checkpoint();
  Future<void> ready();
  [[nodiscard]] ShardStatistics statistics();

 private:
  /// The answer to a probe.
  struct ReplicaStatus {
    std::uint64_t is_primary = 0;
    /// Of two replicas in the same role, the one for which this is greater is to be the primary.
    std::array<std::uint64_t, 3> priority{};
    std::uint64_t epoch = 0;
  };
  /// The first part of a probe. The second is the layout.
  struct ProbeRequest {
    std::int32_t shard = 0;
    std::int32_t replica = 0;
  };
  /// A backup's connection to its primary.
  struct Session {
    FetchRequest request;
    std::shared_ptr<Shard> copy;  ///< The shard that is being copied. Null afterwards.
    std::optional<ShardLoader> loader;
  };

  /// Calls `function(result)` under the lock once `future` has completed, unless the server has
  /// stopped. What it throws goes to `ServerOptions::on_error`.
  template <class T, class Function>
  void when_done(Future<T> future, Function function) {
    static_cast<void>(
        future.via(options_.executor)
            .then_result([weak = weak_from_this(), function](Result<T> result) mutable {
              if (const auto self = weak.lock()) {
                self->run_locked([&] { function(std::move(result)); });
              }
            }));
  }
  void run_locked(const std::function<void()>& function);
  void report(const Error& error);
  void report_lost(std::uint64_t count) const;

  void set_handlers();
  /// Checks a worker's request, and that this server is the primary.
  CallHeader accept(const rpc::Request& request) const;
  Answer on_data(rpc::Request request);
  rpc::Reply on_lost_updates(const rpc::Request& request);
  rpc::Reply on_join(const rpc::Request& request);
  Future<rpc::Reply> on_checkpoint(const rpc::Request& request);
  [[nodiscard]] ShardStatistics read_statistics();

  void schedule_tick(Timeout delay);
  void tick(std::vector<Error>& timeouts);
  void request_checkpoint(CheckpointThread::Callback callback);
  void checkpoint_if_due(TimePoint now);
  void save(const std::stop_token& stop);

  // In failover.cpp.
  [[nodiscard]] Timeout silence() const noexcept;
  [[nodiscard]] ReplicaStatus replica_status();
  rpc::Reply on_probe(const rpc::Request& request);
  Future<rpc::Reply> on_fetch(const rpc::Request& request);
  void check_partner(TimePoint now);
  void probe(bool is_repeat);
  void on_partner_status(const ReplicaStatus& partner);
  void on_partner_unreachable();
  void become_primary(bool is_alone);
  void become_ready();
  void fetch(const std::shared_ptr<Session>& session);
  void apply_batch(Session& session, const Message& batch);

  const pid_t process_ = ::getpid();
  std::shared_ptr<ShardServer> leaked_;  ///< Set in a forked child.
  const ServerOptions options_;
  const std::string layout_text_;
  const std::uint64_t layout_;  ///< The hash of `layout_text_`.
  const Timer timer_;
  const std::optional<rpc::Channel> partner_;

  std::mutex mutex_;
  std::stop_source stop_;  ///< Cancels the calls to the partner.
  std::shared_ptr<Shard> shard_;
  std::optional<Primary> primary_;
  bool is_ready_ = false;  ///< `shard_` is a primary's, or a complete copy of a primary's.
  std::vector<Promise<void>> ready_promises_;
  std::uint64_t evicted_rows_ = 0;
  Future<void> next_tick_;

  std::uint64_t epoch_ = 0;   ///< Grows whenever a replica becomes the primary.
  bool is_draining_ = false;  ///< The server must then neither become the primary nor be a backup.
  bool is_calling_partner_ = false;
  bool is_following_ = false;  ///< The primary is sending its changes to this up-to-date backup.
  bool has_reported_partner_ = false;
  TimePoint next_probe_;

  std::uint64_t checkpoints_ = 0;
  TimePoint next_checkpoint_;
  /// The updates, rows and evictions in the last checkpoint.
  std::optional<std::array<std::uint64_t, 3>> saved_version_;

  std::mutex report_mutex_;  ///< Held while `on_error` runs.
  std::unique_ptr<CheckpointThread> checkpoint_thread_;
  std::optional<rpc::Server> server_;
};

}  // namespace antiphon::ps::internal
