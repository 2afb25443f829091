#pragma once

#include <antiphon/membership.hpp>

#include "actors/operations/operation.hpp"
#include "transport/contact.hpp"

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

// The operations with which ranks come and go. They work on a group that has failed.

namespace antiphon {

struct Ports;

/// This process's listening sockets for joined peers, which the rank actor passes on.
struct OwnPorts {
  Contact contact;
  std::shared_ptr<Ports> sockets;
};

/// Each group or key has one sequence of consensus decisions for each of these.
enum class ConsensusTopic : std::uint8_t { agree, regroup, sync_state };

constexpr Context consensus_sequence(Context context, ConsensusTopic topic) noexcept {
  return child_context(context) + 2 + static_cast<std::uint64_t>(topic);
}

/// A call whose result is the same on all survivors.
struct ConsensusOperation : Operation {
  using Operation::Operation;

  ConsensusTopic topic = ConsensusTopic::agree;
  std::uint64_t number = 0;  ///< Of the decision that it waits for, in its sequence.
};

/// Its future holds a `Decision`.
struct AgreeOperation final : ConsensusOperation {
  static constexpr OperationKind own_kind = OperationKind::agree;
  AgreeOperation() noexcept : ConsensusOperation(own_kind) {}

  Decision vote;
};

/// Stores a new group in a future.
using StoreGroup = std::function<void(std::shared_ptr<const Members>, Context)>;

/// `regroup` or `shrink`.
struct RegroupOperation final : ConsensusOperation {
  static constexpr OperationKind own_kind = OperationKind::regroup;
  RegroupOperation() noexcept : ConsensusOperation(own_kind) { topic = ConsensusTopic::regroup; }

  int min_size = 1;
  int max_size = 0;               ///< 0 admits nobody, and keeps the old group's limit.
  std::optional<OwnPorts> ports;  ///< Empty if this rank cannot link to newcomers.
  StoreGroup store_group;
};

struct JoinOperation final : Operation {
  static constexpr OperationKind own_kind = OperationKind::join_job;
  JoinOperation() noexcept : Operation(own_kind) {}

  /// Starts to contact the job, on another thread. That ends with `JoinAnswered`.
  std::function<void()> start;
  /// Stops that, and returns what it was waiting for.
  std::function<std::string()> stop;
  std::function<void(std::shared_ptr<const Members>, Context, const OwnPorts&)> store_group;
};

/// Its future holds a `LostRank`.
struct LostRankOperation final : Operation {
  static constexpr OperationKind own_kind = OperationKind::next_lost_rank;
  LostRankOperation() noexcept : Operation(own_kind) {}

  [[nodiscard]] bool expects(const Error& error) const noexcept override {
    return error.code() == ErrorCode::cancelled || error.code() == ErrorCode::shutdown ||
           error.code() == ErrorCode::peer_left;
  }
};

/// Null unless `operation` is one of the two kinds.
inline ConsensusOperation* as_consensus(Operation& operation) noexcept {
  return operation.kind == OperationKind::agree || operation.kind == OperationKind::regroup
             ? static_cast<ConsensusOperation*>(&operation)
             : nullptr;
}

/// Whether `operation` is a sleep or one of those above, which a program needs in order to recover.
inline bool is_exempt_from_abort(const Operation& operation) noexcept {
  return operation.kind >= OperationKind::agree;
}

}  // namespace antiphon
