#pragma once

#include "actors/operations/members.hpp"

#include <cstdint>
#include <memory>

// What the members of an NCCL launch tell each other, and what they conclude.

namespace antiphon {

/// Identifies a communicator by its ranks: a group, or a sender and its receiver. A group's
/// keyed views share its communicator.
struct CommunicatorKey {
  std::uint64_t id = 0;  ///< The same on each of them. For a group, it is the group's context.
  std::shared_ptr<const Members> members;
};

/// What a rank tells the other members before a launch. It is packed so that the
/// `GpuInfo`s of `max_ranks / 2` ranks fit in a frame.
struct GpuInfo {
  static constexpr std::uint64_t gpu_mask = (std::uint64_t{1} << 44U) - 1;
  static constexpr std::uint32_t max_generation = (1U << 17U) - 1;

  std::uint64_t proposal = 0;         ///< The sequence number that this rank proposes.
  std::uint64_t gpu : 44 = 0;         ///< Equal for two ranks that share a GPU.
  std::uint64_t generation : 17 = 0;  ///< This rank has aborted the communicators before this one.
  std::uint64_t can_use_nccl : 1 = 0;
  std::uint64_t is_connected : 1 = 0;  ///< This rank has that communicator, on this GPU.
  std::uint64_t is_captured : 1 = 0;   ///< This rank is capturing a CUDA graph.
};

/// What all members know of a launch.
struct LaunchInfo {
  CommunicatorKey key;
  std::uint32_t generation = 0;
  std::uint64_t gpus = 0;  ///< A hash of the GPUs' identities. Each set has its own communicator.
  /// The launch only creates the communicator. The operation starts again after it, and is staged
  /// if NCCL has refused.
  bool is_connect_only = false;
};

}  // namespace antiphon
