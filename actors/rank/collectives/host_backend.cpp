#include "actors/rank/collectives/host_backend.hpp"

#include "actors/rank/collectives/planning.hpp"

#include <optional>

namespace antiphon {
namespace {

/// Whether a small collective may overwrite its input before it has heard from every rank. Between
/// two ranks, a plain all-reduce writes only after the other rank's frame has been checked.
bool overwrites_input_early(const CollectiveOperation& collective) noexcept {
  const bool is_one_exchange = collective.members->size() == 2 &&
                               collective.operands.kind == CollectiveKind::all_reduce &&
                               collective.signature.reduction != RedOpType::PREMUL_SUM;
  return collective.operands.in_place && !is_one_exchange;
}

}  // namespace

// NCCL's work is ordered by its streams, and any other work must wait for it. The exchange of
// counts before a GPU collective does not touch the program's buffers.
bool HostBackend::prepare(const Collective& collective, bool has_earlier_running) {
  return !has_earlier_running || (collective->gpu && collective->next_phase);
}

void HostBackend::set_up(CollectiveTask& task) {
  const CollectiveOperation& collective = *task.collective;
  const Signature& signature = collective.signature;
  task.is_reusable = signature.variant == Signature::Variant::plain &&
                     signature.reduction < RedOpType::PREMUL_SUM && !collective.operands.is_staged;
  if (is_empty(collective.operands)) {
    return;
  }
  set_arithmetic(task.arithmetic, collective);
  task.is_chunked = collective.operands.is_staged || !is_small(collective, state_.settings);
  if (task.is_chunked) {
    task.zero_copy_heap = allows_zero_copy(collective) ? state_.heap.get() : nullptr;
    task.suits_cma = suits_cma(collective, state_.settings);
  } else {
    task.plan = plan_for(collective, task.arithmetic, Algorithm::latency, state_.settings);
    task.needs_backup = overwrites_input_early(collective);
  }
}

bool HostBackend::allows_zero_copy(const CollectiveOperation& collective) const {
  const Members& members = *collective.members;
  if (collective.operands.is_staged) {
    return collective.gpu != nullptr;
  }
  bool is_possible = suits_zero_copy(collective);
  for (int rank = 0; is_possible && rank < members.size(); ++rank) {
    is_possible = rank == members.rank() || state_.peers.shares_memory_with(members.peer(rank));
  }
  return is_possible;
}

CollectiveBackend::Next HostBackend::after_check(CollectiveTask& task) {
  CollectiveOperation& collective = *task.collective;
  if (task.check.mixes_host_and_gpu()) {
    collective.operands.is_staged = true;
    return Next::another_task;
  }
  if (!task.is_chunked) {
    return Next::done;
  }
  const Algorithm algorithm = is_small(collective, state_.settings) ? Algorithm::latency
                              : task.check.all_allow_zero_copy()    ? Algorithm::zero_copy
                                                                    : Algorithm::bandwidth;
  if (!task.plan || task.plan->algorithm != algorithm) {
    task.executor.reset();
    task.plan = plan_for(collective, task.arithmetic, algorithm, state_.settings);
  }
  return Next::run_schedule;
}

bool StagedBackend::prepare(const Collective& collective, bool has_earlier_running) {
  if (has_earlier_running || downloads_.contains(collective.get())) {
    return false;
  }
  const ConstBuffer* const factor = collective->refusal ? nullptr : collective->factor_on_gpu();
  if (factor == nullptr || collective->gpu->captured_stream()) {
    return true;
  }
  const auto on_done = [this, collective,
                        type = factor->type()](const std::optional<Error>& error) {
    downloads_.erase(collective.get());
    collective->factor = ConstBuffer(collective->gpu->downloaded.data(), 1, type);
    if (error) {
      collective->refusal = error;
      state().requests.fail(*collective, *error);
    }
    resume_(collective->context);
  };
  PeerTable& peers = state().peers;
  downloads_[collective.get()] =
      state().transfers.start(peers.connect(peers.own_id()).transport,
                              message::StartDownload{0, collective, {factor, 1}}, on_done);
  return false;
}

void StagedBackend::set_up(CollectiveTask& task) {
  if (const auto& gpu = task.collective->gpu; gpu && gpu->captured_stream()) {
    throw failure(
        ErrorCode::unsupported,
        "it cannot be captured in a CUDA graph. All ranks must be capturing, NCCL must support the "
        "collective, and the group must have run one NCCL collective before the capture");
  }
  HostBackend::set_up(task);
}

void StagedBackend::abandon(const CollectiveOperation& collective, const Error* /*error*/) {
  if (const auto download = downloads_.extract(&collective)) {
    state().transfers.cancel(download.mapped());
  }
}

}  // namespace antiphon
