#pragma once

#include <antiphon/promise.hpp>
#include <antiphon/rpc/reply.hpp>
#include <antiphon/rpc/request.hpp>

#include "actors/training/parameter_server/replication_log.hpp"
#include "actors/training/parameter_server/shard.hpp"
#include "actors/training/parameter_server/step_tracker.hpp"

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

namespace antiphon::ps::internal {

/// What a handler returns. A reply that need not wait costs no future.
using Answer = std::variant<rpc::Reply, Future<rpc::Reply>>;

/// What a server does while it is its shard's primary: it answers pulls and pushes, keeps the
/// workers in step, and evicts rows. It takes no lock, and time is an argument.
class Primary {
 public:
  Primary(const std::shared_ptr<Shard>& shard, bool is_alone, TimePoint now);

  [[nodiscard]] ReplicationLog& log() noexcept { return log_; }
  [[nodiscard]] std::size_t workers() const noexcept { return peers_.size(); }
  /// How many calls of one client the server must hold, so that those which wait for other workers
  /// never keep that client's next push out.
  [[nodiscard]] static std::size_t calls_per_client(const ServerOptions& options) noexcept;

  /// Adds a worker, and returns its first step on each table.
  std::vector<std::uint64_t> join(WorkerId worker, std::uint64_t peer);
  void leave(WorkerId worker);
  void on_disconnect(std::uint64_t peer);
  /// Answers a pull, lookup, push or push_pull. Its header has been checked and, except for a
  /// lookup, given to `PushHistory::advance`.
  Answer answer(const CallHeader& header, rpc::Request request);

  /// Handles timeouts, and evicts some rows. Adds those to `evicted`, and returns whether more of a
  /// sweep is due at once. Adds an error to `timeouts` for each `worker_timeout` that has passed.
  bool tick(TimePoint now, std::uint64_t& evicted, std::vector<Error>& timeouts);
  /// Fails every call that is waiting.
  void fail_all(const Error& error);

 private:
  /// A call that waits for other workers. `push` refers into `request`.
  struct WaitingCall {
    rpc::Request request;
    Push push;
    Promise<rpc::Reply> promise;
  };
  struct TableState {
    StepTracker steps;
    std::list<WaitingCall> waiting;  ///< In order of arrival.
    TimePoint next_sweep;
  };

  [[nodiscard]] const ServerOptions& options() const noexcept { return *shard_->options; }
  [[nodiscard]] bool is_unapplied_push(std::size_t table, const WaitingCall& call) const;
  void apply(std::size_t table, std::span<const Push> pushes);
  [[nodiscard]] rpc::Reply make_reply(std::size_t table, rpc::Method method,
                                      std::span<const Key> keys);
  Future<rpc::Reply> answer_in_step(std::size_t table, rpc::Request request, const Push& push);
  void refuse_excess_call(std::size_t table, std::uint64_t peer);
  void update_next_step(std::size_t table, WorkerId worker, std::uint64_t at_least);
  void advance(std::size_t table);
  [[nodiscard]] std::vector<Push> next_update(std::size_t table) const;
  bool apply_next_update(std::size_t table);
  /// Says which workers the steps no longer wait for. Empty if there are none.
  std::string stop_waiting_for_slowest(std::size_t table);
  bool evict(std::size_t table, TimePoint now, std::uint64_t& evicted);

  std::shared_ptr<Shard> shard_;
  ReplicationLog log_;

  std::vector<TableState> tables_;
  std::map<WorkerId, std::uint64_t> peers_;  ///< Each worker's latest connection.
};

}  // namespace antiphon::ps::internal
