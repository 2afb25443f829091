#include "actors/api/operands.hpp"

#include "actors/api/arguments.hpp"
#include "actors/api/runtime_state.hpp"

#include <utility>

namespace antiphon {
namespace {

BlockOperand from_list(CollectiveOperation& collective, std::string_view name,
                       const ConstBufferList& list) {
  BlockOperand result{{}, list[0].type()};
  std::vector<std::size_t> counts;
  for (const ConstBuffer& block : list) {
    add_buffer(collective, name, block);
    if (block.type() != result.type) {
      refuse_argument("`{}` lists both {} and {}", name, shape_text(list[0]), shape_text(block));
    }
    result.memory.append(Region(block));
    counts.push_back(block.count());
  }
  result.blocks = Partition(counts);
  return result;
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

}  // namespace

BlockOperand block_operand(CollectiveOperation& collective, std::string_view name,
                           const ConstBlocks& given, int size) {
  const auto ranks = static_cast<std::size_t>(size);
  const bool listed = given.form() == BlockForm::listed;
  if (const std::size_t blocks = listed ? given.list().size() : given.counts().values().size();
      given.form() != BlockForm::even && blocks != ranks) {
    refuse_argument("`{}` has {} {}, but the group has {} ranks", name, blocks,
                    listed ? "buffers" : "counts", size);
  }
  if (listed) {
    return from_list(collective, name, given.list());
  }
  const ConstBuffer& buffer = given.buffer();
  add_buffer(collective, name, buffer);
  if (given.form() == BlockForm::counted) {
    return {{Region(buffer), partition_by(name, buffer, given.counts())}, buffer.type()};
  }
  if (buffer.count() % ranks != 0) {
    refuse_argument("`{}` is {}, which is not {} equal blocks; for others, pass {{buffer, counts}}",
                    name, shape_text(buffer), size);
  }
  return {{Region(buffer), Partition(buffer.count() / ranks, size)}, buffer.type()};
}

bool check_own_block(std::string_view name, const ConstBuffer& buffer, std::string_view whole_name,
                     const BlockOperand& whole, int rank) {
  if (buffer.type() != whole.type || buffer.count() != whole.blocks.count(rank)) {
    refuse_argument("`{}` is {}, but this rank's block of `{}` is {}", name, shape_text(buffer),
                    whole_name, to_string(Shape{whole.blocks.count(rank), whole.type}));
  }
  const Region memory(buffer);
  if (!memory.overlaps(whole.memory)) {
    return false;
  }
  if (!memory.same_as(whole.block(rank))) {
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
