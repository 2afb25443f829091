#pragma once

#include "actors/rank/interruption.hpp"
#include "actors/rank/membership/consensus.hpp"
#include "actors/rank/membership/newcomers.hpp"

#include <functional>
#include <memory>
#include <span>
#include <utility>

namespace antiphon {

/// Makes the groups that `regroup`, `shrink` and `join_job` return, and links to their new members.
class Regroups {
 public:
  /// `on_new_group` is called when the directory has the members of a new group.
  Regroups(RankState& state, FailureDetector& detector, std::function<void()> on_new_group) noexcept
      : state_(state),
        detector_(detector),
        on_new_group_(std::move(on_new_group)),
        was_launched_oversubscribed_(state.self.loop().is_oversubscribed()) {}

  [[nodiscard]] Newcomers& newcomers() noexcept { return newcomers_; }

  // On a member.

  /// This rank's input for the consensus of `call`.
  [[nodiscard]] ConsensusValue make_request(const RegroupOperation& call);
  /// Completes `call` with the decided `RegroupPlan`, and answers the newcomers.
  void complete(RegroupOperation& call, const ConsensusValue& decision);

  // On a newcomer.

  void post(std::shared_ptr<JoinOperation> call);
  void on_answer(const message::JoinAnswered& answer);
  void interrupt(JoinOperation& call, const Interruption& why);

  /// Fails `join_job`, and disconnects the waiting newcomers.
  void close(const Error& error);

 private:
  void open_ports(const OwnPorts& ports);
  /// The group of `contacts`. It links to those that are not known yet.
  [[nodiscard]] std::shared_ptr<Members> link_to(std::span<const Contact> contacts);
  [[nodiscard]] std::shared_ptr<Members> members_for(const Members& old, const RegroupPlan& plan);
  void adapt_to(const Members& members);

  RankState& state_;
  FailureDetector& detector_;
  std::function<void()> on_new_group_;
  bool was_launched_oversubscribed_;
  Newcomers newcomers_;
  std::shared_ptr<JoinOperation> join_;  ///< Null unless one is pending.
};

}  // namespace antiphon
