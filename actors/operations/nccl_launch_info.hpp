#pragma once

#include "actors/operations/members.hpp"

#include <cstdint>
#include <memory>

// What the members of an NCCL launch tell each other, and what they conclude.

namespace antiphon {

/// The ranks of a communicator: a group with all its keys, or a sender and its receiver.
struct CommunicatorKey {
  std::uint64_t id = 0;  ///< The same on each of them.
  std::shared_ptr<const Members> members;
};

/// What a rank tells the other members before a launch.
struct GpuInfo {
  std::uint64_t gpu = 0;         ///< The GPU's identity, or 0 if this rank cannot use NCCL.
  std::uint32_t generation = 0;  ///< This rank has aborted the communicators before this one.
  std::uint32_t number = 0;      ///< Distinguishes this rank's pending launches.
};

/// The body of a clear-to-send that asks for NCCL.
struct NcclReply {
  GpuInfo info;
  std::uint64_t sequence = 0;  ///< The sequence number that the receiver proposes.
};

/// What all members know of a launch.
struct LaunchInfo {
  CommunicatorKey key;
  std::uint32_t generation = 0;
  std::uint64_t gpus = 0;  ///< A hash of the GPUs' identities. Each set has its own communicator.
  std::uint64_t id = 0;
};

}  // namespace antiphon
