#pragma once

#include "actors/rank/interruption.hpp"
#include "actors/rank/membership/consensus.hpp"

#include <cstdint>
#include <deque>
#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

namespace antiphon {

/// The calls of `shrink`. Each group or key has one consensus after another. A call belongs to the
/// first whose decision no earlier call has returned, so a call that has failed can be repeated.
class Shrinks {
 public:
  Shrinks(RankState& state, FailureDetector& detector) noexcept
      : state_(state), detector_(detector), times_shrunk_(state.settings.max_failed_contexts) {}

  void post(const std::shared_ptr<ShrinkOperation>& call);
  void interrupt(ShrinkOperation& call, const Interruption& why);
  void on_frame(PeerId peer, const Frame& frame);
  [[nodiscard]] bool has_joined(Context consensus) const;

  /// A consensus may itself have caused the departure, so it is advanced only by `on_poll`.
  void note_departure() noexcept {
    has_new_departure_ = true;
    request_poll(state_.self);
  }
  void on_poll() {
    if (has_new_departure_) {
      advance_all();
    }
  }

  /// Fails the calls, and takes no further part in any consensus.
  void close(const Error& error);

 private:
  using Call = std::shared_ptr<ShrinkOperation>;
  struct Instance {
    MembershipConsensus consensus;
    std::list<Call> calls{};  // NOLINT(readability-redundant-member-init)
  };

  Instance& instance(Context id);
  void forget_oldest();
  void advance(Instance& instance);
  void advance_all();
  void return_group(const std::vector<PeerId>& peers, ShrinkOperation& call);

  RankState& state_;
  FailureDetector& detector_;
  /// A decided consensus stays for members that have yet to hear, until `max_decided_shrinks` newer
  /// ones exist.
  std::unordered_map<Context, Instance> instances_;
  std::deque<Context> by_age_;
  BoundedMap<Context, std::uint64_t> times_shrunk_;
  bool has_new_departure_ = false;
  bool is_closed_ = false;
};

}  // namespace antiphon
