#pragma once

#include "actors/algorithms/schedules/schedule_key.hpp"

#include <algorithm>
#include <array>
#include <cstddef>

namespace antiphon {

/// What the library needs to know of a kind of collective, apart from its schedule.
struct CollectiveTraits {
  const char* name = "unknown";
  const char* coalesced_name = "unknown";
  bool has_root = false;
  bool reduces = false;
  bool has_blocks = false;     ///< One of its buffers has a block for each rank.
  bool is_one_way = false;     ///< Some rank only sends data, and another only receives it.
  bool has_nccl_call = false;  ///< In `launch_buffers.cpp`. Without one, GPU buffers are staged.
  /// Whether peers may read its buffer directly when it runs in place. Its schedule must then never
  /// overwrite a block that a peer may still be reading.
  bool is_zero_copy_in_place = false;
};

/// In the order of `CollectiveKind`. The last entry is for a value that a faulty peer has sent.
inline constexpr auto collective_traits = std::to_array<CollectiveTraits>({
    {.name = "barrier", .has_nccl_call = true},
    {.name = "broadcast",
     .coalesced_name = "broadcast_coalesced",
     .has_root = true,
     .is_one_way = true,
     .has_nccl_call = true,
     .is_zero_copy_in_place = true},
    {.name = "all_reduce",
     .coalesced_name = "all_reduce_coalesced",
     .reduces = true,
     .has_nccl_call = true,
     .is_zero_copy_in_place = true},
    {.name = "reduce",
     .coalesced_name = "reduce_coalesced",
     .has_root = true,
     .reduces = true,
     .has_nccl_call = true,
     .is_zero_copy_in_place = true},
    {.name = "reduce_scatter",
     .coalesced_name = "reduce_scatter_coalesced",
     .reduces = true,
     .has_blocks = true,
     .has_nccl_call = true,
     .is_zero_copy_in_place = true},
    {.name = "scan", .reduces = true, .is_one_way = true},
    {.name = "exclusive_scan", .reduces = true, .is_one_way = true},
    {.name = "all_gather",
     .coalesced_name = "all_gather_coalesced",
     .has_blocks = true,
     .has_nccl_call = true,
     .is_zero_copy_in_place = true},
    {.name = "gather",
     .has_root = true,
     .has_blocks = true,
     .has_nccl_call = true,
     .is_zero_copy_in_place = true},
    {.name = "scatter",
     .has_root = true,
     .has_blocks = true,
     .is_one_way = true,
     .has_nccl_call = true,
     .is_zero_copy_in_place = true},
    {.name = "all_to_all", .has_blocks = true, .has_nccl_call = true},
    {},
});

constexpr const CollectiveTraits& traits_of(CollectiveKind kind) noexcept {
  return collective_traits[std::min(static_cast<std::size_t>(kind), collective_traits.size() - 1)];
}

constexpr bool reduces(CollectiveKind kind) noexcept { return traits_of(kind).reduces; }

}  // namespace antiphon
