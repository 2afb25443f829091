#pragma once

#include "actors/rank/interruption.hpp"
#include "actors/rank/rank_state.hpp"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

namespace antiphon {

class Launches;

/// One operation on NCCL, as its members coordinate it. A launch waits for its turn, is sent to
/// NCCL's transport actor, and completes when its CUDA event fires.
///
/// A kernel whose peer has aborted can end with garbage and no error. So a launch succeeds only
/// once every member has said that it completed before any abort of its own.
class Launch : public std::enable_shared_from_this<Launch> {
 public:
  /// Where a failure began.
  enum class Origin : std::uint8_t {
    departure,  ///< A member has gone, or this rank is going.
    own_gpu,
    own_nccl,
    elsewhere,  ///< Another member has given up, or another launch has aborted the communicator.
  };

  /// Proposes a sequence number. Until `decide`, the launch can be abandoned without harm.
  Launch(Launches& launches, message::NcclLaunch request, TransferTable::OnDone on_done);

  [[nodiscard]] const LaunchInfo& info() const noexcept { return request_.info; }
  [[nodiscard]] std::uint64_t sequence() const noexcept { return sequence_; }
  void decide(std::uint64_t sequence);
  /// Whether it will end by itself, and must not be abandoned.
  [[nodiscard]] bool is_committed() const noexcept { return is_decided_ || error_; }

  /// Fails it unless it ends soon. Stopping it takes an abort, which fails all launches that share
  /// its communicator.
  void interrupt(const Error& error);
  [[nodiscard]] bool is_interrupted() const noexcept { return interruption_.has_value(); }
  [[nodiscard]] const Error& interruption() const { return interruption_.value(); }
  /// Fails it now, here and on the other members.
  void fail(const Error& error, Audience audience = Audience::all);
  /// Ends it without calling `on_done`.
  void abandon();

  // After a failure.
  [[nodiscard]] Origin failure_origin() const noexcept;
  /// The error of a message whose launch has failed with `cause`. `rank` is its other end.
  [[nodiscard]] Error message_error(const Error& cause, Tag tag, int rank) const;

  // For `Launches`.
  void advance();
  void on_alarm();
  void on_unique_id(Bytes body);
  void on_peer_done(PeerId peer);
  void on_peer_gone(PeerId peer);
  [[nodiscard]] bool has_completed() const noexcept { return has_completed_; }

 private:
  void submit();
  void read_status();
  /// Advances the barrier among the members that have completed. Returns whether it is over.
  bool confirm();
  void fail_here(Origin origin, const Error& error);

  Launches& launches_;
  RankState& state_;
  message::NcclLaunch request_;  ///< Its `status` is null until it has been submitted.
  const Members& members_;
  TransferTable::OnDone on_done_;  ///< Null once it has ended.
  std::uint64_t sequence_;
  bool is_decided_ = false;
  bool has_completed_ = false;
  std::size_t next_barrier_step_ = 0;
  std::vector<PeerId> done_peers_;  ///< Those whose `nccl_done` has not been used.
  std::optional<Error> interruption_;
  TimePoint interruption_due_;
  std::optional<Error> error_;
  Origin origin_ = Origin::elsewhere;
};

constexpr bool is_departure(ErrorCode code) noexcept {
  return code == ErrorCode::shutdown || code == ErrorCode::peer_left ||
         code == ErrorCode::peer_lost || code == ErrorCode::excluded;
}

}  // namespace antiphon
