#include "actors/collectives/plan.hpp"

#include "actors/routing/job.hpp"
#include "runtime/kernels/float_mode.hpp"
#include "runtime/kernels/identity.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace antiphon {
namespace {

// The other algorithm takes more rounds, and a turn for each block. On TCP, its extra exchange
// doubled the time at 8 KiB (`antiphon-bench --ops all_reduce`). So these raise what is small.
constexpr int network_patience = 4;
constexpr int blocks_per_patience = 8;

/// Where every rank may send to one, their early chunks add up. These bounds on that are not tuned.
constexpr std::size_t chunks_for_all_senders = 16;
constexpr std::size_t most_cuts_of_a_chunk = 8;

// The segments in flight (`antiphon-bench --ops all_reduce,broadcast --sizes 64K,1M,16M`).
constexpr std::size_t swapping_window = 2;
constexpr std::size_t usual_window = 4;

/// How many ranks' values are in this rank's result.
int contributors(CollectiveKind kind, const Members& team) noexcept {
  switch (kind) {
    case CollectiveKind::scan: return team.rank() + 1;
    case CollectiveKind::exclusive_scan: return team.rank();
    default: return team.size();
  }
}

/// What joins the members of a group.
enum class Links : std::uint8_t { shared_memory, mixed, network };

Links links_of(const Members& team, const Settings& settings) noexcept {
  if (settings.transport == TransportKind::mpi || settings.transport == TransportKind::tcp) {
    return Links::network;
  }
  return team.host_count() == 1             ? Links::shared_memory
         : team.host_count() == team.size() ? Links::network
                                            : Links::mixed;
}

/// Whether the fewest rounds are the fastest way well beyond `inline_bytes`.
bool doubling_stays_ahead(CollectiveKind kind, int size, bool is_near) noexcept {
  switch (kind) {
    case CollectiveKind::all_reduce: return is_near || size == 2;
    case CollectiveKind::reduce:
    case CollectiveKind::all_gather:
    case CollectiveKind::gather: return is_near && size == 2;
    default: return false;
  }
}

/// Whether no frame has more than half a segment.
bool halves_first(const ScheduleKey& key, const Members& team) noexcept {
  const bool halves = team.size() > 2 || key.halves_all;
  return key.kind == CollectiveKind::all_reduce ? halves && team.hosts_follow_the_tree()
                                                : key.kind == CollectiveKind::reduce && halves;
}

/// The most bytes in one frame.
std::size_t frame_bytes_for(const CollectiveOperation& collective, bool lends, Links links,
                            const Settings& settings) {
  const Operands& operands = collective.operands;
  const Members& team = *collective.team;
  // A loan passes through no slot, so it can be as large as a frame can, should it have to be
  // copied.
  const std::size_t most = links == Links::network          ? settings.network_chunk_bytes
                           : links == Links::mixed || lends ? 2 * settings.chunk_bytes
                                                            : settings.chunk_bytes;
  if (operands.kind == CollectiveKind::all_reduce && team.hosts_follow_the_tree()) {
    // Both ends of each link are busy anyway. Two ranks refill their slots, which should stay
    // cached.
    return links == Links::shared_memory && team.size() == 2 && !lends ? most / 2 : most;
  }
  const bool all_send = operands.input.blocks.blocks() > 1 || operands.output.blocks.blocks() > 1;
  const auto senders = static_cast<std::size_t>(all_send ? team.size() : 1);
  const std::size_t share = std::max(chunks_for_all_senders * settings.chunk_bytes / senders,
                                     settings.chunk_bytes / most_cuts_of_a_chunk);
  return std::min(
      share,
      lends ? most : one_way_chunk_bytes(operands.largest_block * operands.type.size(), most));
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

Arithmetic arithmetic_for(const std::shared_ptr<CollectiveOperation>& collective) {
  const Operands& operands = collective->operands;
  const std::size_t element_bytes = operands.type.size();
  const RedOpType op = collective->signature.reduction;
  Arithmetic arithmetic;
  if (!reduces(operands.kind)) {
    arithmetic.units_per_element = element_bytes;
  } else if (collective->errand) {
    arithmetic.with_errand = collective;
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
      const Members& team = *collective->team;
      arithmetic.scaling =
          Scaling::of_average(type, contributors(operands.kind, team), team.size());
    } else if (op == RedOpType::PREMUL_SUM) {
      arithmetic.factor = factor_of(collective->factor, type);
    }
  }
  return arithmetic;
}

bool is_small(const CollectiveOperation& collective, const Settings& settings) noexcept {
  const Operands& operands = collective.operands;
  const bool all_to_all = operands.kind == CollectiveKind::all_to_all;
  const int blocks = std::max(operands.input.blocks.blocks(), operands.output.blocks.blocks());
  const std::size_t elements =
      all_to_all ? operands.largest_block * static_cast<std::size_t>(blocks)
                 : std::max(operands.input.blocks.total(), operands.output.blocks.total());
  const bool is_near = links_of(*collective.team, settings) == Links::shared_memory;
  auto patience = static_cast<std::size_t>(
      std::max(blocks / blocks_per_patience, is_near ? 1 : network_patience));
  // Not with a key: votes are outside flow control, and any number of keys may have one under way.
  if (!collective.key && doubling_stays_ahead(operands.kind, collective.team->size(), is_near)) {
    patience = settings.doubling_factor;
  }
  // The partial results must fit a frame. An 8-bit average has 32-bit partial sums.
  const bool quadruples =
      collective.signature.reduction == RedOpType::AVG && operands.type.size() == 1;
  return elements * operands.type.size() <=
         std::min(settings.inline_bytes * patience, max_inline_bytes / (quadruples ? 2 : 1));
}

bool may_lend(const CollectiveOperation& collective) noexcept {
  const CollectiveKind kind = collective.operands.kind;
  // Each would write lines that the other has just read. Swapping slots moves a third fewer, and is
  // never slower (`antiphon-bench --ops all_reduce --buffers shared`).
  const bool swaps = kind == CollectiveKind::all_reduce && collective.team->size() == 2;
  return !collective.operands.in_place ||
         (!swaps && kind != CollectiveKind::all_to_all && kind != CollectiveKind::scan &&
          kind != CollectiveKind::exclusive_scan);
}

Plan plan_for(const CollectiveOperation& collective, const Arithmetic& arithmetic,
              Algorithm algorithm, const Settings& settings) {
  const Operands& operands = collective.operands;
  const Members& team = *collective.team;
  const bool premultiplies = collective.signature.reduction == RedOpType::PREMUL_SUM;
  ScheduleKey key{operands.kind, algorithm, premultiplies, operands.uneven, false, operands.root};
  if (algorithm == Algorithm::latency) {
    return {team.script(key), algorithm, max_body_bytes, 1};
  }

  const bool lends = algorithm == Algorithm::lending;
  const Links links = links_of(team, settings);
  const std::size_t frame_bytes = frame_bytes_for(collective, lends, links, settings);
  // The extra round pays on TCP, which alone has frames so long, and receives results in place.
  const bool is_long = frame_bytes > 2 * settings.chunk_bytes &&
                       operands.largest_block * operands.type.size() >= frame_bytes / 2;
  key.halves_all = operands.kind == CollectiveKind::all_reduce && (lends || is_long);

  // The segment is such that its largest frame is one chunk.
  const Form widest = team.size() > 2 || premultiplies ? Form::partial : Form::element;
  const std::size_t units = std::max<std::size_t>(1, frame_bytes / arithmetic.bytes(widest));
  const std::size_t pieces = halves_first(key, team) ? 2 : 1;
  const bool only_swaps =
      operands.kind == CollectiveKind::all_reduce && team.size() == 2 && pieces == 1;
  const std::size_t window = links == Links::mixed || operands.is_staged ? Plan::max_window
                             : only_swaps                                ? swapping_window
                                                                         : usual_window;
  return {team.script(key), algorithm, pieces * units, window};
}

}  // namespace antiphon
