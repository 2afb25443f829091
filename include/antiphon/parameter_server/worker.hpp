#pragma once

#include <antiphon/error.hpp>
#include <antiphon/executor.hpp>
#include <antiphon/export.hpp>
#include <antiphon/future.hpp>
#include <antiphon/group.hpp>
#include <antiphon/options.hpp>
#include <antiphon/parameter_server/table.hpp>
#include <antiphon/rpc/channel.hpp>
#include <antiphon/runtime.hpp>
#include <antiphon/timeout.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace antiphon::ps::internal {
class ShardClient;
}

namespace antiphon::ps {

// NOLINTBEGIN(readability-redundant-member-init): as in options.hpp
struct WorkerOptions {
  int replicas = 1;  ///< The servers' `ServerOptions::replicas`.
  /// A read-only worker cannot push, and its pulls are lookups. No step waits for it.
  bool read_only = false;
  /// The timeout of `connect`, and of each call that gives none. Until then, a call is repeated
  /// while its server is down.
  Timeout timeout = std::chrono::minutes(10);
  /// As in `rpc::ChannelOptions`.
  std::string name{};
  std::optional<std::string> secret{};
  /// Where the worker's own continuations run, as for `Future::via`.
  Executor executor{};
};
// NOLINTEND(readability-redundant-member-init)

/// The shards on which a worker's call has failed, in ascending order. The call has succeeded on
/// the other shards. A push is applied on a shard wholly or not at all, and never twice. Empty if
/// the call was refused before anything was sent.
[[nodiscard]] inline const std::vector<int>& failed_shards(const Error& error) noexcept {
  return error.ranks();
}

/// A table of rows with 64-bit keys. `values` and `gradients` have one row for each key.
/// `Worker` has the rules for all calls.
class ANTIPHON_API SparseTable {
 public:
  /// For the library; programs call `Worker::sparse`.
  SparseTable(std::shared_ptr<internal::ShardClient> client, std::size_t index) noexcept
      : client_(std::move(client)), index_(index) {}
  // No move: a handle is never left empty.
  SparseTable(const SparseTable&) = default;
  SparseTable& operator=(const SparseTable&) = default;
  ~SparseTable() = default;

  [[nodiscard]] std::size_t width() const noexcept;

  /// Reads rows, and creates those that do not exist.
  Future<void> pull(std::span<const Key> keys, std::span<float> values,
                    const CallOptions& options = {}) const;
  /// Reads rows without creating any, renewing their age, or waiting for other workers. A row that
  /// does not exist reads as the initialiser would fill it.
  Future<void> lookup(std::span<const Key> keys, std::span<float> values,
                      const CallOptions& options = {}) const;
  /// Applies the optimiser once to each row. The gradients of equal keys are summed first.
  Future<void> push(std::span<const Key> keys, std::span<const float> gradients,
                    const CallOptions& options = {}) const;
  /// A push and then a pull of the same keys, in one round trip. `values` must not overlap
  /// `gradients`.
  Future<void> push_pull(std::span<const Key> keys, std::span<const float> gradients,
                         std::span<float> values, const CallOptions& options = {}) const;

 private:
  std::shared_ptr<internal::ShardClient> client_;
  std::size_t index_;
};

/// An array, of which each shard holds a contiguous part. Each span has `size()` floats.
/// `Worker` has the rules for all calls.
class ANTIPHON_API DenseTable {
 public:
  /// For the library; programs call `Worker::dense`.
  DenseTable(std::shared_ptr<internal::ShardClient> client, std::size_t index) noexcept
      : client_(std::move(client)), index_(index) {}
  DenseTable(const DenseTable&) = default;
  DenseTable& operator=(const DenseTable&) = default;
  ~DenseTable() = default;

  [[nodiscard]] std::size_t size() const noexcept;

  Future<void> pull(std::span<float> values, const CallOptions& options = {}) const;
  Future<void> push(std::span<const float> gradients, const CallOptions& options = {}) const;
  /// `values` must not overlap `gradients`.
  Future<void> push_pull(std::span<const float> gradients, std::span<float> values,
                         const CallOptions& options = {}) const;

 private:
  std::shared_ptr<internal::ShardClient> client_;
  std::size_t index_;
};

/// One worker's connections to all shards. The worker leaves when its last handle, table and call
/// have gone.
///
/// The tables and the worker are cheap, thread-safe handles. A call borrows its spans, which are in
/// host memory, until its future completes. A bad argument fails the future. A pull sees every push
/// of this worker that completed before the pull was called.
///
/// Cancelling a push does not undo it on a shard that has applied it. A synchronous push that times
/// out or is cancelled while it waits for its step is dropped. The other workers keep waiting,
/// until this worker's next pull or push on that table, until it leaves, or for `worker_timeout`.
class ANTIPHON_API Worker {
 public:
  /// For the library; programs call `connect`.
  explicit Worker(std::shared_ptr<internal::ShardClient> client) noexcept
      : client_(std::move(client)) {}
  Worker(const Worker&) = default;
  Worker& operator=(const Worker&) = default;
  ~Worker() = default;

  /// These throw `ErrorCode::invalid_argument` unless the servers have such a table.
  [[nodiscard]] SparseTable sparse(std::string_view name) const;
  [[nodiscard]] DenseTable dense(std::string_view name) const;
  [[nodiscard]] int shards() const noexcept;

  /// Calls `Server::checkpoint` on every shard. Each shard is saved between two of its pushes. All
  /// shards are saved at the same step if the updates are synchronous and this worker does not push
  /// meanwhile.
  Future<void> checkpoint(const CallOptions& options = {}) const;
  /// How many acknowledged pushes of this worker the shards have lost in takeovers. A push counts
  /// once for each shard that has lost it.
  Future<std::uint64_t> lost_updates(const CallOptions& options = {}) const;
  /// The counters of each shard's primary.
  Future<std::vector<ShardStatistics>> statistics(const CallOptions& options = {}) const;

  /// Sends the calls of `shard` to a replacement at another address or rank. Only with
  /// `replicas` = 1. Throws `ErrorCode::invalid_argument`.
  void redirect(int shard, const rpc::Channel& channel) const;

  /// Tells the servers that no step is to wait for this worker any more, until its next pull or
  /// push.
  Future<void> leave(const CallOptions& options = {}) const;

 private:
  std::shared_ptr<internal::ShardClient> client_;
};

/// Connects a new worker, and completes once every shard has answered. `addresses` lists the
/// servers in the order of their shards, with the replicas of a shard next to each other. A worker
/// that connects during training starts at the current step.
ANTIPHON_API Future<Worker> connect(const Runtime& runtime,
                                    const std::vector<std::string>& addresses,
                                    const WorkerOptions& options = {});
/// The same, for servers on `ranks` of `group`.
ANTIPHON_API Future<Worker> connect(const Group& group, const std::vector<int>& ranks,
                                    const WorkerOptions& options = {});

}  // namespace antiphon::ps
