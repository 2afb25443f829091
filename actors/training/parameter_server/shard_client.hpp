#pragma once

#include <antiphon/parameter_server/server.hpp>
#include <antiphon/parameter_server/worker.hpp>
#include <antiphon/rpc/channel.hpp>
#include <antiphon/timer.hpp>

#include "actors/training/parameter_server/protocol.hpp"

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

namespace antiphon::ps::internal {

/// One shard's part of a worker's call. It is repeated until it succeeds, or cannot succeed.
struct ShardCall {
  const char* operation = "";
  rpc::Method method;
  int shard = 0;
  std::uint32_t table = 0;
  std::uint64_t step = 0;
  TimePoint deadline;
  std::stop_token stop_token;

  std::span<const Key> keys;
  std::span<const float> gradients;
  Buffer reply;
  /// If set, this takes the reply instead of `reply`.
  std::function<void(const Message&)> on_message;
  /// Runs after a success. It may own what the spans refer to.
  std::function<void()> on_success;
};

/// The state behind a `Worker` and its tables.
class ShardClient : public std::enable_shared_from_this<ShardClient> {
 public:
  struct TableShape {
    std::string name;
    std::size_t width = 0;
    std::size_t size = 0;
  };

  /// `channels` are in the order of `connect`'s addresses.
  ShardClient(std::vector<rpc::Channel> channels, const Timer& timer, WorkerOptions options,
              bool is_on_group);
  ShardClient(const ShardClient&) = delete;
  ShardClient& operator=(const ShardClient&) = delete;
  /// Tells the servers that the worker has left, without waiting.
  ~ShardClient();

  /// Learns the tables from all shards. Nothing else may be called until this has succeeded.
  Future<void> join();

  [[nodiscard]] int shards() const noexcept { return static_cast<int>(primaries_.size()); }
  [[nodiscard]] const WorkerOptions& options() const noexcept { return options_; }
  [[nodiscard]] const std::vector<TableShape>& tables() const noexcept { return tables_; }
  /// Whether a shard must hear of a push even if the push has no rows for that shard.
  [[nodiscard]] bool counts_steps() const noexcept {
    return consistency_ != Consistency::asynchronous;
  }

  /// A call with the given limits, whose other fields are still to be filled in.
  [[nodiscard]] ShardCall make_call(const char* operation, rpc::Method method,
                                    const CallOptions& options) const;
  /// A copy of `call` for each shard.
  [[nodiscard]] std::vector<ShardCall> to_all_shards(const ShardCall& call) const;
  /// Starts the parts of one call, and completes when all have. A failure lists the failed shards.
  Future<void> run(std::vector<ShardCall> calls);

  void redirect(int shard, const rpc::Channel& channel);

 private:
  class Attempts;
  enum class PushState : std::uint8_t { pending, acknowledged, failed };
  /// This worker's pushes to one table of one shard.
  struct PushWindow {
    std::map<std::uint64_t, PushState> open;  ///< By step, from the oldest pending push on.
    std::uint64_t acknowledged = 0;           ///< Of the pushes before those.
  };

  Future<void> send_with_retries(ShardCall call);
  void on_joined(const Message& reply);
  [[nodiscard]] PushWindow& window(std::size_t table, int shard);
  [[nodiscard]] Progress progress(std::size_t table, int shard);
  [[nodiscard]] CallHeader header_for(int shard) const noexcept;
  void finish_push(const ShardCall& call, bool is_acknowledged);

  const WorkerId id_;
  const Timer timer_;
  const WorkerOptions options_;
  const bool is_on_group_;

  // These four are constant once the worker has joined.
  std::vector<TableShape> tables_;
  std::uint64_t layout_ = 0;
  std::string layout_text_;
  Consistency consistency_ = Consistency::asynchronous;

  std::mutex mutex_;
  std::vector<rpc::Channel> channels_;
  std::vector<int> primaries_;             ///< For each shard, the replica that last answered.
  std::vector<std::uint64_t> next_steps_;  ///< For each table.
  std::vector<PushWindow> windows_;        ///< For each table and shard.
};

}  // namespace antiphon::ps::internal
