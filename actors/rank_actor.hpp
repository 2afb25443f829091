#pragma once

#include "actors/api/rank_system.hpp"
#include "actors/messages.hpp"
#include "actors/rank.hpp"

#include <caf/event_based_actor.hpp>

namespace antiphon {

/// Takes operations as messages, matches arriving frames against them, and answers their futures.
class RankActor final : public caf::event_based_actor {
 public:
  RankActor(caf::actor_config& actor_config, Router* router, Loop* loop, Ledger* ledger,
            const RankConfig* config)
      : event_based_actor(actor_config),
        router_(*router),
        rank_(*router, *loop, *ledger, config->world, config->completion_pool) {}

  /// For the holder of the loop, while this actor has no mail.
  [[nodiscard]] Rank& rank() noexcept { return rank_; }

  // A `Courier` may bring these.
  void on(const message::Post& post) { rank_.post(post.operation); }
  void on(const message::Arrived& arrived) {
    router_.guarded([&] { rank_.read_frames(router_.answer_arrived(arrived.peer)); });
  }
  void on(const message::Finished& finished) {
    router_.guarded([&] { rank_.on_job_finished(*finished.job); });
  }

  caf::behavior make_behavior() override {
    // CAF tries these in order.
    return {
        [this](const message::Arrived& arrived) { on(arrived); },
        [this](const message::Post& post) { on(post); },
        [this](const message::Finished& finished) { on(finished); },
        [this](const message::TakeBack& returned) {
          router_.guarded([&] { rank_.take_back(*returned.letter); });
        },
        [this](const message::Cancel& cancel) {
          router_.guarded([&] { rank_.cancel(cancel.operation); });
        },
        [this](const message::Alarm&) { router_.guarded([&] { rank_.on_alarm(); }); },
        [this](const message::Abort& abort) {
          router_.guarded([&] { rank_.abort(*abort.team, abort.context, *abort.error); });
        },
        [this](const message::Close& close) {
          router_.guarded([&] { rank_.close(close.closed, close.reason); });
        },
        [this](const message::Halt& halt) { rank_.halt(*halt.error); },
    };
  }

 private:
  Router& router_;
  Rank rank_;
};

}  // namespace antiphon
