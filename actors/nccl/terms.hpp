#pragma once

#include "actors/operations/members.hpp"

#include <cstdint>
#include <memory>
#include <span>

namespace antiphon {

/// The ranks of a communicator: a group, with all its keys, or a sender and its receiver.
struct Clique {
  std::uint64_t id = 0;  ///< The same on each of them.
  std::shared_ptr<const Members> team;
};

/// What a rank tells the other members before a launch.
struct Card {
  std::uint64_t gpu = 0;         ///< Its identity, or 0 if this rank cannot use NCCL for this.
  std::uint32_t generation = 0;  ///< The clique's earlier ones have been aborted.
  std::uint32_t number = 0;      ///< Tells apart this rank's launches that are under way.
};

/// A receiver's answer to a message that NCCL can carry.
struct Proposal {
  Card card;
  std::uint64_t stamp = 0;
};

/// What all members know of a launch.
struct Terms {
  Clique clique;
  std::uint32_t generation = 0;
  std::uint64_t gpus = 0;  ///< A hash of their identities. A clique has a communicator for each.
  std::uint64_t id = 0;
};

}  // namespace antiphon
