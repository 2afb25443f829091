#pragma once

#include <antiphon/executor.hpp>

#include "actors/api/join_state.hpp"
#include "actors/api/worker_pool.hpp"
#include "actors/messages.hpp"
#include "actors/rank/diagnostics/flight_record_file.hpp"
#include "actors/rank/diagnostics/trace.hpp"
#include "runtime/futures/completion_pool.hpp"
#include "runtime/system/log.hpp"
#include "runtime/system/settings.hpp"
#include "transport/transport.hpp"

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace antiphon {

/// What a rank has once the job's ranks have found each other.
struct RankConfig {
  std::shared_ptr<const Members> world;
  /// Random, and the same on all launched ranks. Their names count on from it.
  std::uint64_t job_id = 0;
  Settings settings;
  JoinState::Config joins;
  int processors = max_ranks;  ///< How many this machine has.
  /// Each peer, and this rank itself, is served by the first of these that has a link to it.
  std::vector<std::unique_ptr<Transport>> transports;
  /// Says why a peer has the transport that it has.
  std::function<std::string(PeerId)> transport_reason;
  /// If set, it is called at the end if a peer has been lost.
  std::function<void()> after_loss;
  std::shared_ptr<Heap> heap;  ///< Null where there is no shared memory.
  std::shared_ptr<CompletionPool> completion_pool = std::make_shared<CompletionPool>();
  Log log;
  std::optional<Trace> trace;
  std::optional<FlightRecordFile> flight_record_file;
  /// Runs custom reductions. By default the completion threads do.
  Executor users_code;
  std::shared_ptr<const Clock> clock = std::make_shared<Clock>();
  /// Whether this machine has more ranks than they have processors.
  bool is_oversubscribed = false;
  /// Whether a CPU quota gives this machine's ranks less than one processor each.
  bool is_throttled = false;
};

/// Spawns one rank's actors, gives them each other's addresses, and ends them.
class RankSystem {
 public:
  /// No thread may be taking turns on `loop` yet.
  RankSystem(Loop& loop, RankConfig config);
  RankSystem(const RankSystem&) = delete;
  RankSystem& operator=(const RankSystem&) = delete;
  ~RankSystem();

  /// Stops the loop, fails what is pending, closes the links and ends the actors. Returns their
  /// last report.
  Diagnostics stop() noexcept;

  /// After `stop`, a `post` to it fails.
  [[nodiscard]] const RankAddress& rank() const noexcept { return rank_; }
  [[nodiscard]] WorkerPool& worker_pool() const noexcept { return *worker_pool_; }
  [[nodiscard]] std::string_view transport_to(PeerId peer) const noexcept {
    return transport_names_[static_cast<std::size_t>(peer)];
  }

 private:
  struct Actors;

  void start_actors(RankConfig config);

  Loop& loop_;
  std::function<void()> after_loss_;
  std::exception_ptr shutdown_cause_;
  std::vector<std::string_view> transport_names_;  ///< By peer.
  std::shared_ptr<WorkerPool> worker_pool_;
  std::unique_ptr<Actors> actors_;  ///< Null after `stop`.
  RankAddress rank_;
};

}  // namespace antiphon
