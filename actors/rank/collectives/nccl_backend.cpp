#include "actors/rank/collectives/nccl_backend.hpp"

#include "actors/algorithms/collective_traits.hpp"
#include "actors/operations/nccl_types.hpp"
#include "actors/rank/collectives/planning.hpp"
#include "runtime/kernels/float_mode.hpp"

#include <algorithm>
#include <cstddef>

namespace antiphon {
namespace {

bool nccl_can_run(const CollectiveOperation& collective) noexcept {
  const CollectiveTraits& traits = traits_of(collective.operands.kind);
  if (!traits.reduces || !traits.has_nccl_call) {
    return traits.has_nccl_call;
  }
  const RedOpType op = collective.signature.reduction;
  const DataType type = real_type_of(collective.operands.type);
  const ConstBuffer* const factor = collective.factor_on_gpu();
  const bool can_read_factor = factor == nullptr || factor->type() == type ||
                               (is_floating(type) && is_floating(factor->type()));
  // For a single rank, NCCL up to 2.29.3 leaves the last elements of some counts unscaled.
  const bool can_scale =
      collective.members->size() > 1 || (op != RedOpType::AVG && op != RedOpType::PREMUL_SUM);
  // NCCL's sum within an average of integers wraps, and its MIN and MAX drop a NaN.
  const bool is_exact =
      is_floating(type) ? op != RedOpType::MIN && op != RedOpType::MAX : op != RedOpType::AVG;
  return is_exact && nccl_type_of(type) && nccl_op_of(op, type) && can_read_factor && can_scale &&
         !(is_floating(type) && collective.is_reproducible);
}

/// The factor of a PREMUL_SUM as a number of the data's type, in the low bytes. It is 0 unless the
/// factor is on the host. Throws `Error` if the factor does not suit the type.
std::uint64_t host_factor_bits(const CollectiveOperation& collective) {
  if (collective.signature.reduction != RedOpType::PREMUL_SUM ||
      collective.factor_on_gpu() != nullptr) {
    return 0;
  }
  const DataType type = real_type_of(collective.operands.type);
  const Number factor = factor_of(collective.factor, type);
  const DefaultFloatMode float_mode;
  return is_integer(type) ? factor.whole.value_or(0) : bits_of_real(type, factor.real);
}

/// Makes `task` an all-gather of `own` into `all`. `operands` must outlive the task.
void gather_infos(CollectiveTask& task, Operands& operands, std::vector<GpuInfo>& all,
                  const GpuInfo& own) {
  static_assert(sizeof own * max_ranks / 2 <= max_body_bytes,
                "a frame must hold the infos of half the ranks");
  const Members& members = task.members;
  all.assign(static_cast<std::size_t>(members.size()), own);
  task.operands = &operands;
  operands = internal_operands(CollectiveKind::all_gather,
                               all[static_cast<std::size_t>(members.rank())], all, members.size());
  task.arithmetic.units_per_element = sizeof own;
  task.plan = Plan{&members.schedule({.kind = CollectiveKind::all_gather}), Algorithm::latency,
                   max_body_bytes, 1};
}

std::vector<int> ranks_on_gpu_of(int own_rank, const std::vector<GpuInfo>& infos) {
  std::vector<int> ranks;
  for (int rank = 0; const GpuInfo& info : infos) {
    if (rank != own_rank && info.gpu == infos[static_cast<std::size_t>(own_rank)].gpu) {
      ranks.push_back(rank);
    }
    ++rank;
  }
  return ranks;
}

CommunicatorKey communicator_key_of(const CollectiveOperation& collective) {
  return {collective.base_context, collective.members->shared_from_this()};
}

}  // namespace

void NcclBackend::set_up(CollectiveTask& task) {
  const Collective collective = share(*task.collective);
  const CommunicatorKey key = communicator_key_of(*collective);
  const std::uint64_t host_factor = host_factor_bits(*collective);
  const auto handshake = handshakes_[collective.get()] = std::make_shared<Handshake>();
  GpuInfo own = launches_.communicators().own_info(*collective, key);
  if (own.can_use_nccl != 0 && nccl_can_run(*collective)) {
    handshake->launch =
        launches_.propose({.info = {key}, .operation = collective, .host_factor = host_factor},
                          std::bind_front(&NcclBackend::on_launch_done, this, collective));
    own.proposal = handshake->launch->proposal();
  } else {
    own.can_use_nccl = 0;
  }
  task.operands_owner = handshake;
  task.check.set_device_memory();
  gather_infos(task, handshake->operands, handshake->infos, own);
}

CollectiveBackend::Next NcclBackend::after_check(CollectiveTask& task) {
  CollectiveOperation& collective = *task.collective;
  const Handshake& handshake = *handshakes_.at(&collective);
  std::optional<LaunchInfo> info;
  if (!task.check.mixes_host_and_gpu()) {
    info = CommunicatorTable::agree(communicator_key_of(collective), handshake.infos);
    collective.gpu->ranks_on_same_gpu = ranks_on_gpu_of(task.members.rank(), handshake.infos);
  }
  if (!info) {
    abandon(collective, nullptr);
    collective.operands.is_staged = true;
    return Next::another_task;
  }
  expect(handshake.launch != nullptr, "a peer has altered this rank's GPU information");
  std::vector<std::uint64_t> proposals(handshake.infos.size());
  std::ranges::transform(handshake.infos, proposals.begin(), &GpuInfo::proposal);
  handshake.launch->check_members(proposals);
  handshake.launch->set_info(*info);
  handshake.launch->decide(std::move(proposals));
  return info->is_connect_only ? Next::another_task : Next::detached;
}

// After an attempt to connect, whatever its outcome, the next handshake shows how to go on.
void NcclBackend::on_launch_done(const Collective& collective, const std::optional<Error>& error) {
  const auto handshake = handshakes_.extract(collective.get());
  handshake.mapped()->launch->info().is_connect_only ? resume_(collective->context)
                                                     : on_done_(collective, error);
}

void NcclBackend::interrupt(const CollectiveOperation& collective, const Error& error) {
  handshakes_.at(&collective)->launch->interrupt(error);
}

void NcclBackend::abandon(const CollectiveOperation& collective, const Error* error) {
  const auto handshake = handshakes_.extract(&collective);
  if (Launch* const launch = handshake ? handshake.mapped()->launch.get() : nullptr) {
    if (error != nullptr) {
      launch->fail(*error);
    }
    launch->abandon();
  }
}

}  // namespace antiphon
