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

/// Checks `given`, and makes it `operand`, with a block for each rank. Returns its type.
template <class Void>
ElementType set_blocks(CollectiveOperation& collective, Operand& operand, std::string_view name,
                       const BasicBlocks<Void>& given);
/// For a call in place: makes `data` the operand `all`, and this rank's block the operand `own`.
/// Then it calls `set_shape`.
void set_blocks_in_place(CollectiveOperation& collective, Operand& all, Operand& own,
                         const Blocks& data);

inline Region block_of(const Operand& whole, ElementType type, int rank) {
  return whole.memory.slice(whole.blocks.start(rank) * type.size(),
                            whole.blocks.count(rank) * type.size());
}

/// Checks that `buffer` has the `type` and the count of `rank`'s block, and is that block or apart
/// from all. Returns whether it is that block.
bool check_own_block(std::string_view name, const ConstBuffer& buffer, std::string_view whole_name,
                     const Operand& whole, ElementType type, int rank);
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
