#pragma once

#include "actors/recovery/pulse.hpp"
#include "actors/routing/router.hpp"

#include <functional>
#include <map>
#include <memory>

namespace antiphon {

/// Decides that a peer has been lost, and passes the news on over every open link.
///
/// The verdict is made true rather than certain: whoever hears it never listens to that peer
/// again, and leaves it a last word that says so.
class Lookout {
 public:
  /// Hears of a port that has been severed, and again if its peer proves to have exited.
  using OnLost = std::function<void(Port&)>;

  Lookout(Router& router, Loop& loop, std::shared_ptr<const Members> world, OnLost on_lost)
      : router_(router),
        loop_(loop),
        world_(std::move(world)),
        on_lost_(std::move(on_lost)),
        pulse_(router, loop) {}

  /// Has all ranks link up with their neighbours in the world's agreement, so that the news of any
  /// reaches all, even while some have yet to call their first collective.
  void rally() {
    if (!rallied_) {
      call_neighbours();
    }
  }

  void on_link_failure(Port& port, const LinkFailure& failure);
  void on_obituary(Port& from, const Frame& frame);
  /// Takes another rank's word that `peer` has exited, or else that it is silent.
  void believe(int peer, bool exited, const std::string& what_happened);
  /// Drops what a severed link has brought.
  void sift(Port& port);
  void on_alarm();

  /// Whether a peer has given up on this rank when it had indeed been still, and not just cut off.
  [[nodiscard]] bool was_rightly_excluded() const noexcept { return was_rightly_excluded_; }

 private:
  /// An exit that this rank's own link has yet to show, after the peer's last frames.
  struct Rumour {
    Departure departure;
    TimePoint due;
  };

  void call_neighbours();
  [[nodiscard]] Departure departure_by(const LinkFailure& failure) const;
  void give_up(Port& port, Departure departure);
  void learn_of_exit(Port& port, const Departure& departure);

  void announce(int peer, const Departure& departure);

  Router& router_;
  Loop& loop_;
  std::shared_ptr<const Members> world_;
  OnLost on_lost_;
  Pulse pulse_;
  std::map<int, Rumour> rumours_;
  bool rallied_ = false;
  bool was_rightly_excluded_ = false;
};

}  // namespace antiphon
