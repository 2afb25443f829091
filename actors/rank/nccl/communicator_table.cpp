#include "actors/rank/nccl/communicator_table.hpp"

#include "transport/nccl/library.hpp"

#include <algorithm>
#include <limits>

namespace antiphon {
namespace {

/// The value for `GpuInfo::gpu`. It is never 0.
std::uint64_t gpu_id_of(const GpuCall& call) noexcept {
  const std::uint64_t host = call.nccl() ? call.nccl()->host_id() : 0;
  return ((call.gpu().identity() ^ host) & GpuInfo::gpu_mask) | 1U;
}

}  // namespace

CommunicatorTable::~CommunicatorTable() {
  for (const auto& [gpu, is_own] : claims_) {
    if (is_own) {
      gpu->is_used_by_nccl = false;
    }
  }
}

const CommunicatorKey& CommunicatorTable::key_for_message(PeerId sender, PeerId receiver) {
  CommunicatorKey& key = message_keys_[{sender, receiver}];
  if (!key.members) {
    const auto name_of = [this](PeerId id) {
      return static_cast<std::uint64_t>(state_.directory.name_of(id));
    };
    key = {
        hash_combine(hash_combine(hash_combine(0, "messages"), name_of(sender)), name_of(receiver)),
        state_.directory.make_members({sender, receiver})};
  }
  return key;
}

// In one process, only the first rank to ask may launch on a GPU, since the launches of two ranks
// would have no common order.
std::uint64_t CommunicatorTable::claim_gpu_for_nccl(const Operation& operation) {
  const GpuCall* const call = operation.gpu.get();
  if (call == nullptr || !call->nccl()) {
    return 0;
  }
  const auto [claim, is_new] = claims_.try_emplace(&call->gpu());
  if (is_new) {
    claim->second = !call->gpu().is_used_by_nccl.exchange(true);
  }
  return claim->second ? gpu_id_of(*call) : 0;
}

GpuInfo CommunicatorTable::own_info(const Operation& operation, const CommunicatorKey& key) {
  const GpuCall& call = *operation.gpu;
  const auto entry = entries_.find(key.id);
  const std::uint32_t generation = generation_of(key.id);
  const bool can_use_nccl = claim_gpu_for_nccl(operation) != 0 && !refused_.contains(key.id) &&
                            generation <= GpuInfo::max_generation;
  const bool is_connected =
      entry != entries_.end() && entry->second.is_connected && entry->second.gpu == &call.gpu();
  return {.gpu = gpu_id_of(call) & GpuInfo::gpu_mask,
          .generation = generation & GpuInfo::max_generation,
          .can_use_nccl = can_use_nccl ? 1U : 0U,
          .is_connected = is_connected ? 1U : 0U,
          .is_captured = call.captured_stream() ? 1U : 0U};
}

std::optional<LaunchInfo> CommunicatorTable::agree(const CommunicatorKey& key,
                                                   std::span<const GpuInfo> infos) {
  LaunchInfo agreed{.key = key};
  std::vector<std::uint64_t> gpus;
  gpus.reserve(infos.size());
  for (const GpuInfo& info : infos) {
    if (info.can_use_nccl == 0 || info.is_captured != infos.front().is_captured) {
      return std::nullopt;
    }
    agreed.generation = std::max<std::uint32_t>(agreed.generation, info.generation);
    agreed.gpus = hash_combine(agreed.gpus, gpus.emplace_back(std::uint64_t{info.gpu}));
    agreed.is_connect_only = agreed.is_connect_only || info.is_connected == 0;
  }
  // NCCL creates a communicator on a thread of its own, whose calls would invalidate the capture.
  if (agreed.is_connect_only && infos.front().is_captured != 0) {
    return std::nullopt;
  }
  std::ranges::sort(gpus);
  return std::ranges::adjacent_find(gpus) == gpus.end() ? std::optional(std::move(agreed))
                                                        : std::nullopt;
}

void CommunicatorTable::on_connecting(const LaunchInfo& info, const Gpu& gpu) {
  Entry& entry = entries_[info.key.id];
  entry = {info, &gpu, /*is_connected=*/false, entry.has_graphs};
}

void CommunicatorTable::on_connected(const LaunchInfo& info) noexcept {
  if (const auto entry = entries_.find(info.key.id);
      entry != entries_.end() && is_current(info) && entry->second.info.gpus == info.gpus) {
    entry->second.is_connected = true;
  }
}

void CommunicatorTable::on_refused(const CommunicatorKey& key, const Error& error) {
  refused_.set(key.id, true);
  const std::string text =
      "NCCL could not create a communicator, so its ranks send their GPU buffers through the "
      "host, which is slower: " +
      error.reason();
  std::exchange(has_warned_of_refusal_, true) ? state_.log.info(text) : state_.log.warning(text);
}

void CommunicatorTable::on_captured(const LaunchInfo& info) noexcept {
  if (const auto entry = entries_.find(info.key.id); entry != entries_.end()) {
    entry->second.has_graphs = true;
  }
}

void CommunicatorTable::abort(std::uint64_t key, std::uint32_t generation, const Error& cause) {
  generations_.set(key, generation + 1);
  // A replay would now end at once with garbage, and has no future that could say so.
  if (const auto entry = entries_.extract(key);
      entry && entry.mapped().has_graphs && cause.code() != ErrorCode::shutdown) {
    send(state_.self,
         message::Abort{entry.mapped().info.key.members, key,
                        failure(ErrorCode::aborted,
                                "the CUDA graphs that captured this group's collectives are no "
                                "longer valid, because " +
                                    cause.reason(),
                                cause.ranks())});
  }
  send(state_.nccl, message::NcclAbort{key, generation});
}

void CommunicatorTable::on_peer_gone(PeerId peer) {
  std::vector<Entry> affected;
  for (const auto& [key, entry] : entries_) {
    if (entry.info.key.members->contains(peer)) {
      affected.push_back(entry);
    }
  }
  for (const Entry& entry : affected) {
    // A rank may shut down while this rank's last replay is still running.
    if (const Error error = state_.peers.departure_error(*entry.info.key.members, peer);
        !entry.has_graphs || error.code() != ErrorCode::peer_left) {
      abort(entry.info.key.id, entry.info.generation, error);
    }
  }
  message_keys_.erase({peer, state_.peers.own_id()});
  message_keys_.erase({state_.peers.own_id(), peer});
}

void CommunicatorTable::on_group_dropped(Context context) {
  if (entries_.erase(context) > 0) {
    send(state_.nccl, message::NcclAbort{context, std::numeric_limits<std::uint32_t>::max()});
  }
}

}  // namespace antiphon
