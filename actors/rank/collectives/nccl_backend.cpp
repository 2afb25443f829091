#include "actors/rank/collectives/nccl_backend.hpp"

#include "actors/algorithms/collective_traits.hpp"
#include "actors/operations/nccl_types.hpp"
#include "actors/rank/collectives/planning.hpp"
#include "runtime/kernels/float_mode.hpp"

#include <algorithm>
#include <cstddef>
#include <limits>

namespace antiphon {
namespace {

/// Is proposed in place of a sequence number, if the communicator has been aborted since the first
/// round. The handshake then starts again.
constexpr std::uint64_t veto = std::numeric_limits<std::uint64_t>::max();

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
template <class T>
void gather_in_round(CollectiveTask& task, Operands& operands, std::vector<T>& all, const T& own) {
  static_assert(sizeof(T) * max_ranks / 2 <= max_body_bytes, "a frame speaks for half the ranks");
  const Members& members = task.members;
  all.assign(static_cast<std::size_t>(members.size()), own);
  task.operands = &operands;
  operands = internal_operands(CollectiveKind::all_gather,
                               all[static_cast<std::size_t>(members.rank())], all, members.size());
  task.arithmetic.units_per_element = sizeof(T);
  task.plan = Plan{&members.schedule({.kind = CollectiveKind::all_gather}), Algorithm::latency,
                   max_body_bytes, 1};
}

CommunicatorKey communicator_key_of(const CollectiveOperation& collective) {
  return {collective.base_context, collective.members->shared_from_this()};
}

}  // namespace

void NcclBackend::set_up(CollectiveTask& task) {
  const Collective collective = share(*task.collective);
  auto& handshake = handshakes_[collective.get()];
  if (!handshake) {
    handshake = std::make_shared<Handshake>();
  }
  task.operands_owner = handshake;
  task.check.set_device_memory();
  if (!handshake->info) {
    gather_in_round(task, handshake->operands, handshake->gpus,
                    nccl_can_run(*collective)
                        ? launches_.gpu_info(*collective, communicator_key_of(*collective))
                        : GpuInfo());
    return;
  }
  if (launches_.is_current(*handshake->info)) {
    handshake->launch =
        launches_.start({*handshake->info, collective, 0, host_factor_bits(*collective), nullptr},
                        std::bind_front(&NcclBackend::on_launch_done, this, collective));
  }
  gather_in_round(task, handshake->operands, handshake->sequences,
                  handshake->launch ? handshake->launch->sequence() : veto);
}

CollectiveBackend::Next NcclBackend::after_check(CollectiveTask& task) {
  CollectiveOperation& collective = *task.collective;
  Handshake& handshake = *handshakes_.at(&collective);
  if (!task.check.mixes_host_and_gpu()) {
    if (handshake.info) {
      return after_sequences(collective, handshake);
    }
    handshake.info = launches_.agree(communicator_key_of(collective), handshake.gpus);
  }
  if (task.check.mixes_host_and_gpu() || !handshake.info) {
    abandon(collective, nullptr);
    collective.operands.is_staged = true;
  }
  return Next::another_task;
}

CollectiveBackend::Next NcclBackend::after_sequences(CollectiveOperation& collective,
                                                     Handshake& handshake) {
  if (const std::uint64_t sequence = std::ranges::max(handshake.sequences); sequence != veto) {
    expect(handshake.launch != nullptr, "a veto has been lost");
    handshake.launch->decide(sequence);
    return Next::detached;
  }
  if (handshake.launch && handshake.launch->is_interrupted()) {
    collective.interruption = handshake.launch->interruption();
  }
  abandon(collective, nullptr);
  return Next::another_task;
}

void NcclBackend::on_launch_done(const Collective& collective, const std::optional<Error>& error) {
  handshakes_.erase(collective.get());
  on_done_(collective, error);
}

bool NcclBackend::is_committed(const CollectiveOperation& collective) const {
  const auto found = handshakes_.find(&collective);
  return found != handshakes_.end() && found->second->launch != nullptr;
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
