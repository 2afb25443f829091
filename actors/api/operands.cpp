#include "actors/api/operands.hpp"

#include "actors/api/arguments.hpp"
#include "actors/api/runtime_state.hpp"

#include <utility>

namespace antiphon {
namespace {

ElementType set_list(CollectiveOperation& collective, Operand& operand, std::string_view name,
                     const ConstBufferList& list) {
  std::vector<std::size_t> counts;
  for (const ConstBuffer& block : list) {
    add_buffer(collective, name, block);
    if (block.type() != list[0].type()) {
      refuse_argument("`{}` lists both {} and {}", name, shape_text(list[0]), shape_text(block));
    }
    operand.memory.append(Region(block));
    counts.push_back(block.count());
  }
  operand.blocks = Partition(counts);
  return list[0].type();
}

Partition partition_by(std::string_view name, const ConstBuffer& buffer, const Counts& given) {
  std::vector<std::size_t> counts;
  std::size_t total = 0;
  for (const std::int64_t count : given.values()) {
    if (count < 0 || __builtin_add_overflow(total, count, &total)) {
      refuse_argument("`{}` has the count {} for rank {}", name, count, counts.size());
    }
    counts.push_back(static_cast<std::size_t>(count));
  }
  if (total != buffer.count()) {
    refuse_argument("`{}` is {}, but its counts add up to {}", name, shape_text(buffer), total);
  }
  return Partition(counts);
}

/// `set_blocks` for blocks that are listed or counted.
[[gnu::noinline]] ElementType set_uneven_blocks(CollectiveOperation& collective, Operand& operand,
                                                std::string_view name, const ConstBlocks& given) {
  const int size = collective.members->size();
  const bool listed = given.form() == BlockForm::listed;
  if (const std::size_t blocks = listed ? given.list().size() : given.counts().values().size();
      std::cmp_not_equal(blocks, size)) {
    refuse_argument("`{}` has {} {}, but the group has {} ranks", name, blocks,
                    listed ? "buffers" : "counts", size);
  }
  if (listed) {
    return set_list(collective, operand, name, given.list());
  }
  const ConstBuffer& buffer = given.buffer();
  add_buffer(collective, name, buffer);
  operand = {Region(buffer), partition_by(name, buffer, given.counts())};
  return buffer.type();
}

}  // namespace

template <class Void>
ElementType set_blocks(CollectiveOperation& collective, Operand& operand, std::string_view name,
                       const BasicBlocks<Void>& given) {
  if (given.form() != BlockForm::even) {
    return set_uneven_blocks(collective, operand, name, given);
  }
  const ConstBuffer& buffer = given.buffer();
  const int size = collective.members->size();
  add_buffer(collective, name, buffer);
  if (buffer.count() % static_cast<std::size_t>(size) != 0) {
    refuse_argument(
        "`{}` is {}, which does not divide into {} equal blocks; for unequal blocks, pass "
        "{{buffer, counts}}",
        name, shape_text(buffer), size);
  }
  operand.memory.assign(buffer);
  operand.blocks.assign(buffer.count() / static_cast<std::size_t>(size), size);
  return buffer.type();
}

template ElementType set_blocks(CollectiveOperation&, Operand&, std::string_view, const Blocks&);
template ElementType set_blocks(CollectiveOperation&, Operand&, std::string_view,
                                const ConstBlocks&);

void set_blocks_in_place(CollectiveOperation& collective, Operand& all, Operand& own,
                         const Blocks& data) {
  const int rank = collective.members->rank();
  const ElementType type = set_blocks(collective, all, "data", data);
  check_writable("data", all.memory);
  own.memory = block_of(all, type, rank);
  own.blocks.assign(all.blocks.count(rank));
  set_shape(collective, type);
}

bool check_own_block(std::string_view name, const ConstBuffer& buffer, std::string_view whole_name,
                     const Operand& whole, ElementType type, int rank) {
  if (buffer.type() != type || buffer.count() != whole.blocks.count(rank)) {
    refuse_argument("`{}` is {}, but this rank's block of `{}` is {}", name, shape_text(buffer),
                    whole_name, to_string(Shape{whole.blocks.count(rank), type}));
  }
  const Region memory(buffer);
  if (!memory.overlaps(whole.memory)) {
    return false;
  }
  if (!memory.same_as(block_of(whole, type, rank))) {
    refuse_argument("`{}` overlaps `{}` without being this rank's block of it", name, whole_name);
  }
  check_writable(whole_name, whole.memory);
  return true;
}

bool check_same_or_apart(const Region& output, const Region& input) {
  if (output.same_as(input)) {
    return true;
  }
  if (output.overlaps(input)) {
    refuse_argument("`output` and `input` overlap without being the same buffer");
  }
  return false;
}

void check_writable(std::string_view name, const Region& memory) {
  if (memory.overlaps_itself()) {
    refuse_argument("the buffers of `{}` overlap", name);
  }
}

void set_shape(CollectiveOperation& collective, ElementType type) {
  Operands& operands = collective.operands;
  Signature& signature = collective.signature;
  operands.type = type;
  const Partition& blocks =
      operands.input.blocks.blocks() > 1 ? operands.input.blocks : operands.output.blocks;
  operands.largest_block = blocks.largest();
  operands.uneven = !blocks.is_even();
  signature.shape = {operands.uneven ? blocks.total() : blocks.largest(), type};
  if (operands.uneven) {
    signature.variant = Signature::Variant::uneven;
    for (int block = 0; block < blocks.blocks(); ++block) {
      signature.digest = hash_combine(signature.digest, blocks.count(block));
    }
  }
}

void set_reduction(CollectiveOperation& collective, const ReduceOp& op) {
  check_reduction(op, collective.operands.type);
  collective.signature.reduction = op.op();
  if (op == RedOpType::PREMUL_SUM) {
    collective.factor = op.factor();
    if (const ConstBuffer* factor = collective.factor_on_gpu()) {
      add_buffer(collective, "factor", *factor);
    }
  }
  if (const auto& custom = op.custom_reduction()) {
    collective.signature.digest = hash_combine(collective.signature.digest, custom->name);
    collective.custom_operands = std::make_unique<CustomOperands>();
    collective.custom_reduction = custom;
  }
}

void set_root(CollectiveOperation& collective, int root) {
  check_rank("root", root, collective.members->size());
  collective.signature.root = collective.operands.root = root;
}

}  // namespace antiphon
