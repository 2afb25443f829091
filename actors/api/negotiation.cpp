#include "actors/api/negotiation.hpp"

#include "actors/api/operands.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace antiphon {
namespace {

using CountList = std::vector<std::size_t>;

/// Puts an exchange of counts before the collective. `apply(operands, received)` then completes its
/// operands.
template <class Apply>
void exchange_first(CollectiveOperation& collective, CollectiveKind kind, CountList own,
                    std::size_t per_rank, Apply apply) {
  struct Exchange {
    CountList own;
    CountList received;
    Operands data;
  };
  const int size = collective.members->size();
  const auto exchange = std::make_shared<Exchange>(
      Exchange{std::move(own), CountList(per_rank * static_cast<std::size_t>(size)),
               std::move(collective.operands)});
  collective.signature.variant = Signature::Variant::negotiated;
  collective.signature.shape.count = collective.signature.digest = 0;
  collective.operands = internal_operands(kind, exchange->own, exchange->received, size);
  collective.next_phase = [exchange, apply](CollectiveOperation& next) {
    next.operands = std::move(exchange->data);
    next.operands.uneven = true;
    apply(next.operands, exchange->received);
    return true;
  };
}

[[noreturn]] void throw_count_mismatch(bool receives, std::size_t own, int rank,
                                       std::size_t theirs) {
  throw failure(
      ErrorCode::mismatch,
      fmt::format("`{}` has the count {} for rank {}, but that rank {} {}",
                  receives ? "output" : "input", own, rank, receives ? "sends" : "expects", theirs),
      {rank});
}

}  // namespace

void negotiate_with_root(CollectiveOperation& collective) {
  const bool gathers = collective.operands.kind == CollectiveKind::gather;
  const bool is_root = collective.members->rank() == collective.operands.root;
  const Operand& part = gathers ? collective.operands.input : collective.operands.output;
  exchange_first(collective, CollectiveKind::all_gather, {part.blocks.total()}, 1,
                 [=](Operands& operands, const CountList& counts) {
                   Partition& blocks = (gathers ? operands.output : operands.input).blocks;
                   for (int rank = 0; const std::size_t count : counts) {
                     if (is_root && count != blocks.count(rank)) {
                       throw_count_mismatch(gathers, blocks.count(rank), rank, count);
                     }
                     ++rank;
                   }
                   blocks = Partition(counts);
                   operands.largest_block = blocks.largest();
                 });
}

void negotiate_pairwise(CollectiveOperation& collective) {
  const Partition& sent = collective.operands.input.blocks;
  CountList own;
  for (int rank = 0; rank < sent.blocks(); ++rank) {
    own.insert(own.end(), {sent.count(rank), sent.largest()});
  }
  exchange_first(collective, CollectiveKind::all_to_all, std::move(own), 2,
                 [](Operands& operands, const CountList& received) {
                   const Partition& expected = operands.output.blocks;
                   auto next = received.begin();
                   for (int rank = 0; rank < expected.blocks(); ++rank, next += 2) {
                     if (next[0] != expected.count(rank)) {
                       throw_count_mismatch(/*receives=*/true, expected.count(rank), rank, next[0]);
                     }
                     operands.largest_block = std::max(operands.largest_block, next[1]);
                   }
                 });
}

}  // namespace antiphon
