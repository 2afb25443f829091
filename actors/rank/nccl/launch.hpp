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

/// One operation on NCCL, as its members coordinate it. Each member proposes a sequence number,
/// then learns the `LaunchInfo` and the others' proposals. The launch waits for its turn, is sent
/// to NCCL's transport actor, and completes when its stream has passed it.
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
    /// Another member has failed, another launch has aborted the communicator, or NCCL has
    /// refused to create it. The operation itself is not at fault.
    elsewhere,
  };

  /// `on_done` is not called before `set_info`.
  Launch(Launches& launches, message::NcclLaunch request, TransferTable::OnDone on_done);
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;
  ~Launch();

  [[nodiscard]] const LaunchInfo& info() const noexcept { return request_.info; }
  [[nodiscard]] std::uint64_t proposal() const noexcept { return proposal_; }

  /// Before `set_info`: throws the `Error` of a member that has withdrawn its proposal.
  void check_members(const std::vector<std::uint64_t>& proposals) const;
  void set_info(LaunchInfo info);
  /// `proposals` are the members', by rank.
  void decide(std::vector<std::uint64_t> proposals);
  /// Whether its sequence number is decided, or it has failed. It must then not be abandoned.
  [[nodiscard]] bool is_committed() const noexcept { return is_decided() || error_; }

  /// Fails it: at once for a timeout, a shutdown or a connect-only launch, and otherwise after 500
  /// ms unless it completes. The delay may avoid an abort, which fails the communicator's other
  /// launches.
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
  void on_failure_elsewhere(const Error& error);
  void on_communicator_aborted(const Error& error);
  [[nodiscard]] bool has_proposal(std::uint64_t proposal) const noexcept;

  // For a collective that holds up the launches up to `sequence`, since a member has not called it.
  // A query asks a member whether it has called the collective.

  void query_all_members(std::uint64_t sequence);
  void query_late_member(std::uint64_t sequence);
  void on_member_late(PeerId peer, std::uint64_t sequence);
  /// Whether this could be the collective of `context` for which a peer has made `proposal`.
  [[nodiscard]] bool may_match(Context context, std::uint64_t proposal) const noexcept;

 private:
  [[nodiscard]] bool is_decided() const noexcept { return !proposals_.empty(); }
  /// 0 if it is not known yet.
  [[nodiscard]] std::uint64_t proposal_of(PeerId peer) const noexcept;
  void ask(PeerId peer, std::uint64_t sequence);
  void submit();
  void read_status();
  /// Advances the barrier among the members that have completed. Returns whether it is over.
  bool confirm();
  void finish();
  void fail_here(Origin origin, const Error& error);
  void withdraw(const Error& error);

  Launches& launches_;
  RankState& state_;
  message::NcclLaunch request_;
  const std::shared_ptr<const Members> members_;
  TransferTable::OnDone on_done_;  ///< Null once it has ended.
  const std::uint64_t proposal_;
  std::vector<std::uint64_t> proposals_;
  bool has_info_ = false;
  bool is_submitted_ = false;
  bool has_completed_ = false;

  std::optional<Error> early_error_;  ///< From before `set_info`.
  std::optional<PeerId> late_member_;
  std::uint64_t asked_sequence_ = 0;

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
