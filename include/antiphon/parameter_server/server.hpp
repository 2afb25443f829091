#pragma once

#include <antiphon/error.hpp>
#include <antiphon/executor.hpp>
#include <antiphon/export.hpp>
#include <antiphon/future.hpp>
#include <antiphon/group.hpp>
#include <antiphon/listener.hpp>
#include <antiphon/parameter_server/table.hpp>
#include <antiphon/runtime.hpp>
#include <antiphon/timeout.hpp>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace antiphon::ps::internal {
class ShardServer;
}

namespace antiphon::ps {

/// How far workers may run ahead of each other. Each push of a worker is one step on that table.
enum class Consistency : std::uint8_t {
  /// A push is applied when it arrives, and no call waits for another worker.
  asynchronous,
  /// A push is applied when it arrives. A pull after a worker's push number `n` waits until every
  /// worker has made `n - staleness` pushes.
  bounded_staleness,
  /// The optimiser gets the mean of all workers' pushes of one step. Those pushes complete
  /// together, like a collective, and a later pull waits for them.
  synchronous,
};

// NOLINTBEGIN(readability-redundant-member-init): as in options.hpp
/// All servers need the same `tables`, `shards`, `consistency` and `replicas`.
struct ServerOptions {
  std::vector<TableOptions> tables{};
  int shard = 0;  ///< The shard that this server holds.
  int shards = 1;

  Consistency consistency = Consistency::asynchronous;
  int staleness = 0;  ///< In steps, for `Consistency::bounded_staleness`.
  /// The first step waits until this many workers have connected. More may connect at any time. A
  /// worker that disconnects or dies is no longer waited for.
  int workers = 1;
  /// How long a step waits for a worker that is stuck or has never connected. The steps then go on
  /// without that worker, until its next call, and `on_error` is told.
  Timeout worker_timeout = std::chrono::seconds(60);

  /// Where checkpoints are written. A new server loads its shard from there, if there is a
  /// checkpoint, and else writes an empty one. To change the number of shards, each server needs
  /// the files of all old shards.
  ///
  /// A file is named `shard-I-of-N.checkpoint`, and has a version and a checksum. A lost file goes
  /// unnoticed if no other shard has saved an update in the directory, if the directory still has
  /// all the files of an earlier number of shards, or if an older checkpoint has taken its place.
  std::string checkpoint_directory{};
  /// The time between automatic checkpoints. A shard that has not changed is not written again.
  Timeout checkpoint_interval = no_timeout;

  /// 1 or 2. With 2, one server of the shard is the primary and the other is its backup. A push is
  /// acknowledged once both have applied it. If either dies, the other carries on alone. A server
  /// that starts always waits for its partner, and pushes wait while it copies the partner's shard.
  ///
  /// Until that copy is complete, the server can need twice the memory. Two replicas cannot tell a
  /// network partition from a death. If workers reach both sides, one side's pushes are lost, and
  /// are counted in `lost_updates`.
  int replicas = 1;
  int replica = 0;                    ///< 0 for one server of the shard, and 1 for the other.
  std::string partner_address{};      ///< The other replica, for a server on a listener.
  std::optional<int> partner_rank{};  ///< The other replica, for a server on a group.
  /// How long a replica may be silent before its partner carries on alone. After a takeover, this
  /// is also how long the first step waits for `workers` to reconnect.
  Timeout failover_timeout = std::chrono::seconds(5);

  /// What the workers of a listener must prove, as in `rpc::ServerOptions`.
  std::optional<std::string> secret{};
  /// Where the server's handlers and continuations run.
  Executor executor{};
  /// Is called in a handler when a worker's call shows that `count` more of its acknowledged pushes
  /// are missing from this shard.
  std::function<void(std::uint64_t count)> on_lost_updates{};
  /// Is called on a thread of the library when an automatic checkpoint or the replication fails,
  /// which the server tries again later, and when steps go on without a worker after
  /// `worker_timeout`. By default, the error goes to stderr.
  std::function<void(const Error&)> on_error{};
};
// NOLINTEND(readability-redundant-member-init)

/// Holds one shard of each table, and answers the workers. To replace a server that has died, start
/// another with the same options at the same address. Its members are thread-safe.
class ANTIPHON_API Server {
 public:
  /// Loads the shard's checkpoint, if there is one, and starts to serve. Throws `Error` for bad
  /// options, and for a checkpoint that is damaged, does not fit the tables, or is missing although
  /// another shard has saved updates in the directory.
  Server(const Runtime& runtime, const Listener& listener, ServerOptions options);
  Server(const Runtime& runtime, const Listener&& listener, ServerOptions options) = delete;
  /// The same, for the members of `group`. A rank can have only one server on a group, so it
  /// cannot also call `group.serve()`.
  Server(const Group& group, ServerOptions options);
  Server(Server&&) noexcept;
  Server& operator=(Server&& other) noexcept;
  /// Stops at once, and abandons a checkpoint that is being written.
  ~Server();

  /// Saves this shard in the background, as it is between two pushes, while pushes go on. The file
  /// has every push that completed before this call. A failure leaves the previous file in place.
  Future<void> checkpoint() const;

  /// Completes once the server is a primary or an up-to-date backup. Without a backup, at once.
  Future<void> ready() const;
  /// As in `rpc::Server`. Neither writes a checkpoint.
  Future<void> drain(Timeout timeout = no_timeout);
  Future<void> ended() const;

  [[nodiscard]] ShardStatistics statistics() const;

 private:
  [[nodiscard]] internal::ShardServer& state() const;

  std::shared_ptr<internal::ShardServer> state_;
};

}  // namespace antiphon::ps
