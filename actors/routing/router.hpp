#pragma once

#include "actors/routing/mail.hpp"
#include "actors/routing/port.hpp"
#include "runtime/loop/backoff.hpp"
#include "runtime/loop/loop.hpp"
#include "runtime/system/settings.hpp"
#include "transport/transport.hpp"

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <span>
#include <unordered_set>
#include <vector>

namespace antiphon {

/// Watches a rank's links on behalf of the loop, and mails whoever can do something.
///
/// It moves no data. A frame stays on its link until the actor that it is meant for takes it: a
/// chunk by its job, anything else by the rank actor. So frames are used where they lie, and are
/// dealt with in the order in which they came.
class Router final : public Loop::Source {
 public:
  /// Each rank is served by the first of `transports` that has a link to it.
  Router(int rank, int size, Settings settings,
         std::span<const std::unique_ptr<Transport>> transports, Heap* heap, Mail& mail,
         Counters& counters);

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return static_cast<int>(routes_.size()); }
  [[nodiscard]] const Settings& settings() const noexcept { return settings_; }
  /// Null where there is no shared memory.
  [[nodiscard]] Heap* heap() const noexcept { return heap_; }
  /// An index into the transports.
  [[nodiscard]] std::size_t transport_of(int peer) const noexcept;
  [[nodiscard]] bool shares_memory_with(int peer) const noexcept {
    return transports_[transport_of(peer)]->shares_memory();
  }

  /// Opens it if need be, which makes a transport connect. Nothing is heard of a peer, not even
  /// that it has gone, until one of the two has done so.
  Port& port(int peer) { return route(peer).port; }
  /// Null unless it is open.
  [[nodiscard]] const Port* find_port(int peer) const noexcept {
    const auto& found = routes_[static_cast<std::size_t>(peer)];
    return found ? &found->port : nullptr;
  }
  /// Null unless `peer` is known to have gone.
  [[nodiscard]] const Departure* departure_of(int peer) const noexcept {
    const Port* found = find_port(peer);
    return found != nullptr && found->departure() ? &*found->departure() : nullptr;
  }
  [[nodiscard]] bool all_open() const noexcept { return open_.size() == routes_.size(); }
  void open_all(const Members& team) {
    for (int rank = 0; rank < team.size() && !all_open(); ++rank) {
      route(team.peer(rank));
    }
  }
  /// `action` may open more.
  template <class Action>
  void for_each_open_port(Action action) {
    for (std::size_t index = 0; index < open_.size(); ++index) {  // NOLINT(modernize-loop-convert)
      action(open_[index]->port);
    }
  }

  /// For the actors, as they answer `Mail::arrived` and `Mail::flush`.
  Port& answer_arrived(int peer);
  void answer_flush(int peer);

  /// Whether `frame` is a chunk whose transfer has not been abandoned.
  [[nodiscard]] bool is_for_a_job(const Frame& frame) const { return job_for(frame) != nullptr; }

  /// Sets the reason for all ports, including those that are opened later.
  void set_shutdown_reason(ShutdownReason reason) noexcept;
  /// Whether a rank that shuts down first connects to every peer to say so. A closed port then
  /// means a death. In a large job that would take too many descriptors. So it is left out there
  /// once a collective of all ranks has linked each to its neighbours, which report a death.
  [[nodiscard]] bool announces_shutdown_to_all() const noexcept {
    constexpr int max_small_job = 128;
    return size() <= max_small_job || !has_completed_world_collective_;
  }
  void note_world_collective() noexcept { has_completed_world_collective_ = true; }

  /// Calls `action` once every open port is closed, or at `halt`.
  void when_closed(std::function<void()> action) { on_closed_ = std::move(action); }
  /// Sets what `break_down` calls, with the error.
  void when_broken(std::function<void(const Error&)> action) { on_broken_ = std::move(action); }
  /// For the actors' handlers. An exception would end the actor, and leave futures waiting for
  /// ever.
  template <class Handler>
  void guarded(Handler handler) noexcept {
    try {
      handler();
    } catch (...) {
      break_down();
    }
  }
  /// Abandons every job, and mails no more. From now on it only says goodbye on each link.
  void halt() noexcept;
  /// Whether every peer has said goodbye.
  [[nodiscard]] bool ended_in_order() const noexcept;
  /// Whether one is known to have gone without shutting down, or to have given up on this rank.
  [[nodiscard]] bool has_lost_a_peer() const noexcept;

  bool poll() override;
  [[nodiscard]] bool busy() const noexcept override { return !jobs_.empty(); }
  Duration prepare_to_sleep() noexcept override;
  void wake_up() noexcept override;
  void on_alarm() override { mail_.alarm(); }
  void break_down() noexcept override { on_broken_(Error::from(std::current_exception())); }

 private:
  friend class Job;

  struct WaitingJob {
    std::shared_ptr<Job> job;
    std::size_t body_bytes;
  };

  struct Route {
    Port port;
    bool mailed_arrived = false;
    bool mailed_flush = false;
    std::list<WaitingJob> wanting_room{};  // NOLINT(readability-redundant-member-init)
  };

  Route& route(int peer) {
    const auto& found = routes_[static_cast<std::size_t>(peer)];
    return found ? *found : open(peer);
  }
  Route& open(int peer);
  [[nodiscard]] Job* job_for(const Frame& frame) const;
  void mail_arrived(Route& route);
  void watch_gpu_for(std::shared_ptr<Job> job);
  bool wind_down();
  bool poll_outgoing(Route& route);
  bool poll_incoming(Route& route);

  int rank_;
  Settings settings_;
  std::span<const std::unique_ptr<Transport>> transports_;
  Heap* heap_;
  Mail& mail_;
  Counters& counters_;
  Counters uncounted_;                          ///< For the port to oneself.
  std::vector<std::unique_ptr<Route>> routes_;  ///< By peer.
  std::vector<Route*> open_;
  ShutdownReason shutdown_reason_ = ShutdownReason::normal;
  bool has_completed_world_collective_ = false;
  bool halted_ = false;
  std::function<void()> on_closed_;
  std::function<void(const Error&)> on_broken_;

  std::unordered_set<std::shared_ptr<Job>> jobs_;
  std::map<StreamId, Job*> streams_;
  std::vector<std::shared_ptr<Job>> yielded_;
  std::vector<std::shared_ptr<Job>> on_gpus_;  ///< They are waiting for one, which wakes nobody.
  Backoff gpu_backoff_;
};

}  // namespace antiphon
