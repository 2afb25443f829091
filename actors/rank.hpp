#pragma once

#include "actors/collectives/lanes.hpp"
#include "actors/diagnosis/inquests.hpp"
#include "actors/ledger.hpp"
#include "actors/messaging/receiver.hpp"
#include "actors/messaging/sender.hpp"
#include "actors/nccl/launches.hpp"
#include "actors/recovery/councils.hpp"
#include "actors/recovery/lookout.hpp"
#include "actors/recovery/losses.hpp"
#include "actors/recovery/revocations.hpp"
#include "actors/routing/router.hpp"

#include <memory>
#include <optional>
#include <vector>

namespace antiphon {

/// What the rank actor does: it hands each operation and each frame to the class that deals with
/// it, and sees peers, and the rank itself, to their end.
class Rank {
 public:
  Rank(Router& router, Loop& loop, Ledger& ledger, const std::shared_ptr<const Members>& world,
       std::shared_ptr<CompletionPool> pool);

  void post(const AnyOperation& operation);
  [[nodiscard]] bool send_at_once(const Postcard& postcard) noexcept;
  void cancel(const AnyOperation& operation);
  /// Fails the operations of `context`, and of its keys, here and on the rest of `team`.
  void abort(const Members& team, Context context, const Error& error,
             Revocations::Origin origin = Revocations::Origin::here);
  /// Takes the frames at the front of `port`, up to the next chunk.
  void read_frames(Port& port);
  void take_back(ReturnedLetter& letter);
  void on_job_finished(Job& job);
  void on_alarm();

  /// Begins to shut down. `closed` completes once every peer has had all that it is owed.
  void close(std::shared_ptr<detail::State> closed, ShutdownReason reason);
  /// Fails all that is pending and all that comes later, at once.
  void halt(const Error& error) noexcept;

  /// What operations fail with once shutdown has begun.
  static Error shutdown_error();

 private:
  void start(const std::shared_ptr<CollectiveOperation>& collective) {
    lanes_.post(collective);
    lookout_.rally();
  }
  void start(const std::shared_ptr<SendOperation>& send) { sender_to(send->to).post(send); }
  void start(const std::shared_ptr<ReceiveOperation>& receive) { receiver_.post(receive); }
  void start(const std::shared_ptr<ShrinkOperation>& call) {
    councils_.post(call);
    councils_.review();
  }
  void start(const std::shared_ptr<LossOperation>& call) { losses_.post(call); }
  void interrupt(const AnyOperation& operation, const Interruption& why);
  void time_out(const AnyOperation& operation, std::span<const Testimony> testimonies);
  void on_revoke(const Frame& frame);
  void testify(Port& port, const Frame& inquiry);

  [[nodiscard]] static std::optional<int> awaited_peer(const AnyOperation& operation);
  /// Returns whether it has used up its turn, and so may have more.
  bool take_frames(Port& port);
  void finish_harvests(const Port* emptied = nullptr);
  void dispatch(Port& port, const Frame& frame);
  void on_closing(Port& port, ShutdownReason reason);
  void on_goodbye(Port& port, ShutdownReason reason);
  void on_lost(Port& port);
  void see_to_endings();
  void see_off(Port& port);
  Sender& sender_to(int peer);

  Router& router_;
  Loop& loop_;
  Ledger& ledger_;
  std::shared_ptr<const Members> world_;
  Launches launches_;
  std::vector<std::unique_ptr<Sender>> senders_;  ///< Each made on first use.
  Revocations revocations_;
  Receiver receiver_;
  Lanes lanes_;
  Inquests inquests_;
  Lookout lookout_;
  Losses losses_;
  Councils councils_;
  std::optional<Error> refusal_;  ///< Why new operations fail.
  bool halted_ = false;
};

}  // namespace antiphon
