#pragma once

#include "actors/routing/mail.hpp"
#include "actors/routing/port.hpp"
#include "runtime/loop.hpp"
#include "runtime/settings.hpp"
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
  Router(int rank, int size, const Settings& settings,
         std::span<const std::unique_ptr<Transport>> transports, Heap& heap, Mail& mail);

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return static_cast<int>(routes_.size()); }
  [[nodiscard]] const Settings& settings() const noexcept { return settings_; }
  [[nodiscard]] Heap& heap() const noexcept { return heap_; }
  [[nodiscard]] Port& port(int peer) noexcept { return route(peer).port; }
  /// An index into the transports.
  [[nodiscard]] std::size_t transport_of(int peer) noexcept { return route(peer).transport; }
  /// Whether every other rank can read this one's heap.
  [[nodiscard]] bool all_share_memory() const noexcept { return all_share_memory_; }

  /// For the actors, as they answer `Mail::arrived` and `Mail::flush`.
  Port& answer_arrived(int peer) noexcept;
  void answer_flush(int peer);

  /// Whether `frame` is a chunk whose transfer has not been abandoned.
  [[nodiscard]] bool is_for_a_job(const Frame& frame) const;

  /// Calls `action` once every port is closed, or at `halt`.
  void when_closed(std::function<void()> action) { on_closed_ = std::move(action); }
  /// Abandons every job, and polls no more.
  void halt() noexcept;
  /// Whether every peer has said goodbye.
  [[nodiscard]] bool ended_in_order() const noexcept;

  bool poll() override;
  [[nodiscard]] bool busy() const noexcept override { return !jobs_.empty(); }
  Duration prepare_to_sleep() noexcept override;
  void wake_up() noexcept override;
  void on_alarm() override { mail_.alarm(); }

 private:
  friend class Job;

  struct WaitingJob {
    std::shared_ptr<Job> job;
    std::size_t body_bytes;
  };

  struct Route {
    Port port;
    std::size_t transport;
    bool mailed_arrived = false;
    bool mailed_flush = false;
    std::list<WaitingJob> wanting_room{};  // NOLINT(readability-redundant-member-init)
  };

  Route& route(int peer) noexcept { return routes_[static_cast<std::size_t>(peer)]; }
  bool poll_outgoing(Route& route);
  bool poll_incoming(Route& route);

  int rank_;
  Settings settings_;
  std::span<const std::unique_ptr<Transport>> transports_;
  Heap& heap_;
  Mail& mail_;
  std::vector<Route> routes_;
  bool all_share_memory_ = true;
  bool halted_ = false;
  std::function<void()> on_closed_;

  std::unordered_set<std::shared_ptr<Job>> jobs_;
  std::map<StreamId, Job*> streams_;
  std::vector<std::shared_ptr<Job>> yielded_;
};

}  // namespace antiphon
