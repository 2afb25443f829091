#include "actors/collectives/planner.hpp"

#include "actors/kernels/float_mode.hpp"
#include "actors/schedules/all_reduce.hpp"
#include "actors/schedules/barrier.hpp"
#include "actors/schedules/broadcast.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace antiphon {
namespace {

bool premultiplies(const Signature& signature) noexcept {
  return signature.reduction == RedOpType::PREMUL_SUM;
}

Number factor_of(const ReduceOp& reduction, DataType type) {
  const DefaultFloatMode float_mode;
  const auto* buffer = std::get_if<ConstBuffer>(&reduction.factor());
  const Number factor =
      buffer != nullptr ? Number(*buffer) : Number(std::get<double>(reduction.factor()));
  if (is_integer(type) && !factor.whole) {
    throw failure(ErrorCode::invalid_argument,
                  fmt::format("`op` has the factor {}, but {} data needs a whole number",
                              factor.real, to_string(type)));
  }
  return factor;
}

}  // namespace

Planner::Planner(int rank, int size, const Settings& settings)
    : rank_(rank),
      size_(size),
      settings_(settings),
      agreement_pattern_(barrier_schedule(rank, size)) {}

bool Planner::rides(const CollectiveOperation& collective) const noexcept {
  return collective.output.size_bytes() <= settings_.inline_bytes;
}

Operands Planner::operands(const CollectiveOperation& collective) const {
  Operands operands{.input = bytes_of(collective.input), .output = bytes_of(collective.output)};
  const Signature& signature = collective.signature;
  if (signature.kind == CollectiveKind::all_reduce) {
    const DataType type = signature.shape.type.data_type();
    operands.kernel = &find_kernel(collective.output.device(), type, signature.reduction);
    operands.divisor = signature.reduction == RedOpType::AVG ? size_ : 1;
    if (premultiplies(signature)) {
      operands.factor = factor_of(collective.reduction, type);
    }
  }
  return operands;
}

const Schedule& Planner::schedule(const Signature& signature, Carriage carriage) {
  const std::tuple key{signature.kind, carriage, signature.root, premultiplies(signature)};
  const auto found = schedules_.find(key);
  return found != schedules_.end()
             ? found->second
             : schedules_.emplace(key, build(signature, carriage)).first->second;
}

Schedule Planner::build(const Signature& signature, Carriage carriage) const {
  switch (signature.kind) {
    case CollectiveKind::broadcast:
      return carriage == Carriage::riding ? doubling_broadcast(rank_, size_, signature.root)
                                          : tree_broadcast(rank_, size_, signature.root);
    case CollectiveKind::all_reduce:
      return all_reduce_schedule(rank_, size_,
                                 carriage == Carriage::riding    ? AllReduceAlgorithm::doubling
                                 : carriage == Carriage::copying ? AllReduceAlgorithm::halving
                                                                 : AllReduceAlgorithm::lending,
                                 premultiplies(signature));
    case CollectiveKind::barrier: break;
  }
  return agreement_pattern_;
}

Pipeline Planner::pipeline(const Signature& signature, const Operands& operands,
                           Carriage carriage) const noexcept {
  if (carriage == Carriage::riding) {
    return {operands.units(), 1};
  }
  const bool lends = carriage == Carriage::lending;
  // A loan passes through no slot, so it can be as large as a frame can, should it have to be
  // copied.
  const std::size_t chunk_bytes = (lends ? 2 : 1) * settings_.chunk_bytes;
  if (signature.kind == CollectiveKind::broadcast) {
    return {lends ? chunk_bytes : one_way_chunk_bytes(operands.output.size(), settings_), 4};
  }
  // The segment is such that its largest frame is one chunk.
  const bool partials_travel = size_ > 2 || premultiplies(signature);
  const bool halves_first = size_ > 2 || lends;
  const std::size_t units = std::max<std::size_t>(
      1, chunk_bytes / operands.unit_bytes(partials_travel ? Form::partial : Form::element));
  return {halves_first ? 2 * units : units, halves_first ? 4U : 2U};
}

}  // namespace antiphon
