#pragma once

#include "actors/messages.hpp"
#include "actors/rank.hpp"
#include "actors/troupe.hpp"

#include <caf/event_based_actor.hpp>

namespace antiphon {

/// Takes operations as messages, matches arriving frames against them, and answers their futures.
class RankActor final : public caf::event_based_actor {
 public:
  RankActor(caf::actor_config& config, Router* router, Loop* loop, const Wiring* wiring)
      : event_based_actor(config), router_(*router), rank_(*router, *loop, wiring->world) {}

  caf::behavior make_behavior() override {
    // CAF tries these in order.
    return {
        [this](const message::Arrived& arrived) {
          guarded([&] { rank_.read_frames(router_.answer_arrived(arrived.peer)); });
        },
        [this](const message::Post& post) { rank_.post(post.operation); },
        [this](const message::Finished& finished) {
          guarded([&] { rank_.on_job_finished(*finished.job); });
        },
        [this](const message::Cancel& cancel) { guarded([&] { rank_.cancel(cancel.operation); }); },
        [this](const message::Alarm&) { guarded([&] { rank_.expire_overdue(); }); },
        [this](const message::Close& close) { guarded([&] { rank_.close(close.closed); }); },
        [this](const message::Halt& halt) {
          rank_.halt(halt.error.value_or(Rank::shutdown_error()));
        },
    };
  }

 private:
  /// An exception would end the actor, and leave its futures waiting for ever.
  template <class Handler>
  void guarded(Handler handler) {
    try {
      handler();
    } catch (...) {
      rank_.halt(Error::from(std::current_exception()));
    }
  }

  Router& router_;
  Rank rank_;
};

}  // namespace antiphon
