#include "actors/rank/nccl/launches.hpp"

#include "transport/nccl/library.hpp"

#include <algorithm>
#include <limits>

namespace antiphon {

Launches::~Launches() {
  for (const auto& [gpu, is_own] : claims_) {
    if (is_own) {
      gpu->is_used_by_nccl = false;
    }
  }
}

const CommunicatorKey& Launches::key_for_message(PeerId sender, PeerId receiver) {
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
std::uint64_t Launches::gpu_identity(const Operation& operation) {
  const GpuCall* const call = operation.gpu.get();
  if (call == nullptr || !call->nccl()) {
    return 0;
  }
  const auto [claim, is_new] = claims_.try_emplace(&call->gpu());
  if (is_new) {
    claim->second = !call->gpu().is_used_by_nccl.exchange(true);
  }
  return claim->second ? call->nccl()->identity_of(call->gpu().identity()) : 0;
}

GpuInfo Launches::gpu_info(const Operation& operation, const CommunicatorKey& key) {
  return {gpu_identity(operation), generations_.value_or(key.id, 0), ++infos_given_};
}

std::optional<LaunchInfo> Launches::agree(const CommunicatorKey& key,
                                          std::span<const GpuInfo> infos) const {
  // The last member's name and number identify the launch.
  const auto last_peer = static_cast<std::uint64_t>(
      state_.directory.name_of(key.members->peer(key.members->size() - 1)));
  LaunchInfo agreed{.key = key, .id = (last_peer << 32U) | infos.back().number};
  std::vector<std::uint64_t> gpus;
  gpus.reserve(infos.size());
  for (const GpuInfo& info : infos) {
    agreed.generation = std::max(agreed.generation, info.generation);
    agreed.gpus = hash_combine(agreed.gpus, gpus.emplace_back(info.gpu));
  }
  std::ranges::sort(gpus);
  const bool is_possible = gpus.front() != 0 && std::ranges::adjacent_find(gpus) == gpus.end();
  return is_possible ? std::optional(std::move(agreed)) : std::nullopt;
}

std::shared_ptr<Launch> Launches::start(message::NcclLaunch request,
                                        TransferTable::OnDone on_done) {
  const std::uint64_t id = request.info.id;
  expect(!by_id_.contains(id), "two launches have the same id");
  auto launch = by_id_[id] =
      std::make_shared<Launch>(*this, std::move(request), std::move(on_done));
  if (!is_current(launch->info())) {
    launch->fail(failure(ErrorCode::cancelled, "its NCCL communicator has just been aborted"));
  }
  return launch;
}

void Launches::on_frame(PeerId peer, const Frame& frame) {
  if (header_of<FrameKind>(frame) == FrameKind::nccl_abort) {
    const auto header = header_of<NcclAbortHeader>(frame);
    const Error error = error_of(frame.body);
    if (const auto found = by_id_.find(header.launch); found != by_id_.end()) {
      found->second->fail(error, Audience::neighbours);
    }
    abort(header.communicator_key, header.generation, error);
    return;
  }
  const auto header = header_of<ControlHeader>(frame);
  const auto found = by_id_.find(header.subject);
  if (found == by_id_.end()) {
    return;  // It has failed here, and the peer has been told.
  }
  Launch& launch = *found->second;
  if (header.kind == FrameKind::nccl_sequence) {
    launch.decide(header.value);
  } else if (header.kind == FrameKind::nccl_done) {
    launch.on_peer_done(peer);
  } else if (is_current(launch.info())) {
    launch.on_unique_id(frame.body);
  }
}

void Launches::on_progress(std::uint64_t launch_id) {
  if (const auto found = by_id_.find(launch_id); found != by_id_.end()) {
    schedule(*found->second);
  }
}

void Launches::schedule(Launch& launch) {
  scheduled_.push_back(launch.shared_from_this());
  request_poll(state_.self);
}

void Launches::schedule_next() {
  if (Launch* const next = order_.next()) {
    schedule(*next);
  }
}

void Launches::advance_scheduled() {
  state_.self.loop().note_progress();
  while (!scheduled_.empty()) {
    for (const auto& launch : std::exchange(scheduled_, {})) {
      launch->advance();
    }
  }
}

void Launches::abort(std::uint64_t key, std::uint32_t generation, const Error& cause) {
  if (generation < generations_.value_or(key, 0)) {
    return;
  }
  generations_.set(key, generation + 1);
  send(state_.nccl, message::NcclAbort{std::nullopt, key, generation});
  // Another launch's timeout or abort must not look like these launches' own.
  const Error error =
      is_departure(cause.code())
          ? cause
          : failure(cause.code() == ErrorCode::system ? ErrorCode::system : ErrorCode::cancelled,
                    "its NCCL communicator was aborted, because " + cause.reason(), cause.ranks());
  for (const auto& [id, launch] : by_id_) {
    if (launch->info().key.id == key && !is_current(launch->info()) && !launch->has_completed()) {
      launch->fail(error, Audience::neighbours);
    }
  }
}

void Launches::on_alarm() {
  for (const auto& [id, launch] : by_id_) {
    launch->on_alarm();
  }
}

void Launches::on_peer_gone(PeerId peer) {
  for (const auto& [id, launch] : by_id_) {
    launch->on_peer_gone(peer);
  }
  send(state_.nccl, message::NcclAbort{peer});
  message_keys_.erase({peer, state_.peers.own_id()});
  message_keys_.erase({state_.peers.own_id(), peer});
}

void Launches::on_group_dropped(Context context) {
  send(state_.nccl,
       message::NcclAbort{std::nullopt, context, std::numeric_limits<std::uint32_t>::max()});
}

}  // namespace antiphon
