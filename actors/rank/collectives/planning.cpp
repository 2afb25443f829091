#include "actors/rank/collectives/planning.hpp"

#include "actors/algorithms/collective_traits.hpp"
#include "actors/protocol/codec.hpp"
#include "runtime/kernels/float_mode.hpp"
#include "runtime/kernels/identity.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace antiphon {
namespace {

// These raise the size up to which a collective is small. The bandwidth algorithm takes more
// rounds, and a step for each block. On TCP, its extra exchange doubles the time at 8 KiB
// (`antiphon-bench --ops all_reduce`).
constexpr int network_small_factor = 4;
constexpr int blocks_per_small_factor = 8;
/// Above this many ranks the size limit is halved, since doubling sends all data in each round.
constexpr int max_ranks_for_full_factor = 4;
/// Signature frames have no flow control, and any number of keys may be in use. So their frames can
/// pile up at a receiver.
constexpr std::size_t max_keyed_factor = network_small_factor;

// If all ranks send to one, their early chunks add up, so chunks are smaller. These are not tuned.
constexpr std::size_t chunks_for_all_senders = 16;
constexpr std::size_t max_chunk_divisor = 8;

/// A zero-copy chunk that is not reduced is this many times as large as one that is copied.
constexpr std::size_t zero_copy_chunk_factor = 8;

// The segments in flight. If all ranks both send and receive, none is idle, and more segments would
// only crowd the cache (`antiphon-bench --ops all_reduce,broadcast --sizes 64K,1M,16M`).
constexpr std::size_t exchange_window = 2;
constexpr std::size_t usual_window = 4;

/// How many ranks' values are in this rank's result.
int contributors(CollectiveKind kind, const Members& members) noexcept {
  switch (kind) {
    case CollectiveKind::scan: return members.rank() + 1;
    case CollectiveKind::exclusive_scan: return members.rank();
    default: return members.size();
  }
}

/// The kind of links between the members of a group.
enum class Links : std::uint8_t { shared_memory, mixed, network };

Links links_of(const Members& members, const Settings& settings) noexcept {
  if (settings.transport == TransportKind::mpi || settings.transport == TransportKind::tcp) {
    return Links::network;
  }
  return members.host_count() == 1                ? Links::shared_memory
         : members.host_count() == members.size() ? Links::network
                                                  : Links::mixed;
}

/// Up to which multiple of `inline_bytes` the algorithm with the fewest rounds is the fastest. It
/// is 0 if that algorithm gains nothing, since it sends much more data.
std::size_t doubling_factor(CollectiveKind kind, int size, bool is_one_host,
                            const Settings& settings) noexcept {
  const std::size_t full = settings.doubling_factor;
  if (size == 2) {
    // Data that goes one way is faster in chunks, which the two ranks copy at the same time.
    return traits_of(kind).is_one_way ? full / 2 : full;
  }
  if (kind == CollectiveKind::all_reduce && is_one_host) {
    return size > max_ranks_for_full_factor ? full / 2 : full;
  }
  return 0;
}

/// Whether no frame has more than half a segment.
bool halves_first(const ScheduleKey& key, const Members& members) noexcept {
  const bool halves = members.size() > 2 || key.halves_top_level;
  return key.kind == CollectiveKind::all_reduce ? halves && members.hosts_are_subtrees()
                                                : key.kind == CollectiveKind::reduce && halves;
}

/// The most bytes in one frame.
std::size_t frame_bytes_for(const CollectiveOperation& collective, bool is_zero_copy, Links links,
                            const Settings& settings) {
  const Operands& operands = collective.operands;
  const Members& members = *collective.members;
  // A zero-copy chunk needs no slot of the ring. In a reduction it must still fit a frame, since
  // partial results are copied.
  if (is_zero_copy && !reduces(operands.kind)) {
    return zero_copy_chunk_factor * settings.chunk_bytes;
  }
  const std::size_t most = links == Links::network                 ? settings.network_chunk_bytes
                           : links == Links::mixed || is_zero_copy ? 2 * settings.chunk_bytes
                                                                   : settings.chunk_bytes;
  if (operands.kind == CollectiveKind::all_reduce && members.hosts_are_subtrees()) {
    // Both ends of each link are busy anyway. Two ranks refill their slots, which should stay
    // cached.
    return links == Links::shared_memory && members.size() == 2 && !is_zero_copy ? most / 2 : most;
  }
  const bool all_send = operands.input.blocks.blocks() > 1 || operands.output.blocks.blocks() > 1;
  const auto senders = static_cast<std::size_t>(all_send ? members.size() : 1);
  const std::size_t share = std::max(chunks_for_all_senders * settings.chunk_bytes / senders,
                                     settings.chunk_bytes / max_chunk_divisor);
  // On a network link, the receiver reads the start of a frame while the sender writes the rest.
  // Smaller chunks help there only if the receiver works on them, or passes them on.
  const bool is_streamed =
      links == Links::network && members.size() == 2 && !reduces(operands.kind);
  return std::min(share,
                  is_zero_copy || is_streamed
                      ? most
                      : one_way_chunk_bytes(operands.largest_block * operands.type.size(), most));
}

}  // namespace

Number factor_of(const ReduceOp::Factor& given, DataType type) {
  const DefaultFloatMode float_mode;
  const Number factor = Number::of(given);
  if (is_integer(type) && !factor.whole) {
    throw failure(ErrorCode::invalid_argument,
                  fmt::format("`op` has the factor {}, but {} data needs a whole number",
                              factor.real, to_string(type)));
  }
  return factor;
}

void set_arithmetic(Arithmetic& arithmetic, const CollectiveOperation& collective) {
  const Operands& operands = collective.operands;
  const std::size_t element_bytes = operands.type.size();
  const RedOpType op = collective.signature.reduction;
  if (!reduces(operands.kind)) {
    arithmetic.units_per_element = element_bytes;
  } else if (collective.custom_operands) {
    arithmetic.custom = collective.custom_operands.get();
    arithmetic.unit_bytes = {element_bytes, element_bytes};
  } else {
    const DataType type = operands.type.data_type();
    arithmetic.kernel = &find_kernel(type, op);
    arithmetic.type = type;
    arithmetic.op = op;
    arithmetic.unit_bytes = arithmetic.kernel->sizes;
    arithmetic.units_per_element = element_bytes == arithmetic.bytes(Form::element) ? 1 : 2;
    if (operands.kind == CollectiveKind::exclusive_scan) {
      arithmetic.identity = identity_pattern(type, op);
    }
    if (op == RedOpType::AVG) {
      const Members& members = *collective.members;
      arithmetic.scaling =
          Scaling::of_average(type, contributors(operands.kind, members), members.size());
    } else if (op == RedOpType::PREMUL_SUM) {
      arithmetic.factor = factor_of(collective.factor, type);
    }
  }
}

bool is_small(const CollectiveOperation& collective, const Settings& settings) noexcept {
  const Operands& operands = collective.operands;
  const bool all_to_all = operands.kind == CollectiveKind::all_to_all;
  const int blocks = std::max(operands.input.blocks.blocks(), operands.output.blocks.blocks());
  const std::size_t elements =
      all_to_all ? operands.largest_block * static_cast<std::size_t>(blocks)
                 : std::max(operands.input.blocks.total(), operands.output.blocks.total());
  const bool is_one_host = links_of(*collective.members, settings) == Links::shared_memory;
  auto factor = static_cast<std::size_t>(
      std::max(blocks / blocks_per_small_factor, is_one_host ? 1 : network_small_factor));
  const std::size_t doubling =
      doubling_factor(operands.kind, collective.members->size(), is_one_host, settings);
  factor = std::max(factor, collective.key ? std::min(doubling, max_keyed_factor) : doubling);
  // The partial results must fit a frame. An 8-bit average has 32-bit partial sums.
  const bool quadruples =
      collective.signature.reduction == RedOpType::AVG && operands.type.size() == 1;
  return elements * operands.type.size() <=
         std::min(settings.inline_bytes * factor, max_inline_bytes / (quadruples ? 2 : 1));
}

bool suits_zero_copy(const CollectiveOperation& collective) noexcept {
  const CollectiveKind kind = collective.operands.kind;
  // In place, each of two ranks would write cache lines that the other has just read. Swapping
  // slots moves a third fewer lines, and is never slower (`antiphon-bench --ops all_reduce
  // --buffers shared`).
  const bool is_pairwise = kind == CollectiveKind::all_reduce && collective.members->size() == 2;
  return !collective.operands.in_place || (!is_pairwise && traits_of(kind).is_zero_copy_in_place);
}

// The sender's and the receiver's copies run at the same time, and usually beat the kernel's single
// copy. The kernel wins only if each rank's buffers are slightly larger than its core's cache
// (`antiphon-bench --ops all_to_all,all_gather,broadcast --sizes 256K,1M,4M,16M`).
bool suits_cma(const CollectiveOperation& collective, const Settings& settings) noexcept {
  const Operands& operands = collective.operands;
  const std::size_t block_bytes = operands.largest_block * operands.type.size();
  return operands.kind == CollectiveKind::all_to_all &&
         block_bytes >= zero_copy_chunk_factor * settings.chunk_bytes &&
         block_bytes * static_cast<std::size_t>(collective.members->size()) < cached_bytes;
}

Plan plan_for(const CollectiveOperation& collective, const Arithmetic& arithmetic,
              Algorithm algorithm, const Settings& settings) {
  const Operands& operands = collective.operands;
  const Members& members = *collective.members;
  const bool premultiplies = collective.signature.reduction == RedOpType::PREMUL_SUM;
  ScheduleKey key{operands.kind, algorithm, premultiplies, operands.uneven, false, operands.root};
  if (algorithm == Algorithm::latency) {
    return {&members.schedule(key), algorithm, max_body_bytes, 1};
  }

  const bool is_zero_copy = algorithm == Algorithm::zero_copy;
  const Links links = links_of(members, settings);
  const std::size_t frame_bytes = frame_bytes_for(collective, is_zero_copy, links, settings);
  // Only TCP has frames long enough to repay the extra round. It also receives results in place.
  const bool is_long = frame_bytes > 2 * settings.chunk_bytes &&
                       operands.largest_block * operands.type.size() >= frame_bytes / 2;
  key.halves_top_level = operands.kind == CollectiveKind::all_reduce && (is_zero_copy || is_long);

  // The segment is such that its largest frame is one chunk.
  const Form widest = members.size() > 2 || premultiplies ? Form::partial : Form::element;
  const std::size_t units = std::max<std::size_t>(1, frame_bytes / arithmetic.bytes(widest));
  const std::size_t pieces = halves_first(key, members) ? 2 : 1;
  const CollectiveTraits& traits = traits_of(operands.kind);
  const bool is_exchange =
      links == Links::shared_memory
          ? !traits.has_root && !traits.is_one_way
          : operands.kind == CollectiveKind::all_reduce && members.size() == 2 && pieces == 1;
  const std::size_t window = links == Links::mixed || operands.is_staged ? Plan::max_window
                             : is_exchange                               ? exchange_window
                                                                         : usual_window;
  return {&members.schedule(key), algorithm, pieces * units, window};
}

}  // namespace antiphon
