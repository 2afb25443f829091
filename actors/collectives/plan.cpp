#include "actors/collectives/plan.hpp"

#include "actors/kernels/float_mode.hpp"
#include "actors/routing/job.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace antiphon {
namespace {

Number factor_of(const ReduceOp::Factor& given, DataType type) {
  const DefaultFloatMode float_mode;
  const auto* buffer = std::get_if<ConstBuffer>(&given);
  const Number factor = buffer != nullptr ? Number(*buffer) : Number(std::get<double>(given));
  if (is_integer(type) && !factor.whole) {
    throw failure(ErrorCode::invalid_argument,
                  fmt::format("`op` has the factor {}, but {} data needs a whole number",
                              factor.real, to_string(type)));
  }
  return factor;
}

/// How many ranks' values are in this rank's result.
int contributors(Flow flow, const Team& team) noexcept {
  switch (flow) {
    case Flow::scan: return team.rank() + 1;
    case Flow::exclusive_scan: return team.rank();
    default: return team.size();
  }
}

bool uses_network(const Team& team, const Settings& settings) noexcept {
  return team.spans_hosts() || settings.transport == TransportKind::mpi ||
         settings.transport == TransportKind::tcp;
}

/// Whether no frame has more than half a segment.
bool halves_first(Flow flow, Algorithm algorithm, const Team& team) noexcept {
  if (flow == Flow::all_reduce) {
    return algorithm == Algorithm::lending || (team.size() > 2 && team.hosts_follow_the_tree());
  }
  return flow == Flow::reduce && team.size() > 2;
}

/// The most bytes in one frame.
std::size_t frame_bytes_for(const CollectiveOperation& collective, bool lends,
                            const Settings& settings) {
  const Operands& operands = collective.operands;
  const Team& team = *collective.team;
  // Where every rank may send to one, their early chunks add up.
  const bool all_send = operands.input.blocks.blocks() > 1 || operands.output.blocks.blocks() > 1;
  const auto crowding = static_cast<std::size_t>(all_send ? std::clamp(team.size() / 16, 1, 8) : 1);
  // A loan passes through no slot, and each frame on a network costs system calls.
  if (lends || uses_network(team, settings)) {
    return 2 * settings.chunk_bytes / crowding;
  }
  return one_way_chunk_bytes(operands.largest_block * operands.type.size(), settings) / crowding;
}

}  // namespace

Arithmetic arithmetic_for(const std::shared_ptr<CollectiveOperation>& collective) {
  const Operands& operands = collective->operands;
  const std::size_t element_bytes = operands.type.size();
  const RedOpType op = collective->signature.reduction;
  Arithmetic arithmetic;
  if (!reduces(operands.flow)) {
    arithmetic.units_per_element = element_bytes;
  } else if (collective->errand) {
    arithmetic.errand = {collective, collective->errand.get()};
    arithmetic.unit_bytes = {element_bytes, element_bytes};
  } else {
    const DataType type = operands.type.data_type();
    arithmetic.kernel = &find_kernel(Device(), type, op);
    arithmetic.unit_bytes = arithmetic.kernel->sizes;
    arithmetic.units_per_element = element_bytes == arithmetic.bytes(Form::element) ? 1 : 2;
    if (operands.flow == Flow::exclusive_scan) {
      arithmetic.identity = Identity(type, op);
    }
    if (op == RedOpType::AVG) {
      arithmetic.divisor = contributors(operands.flow, *collective->team);
    } else if (op == RedOpType::PREMUL_SUM) {
      arithmetic.factor = factor_of(collective->factor, type);
    }
  }
  return arithmetic;
}

bool is_small(const CollectiveOperation& collective, const Settings& settings) noexcept {
  const Operands& operands = collective.operands;
  const bool all_to_all = operands.flow == Flow::all_to_all;
  const int blocks = std::max(operands.input.blocks.blocks(), operands.output.blocks.blocks());
  const std::size_t elements =
      all_to_all ? operands.largest_block * static_cast<std::size_t>(blocks)
                 : std::max(operands.input.blocks.total(), operands.output.blocks.total());
  // The other algorithm takes a turn for each block.
  const auto patience = static_cast<std::size_t>(std::max(blocks / 8, 1));
  // An all-to-all's frames hold up to four times its blocks, when the size is odd.
  const std::size_t most = all_to_all ? max_body_bytes / 8 : max_inline_bytes;
  return elements * operands.type.size() <= std::min(settings.inline_bytes * patience, most);
}

bool may_lend(const Operands& operands) noexcept {
  const Flow flow = operands.flow;
  return !operands.in_place ||
         (flow != Flow::all_to_all && flow != Flow::scan && flow != Flow::exclusive_scan);
}

Plan plan_for(const CollectiveOperation& collective, const Arithmetic& arithmetic,
              Algorithm algorithm, const Settings& settings) {
  const Operands& operands = collective.operands;
  const Team& team = *collective.team;
  const bool premultiplies = collective.signature.reduction == RedOpType::PREMUL_SUM;
  const Script& script =
      team.script({operands.flow, algorithm, premultiplies, operands.uneven, operands.root});
  if (algorithm == Algorithm::latency) {
    return {script, algorithm, max_body_bytes, 1};
  }

  const bool lends = algorithm == Algorithm::lending;
  const bool network = uses_network(team, settings);
  const bool all_reduce = operands.flow == Flow::all_reduce;
  const std::size_t frame_bytes = all_reduce && !lends && !network
                                      ? settings.chunk_bytes
                                      : frame_bytes_for(collective, lends, settings);
  const Form widest = team.size() > 2 || premultiplies ? Form::partial : Form::element;
  const std::size_t units = std::max<std::size_t>(1, frame_bytes / arithmetic.bytes(widest));
  // The segment is such that its largest frame is one chunk.
  const std::size_t pieces = halves_first(operands.flow, algorithm, team) ? 2 : 1;
  const std::size_t window = network ? Plan::max_window : all_reduce && pieces == 1 ? 2 : 4;
  return {script, algorithm, pieces * units, window};
}

}  // namespace antiphon
