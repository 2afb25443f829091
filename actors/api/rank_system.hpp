#pragma once

#include <antiphon/executor.hpp>

#include "actors/ledger.hpp"
#include "actors/messaging/envelopes.hpp"
#include "actors/operation.hpp"
#include "actors/routing/router.hpp"
#include "runtime/futures/completion_pool.hpp"
#include "runtime/loop/loop.hpp"

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace antiphon {

class Rank;

/// What a rank has once the job's ranks have found each other.
struct RankConfig {
  std::shared_ptr<const Members> world;
  Settings settings;
  /// Between them, a link to every rank, this one too.
  std::vector<std::unique_ptr<Transport>> transports;
  /// Why each peer has the transport that it has.
  std::function<std::string(int peer)> transport_reason;
  /// If set, is called at the end when a peer has been lost.
  std::function<void()> after_loss;
  std::shared_ptr<Heap> heap;  ///< Null where there is no shared memory.
  std::shared_ptr<CompletionPool> completion_pool = std::make_shared<CompletionPool>();
  Log log;
  std::optional<Trace> trace;
  /// Runs custom reductions. By default, the completion threads do.
  Executor users_code;
  std::shared_ptr<const Clock> clock = std::make_shared<Clock>();
  /// Whether this machine has more ranks than they have processors.
  bool is_oversubscribed = false;
  /// Whether a CPU quota gives this machine's ranks less than one processor each.
  bool is_throttled = false;
};

/// One rank's actors, and the way to them. Nothing outside needs CAF's headers.
class RankSystem final : private Mail {
 public:
  /// Spawns the actors on `loop`, which nobody may be driving yet.
  RankSystem(Loop& loop, Ledger& ledger, RankConfig config);
  /// Fails what is pending and ends the actors. The loop must have been stopped.
  ~RankSystem() override;

  /// The name of the transport that serves `peer`.
  [[nodiscard]] std::string_view transport_to(int peer) noexcept;

  // For any thread.
  void post(AnyOperation operation);
  /// Returns whether it is on its way. Otherwise it must be posted as an operation.
  [[nodiscard]] bool send_at_once(const Postcard& postcard);
  void cancel(AnyOperation operation);
  void take_back(std::shared_ptr<ReturnedLetter> letter);
  void abort(std::shared_ptr<const Members> team, Context context, const Error& error);
  void close(std::shared_ptr<detail::State> closed, ShutdownReason reason);
  void resume(std::weak_ptr<Job> job);

 private:
  struct Actors;

  void arrived(int peer) override;
  void finished(std::shared_ptr<Job> job) override;
  void alarm() override;
  void flush(int peer) override;
  void advance(std::shared_ptr<Job> job) override;

  template <class Message>
  void post_to_rank(Message message);

  Loop& loop_;
  RankConfig config_;
  Router router_;
  std::unique_ptr<Actors> actors_;
  Rank* rank_ = nullptr;  ///< The rank actor's.
};

}  // namespace antiphon
