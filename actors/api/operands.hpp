#pragma once

#include <antiphon/blocks.hpp>
#include <antiphon/reduce_op.hpp>

#include "actors/api/arguments.hpp"

#include <string_view>

// Turns a collective's arguments into its operands and signature. A bad argument throws `Error`.

namespace antiphon {

/// Checks `buffer`, and makes it the collective's input, as one block.
inline void set_input(CollectiveOperation& collective, std::string_view name,
                      const ConstBuffer& buffer) {
  add_buffer(collective, name, buffer);
  collective.operands.input.assign(buffer);
}
/// The same for the output.
inline void set_output(CollectiveOperation& collective, std::string_view name,
                       const ConstBuffer& buffer) {
  add_buffer(collective, name, buffer);
  collective.operands.output.assign(buffer);
}

/// A block for each rank.
struct BlockOperand : Operand {
  ElementType type;

  [[nodiscard]] Region block(int rank) const {
    return memory.slice(blocks.start(rank) * type.size(), blocks.count(rank) * type.size());
  }
  /// The block of `rank`, as an operand of its own.
  [[nodiscard]] Operand part(int rank) const {
    return {block(rank), Partition(blocks.count(rank))};
  }
};
BlockOperand block_operand(CollectiveOperation& collective, std::string_view name,
                           const ConstBlocks& given, int size);

/// Checks that `buffer` has the type and count of `rank`'s block, and is that block or apart from
/// all. Returns whether it is that block.
bool check_own_block(std::string_view name, const ConstBuffer& buffer, std::string_view whole_name,
                     const BlockOperand& whole, int rank);
/// Checks that the two are the same memory, or share none. Returns whether they are the same.
bool check_same_or_apart(const Region& output, const Region& input);
/// Checks that no two buffers of `memory`, which is to be written, overlap.
void check_writable(std::string_view name, const Region& memory);

/// Completes the operands, whose input and output are set, and writes their shape into the
/// signature. It is for a collective whose ranks all know every count.
void set_shape(CollectiveOperation& collective, ElementType type);
/// Call it after `set_shape`.
void set_reduction(CollectiveOperation& collective, const ReduceOp& op);
void set_root(CollectiveOperation& collective, int root);

}  // namespace antiphon
