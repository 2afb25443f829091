#include <antiphon/group.hpp>

#include "actors/api/arguments.hpp"
#include "actors/api/call.hpp"
#include "actors/api/operands.hpp"

#include <utility>

namespace antiphon {
namespace {

void set_elementwise_operands(CollectiveOperation& collective, const Buffer& output,
                              const ConstBuffer& input) {
  Operands& operands = collective.operands;
  if (ConstBuffer(output) == input) {
    set_input(collective, "data", input);
    operands.output.assign(input);
    operands.in_place = true;
    set_shape(collective, input.type());
    return;
  }
  set_output(collective, "output", output);
  set_input(collective, "input", input);
  set_shape(collective, input.type());
  if (output.type() != input.type() || output.count() != input.count()) {
    refuse_argument("`output` is {}, but `input` is {}", shape_text(output), shape_text(input));
  }
  operands.in_place = check_same_or_apart(operands.output.memory, operands.input.memory);
}

template <class Fill>
Future<void> start_reduction(const Group& group, CollectiveKind kind, const ReduceOp& op,
                             const CallOptions& options, Fill fill) {
  return detail::Call::collective(group, kind, Signature::Variant::plain, options,
                                  [&](CollectiveOperation& collective) {
                                    fill(collective);
                                    set_reduction(collective, op);
                                  });
}

Future<void> reduce_elementwise(const Group& group, CollectiveKind kind, const Buffer& output,
                                const ConstBuffer& input, const ReduceOp& op,
                                const CallOptions& options) {
  return start_reduction(group, kind, op, options, [&](CollectiveOperation& collective) {
    set_elementwise_operands(collective, output, input);
  });
}

}  // namespace

Future<void> Group::all_reduce_into(const Buffer& output, const ConstBuffer& input,
                                    const ReduceOp& op, const CallOptions& options) const {
  return reduce_elementwise(*this, CollectiveKind::all_reduce, output, input, op, options);
}

Future<void> Group::scan_into(const Buffer& output, const ConstBuffer& input, const ReduceOp& op,
                              const CallOptions& options) const {
  return reduce_elementwise(*this, CollectiveKind::scan, output, input, op, options);
}

Future<void> Group::exclusive_scan_into(const Buffer& output, const ConstBuffer& input,
                                        const ReduceOp& op, const CallOptions& options) const {
  return reduce_elementwise(*this, CollectiveKind::exclusive_scan, output, input, op, options);
}

Future<void> Group::reduce(const Buffer& output, const ConstBuffer& input, int root,
                           const ReduceOp& op, const CallOptions& options) const {
  return start_reduction(
      *this, CollectiveKind::reduce, op, options, [&](CollectiveOperation& collective) {
        set_root(collective, root);
        if (rank() == root) {
          set_elementwise_operands(collective, output, input);
        } else {
          set_input(collective, ConstBuffer(output) == input ? "data" : "input", input);
          collective.operands.output.blocks.assign(input.count());
          set_shape(collective, input.type());
        }
      });
}

Future<void> Group::reduce_scatter(const Buffer& output, const ConstBlocks& input,
                                   const ReduceOp& op, const CallOptions& options) const {
  return start_reduction(*this, CollectiveKind::reduce_scatter, op, options,
                         [&](CollectiveOperation& collective) {
                           Operand& all = collective.operands.input;
                           const ElementType type = set_blocks(collective, all, "input", input);
                           set_output(collective, "output", output);
                           set_shape(collective, type);
                           check_own_block("output", output, "input", all, type, rank());
                         });
}

Future<void> Group::reduce_scatter(const Blocks& data, const ReduceOp& op,
                                   const CallOptions& options) const {
  return start_reduction(*this, CollectiveKind::reduce_scatter, op, options,
                         [&](CollectiveOperation& collective) {
                           Operands& operands = collective.operands;
                           set_blocks_in_place(collective, operands.input, operands.output, data);
                         });
}

}  // namespace antiphon
