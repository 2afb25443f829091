#include <antiphon/group.hpp>
#include <antiphon/promise.hpp>

#include "actors/api/arguments.hpp"
#include "actors/api/call.hpp"
#include "actors/api/negotiation.hpp"
#include "actors/api/operands.hpp"

#include <utility>

// The collectives that only move data.

namespace antiphon {
namespace {

template <class Fill>
Future<void> start_plain(const Group& group, CollectiveKind kind, const CallOptions& options,
                         Fill fill) {
  return detail::Call::collective(group, kind, Signature::Variant::plain, options, fill);
}

/// A gather or a scatter: every rank has `own`, and the root has `all`.
template <class Void>
Future<void> start_rooted(const Group& group, CollectiveKind kind, const ConstBuffer& own,
                          const BasicBlocks<Void>& all, int root, const CallOptions& options) {
  return start_plain(group, kind, options, [&](CollectiveOperation& collective) {
    const bool gathers = kind == CollectiveKind::gather;
    const char* const own_name = gathers ? "input" : "output";
    const char* const all_name = gathers ? "output" : "input";
    set_root(collective, root);
    gathers ? set_input(collective, own_name, own) : set_output(collective, own_name, own);
    Operand& whole = gathers ? collective.operands.output : collective.operands.input;
    if (group.rank() == root) {
      const ElementType type = set_blocks(collective, whole, all_name, all);
      check_own_block(own_name, own, all_name, whole, type, root);
      if (gathers) {
        check_writable(all_name, whole.memory);
      }
    } else {
      whole.blocks.assign(own.count(), group.size());
    }
    set_shape(collective, own.type());
    if (all.form() != BlockForm::even) {
      negotiate_with_root(collective);
    }
  });
}

}  // namespace

Future<void> Group::refuse(const Error& error) const {
  const auto turn =
      detail::Call::collective(*this, CollectiveKind::barrier, Signature::Variant::plain, {},
                               [&](CollectiveOperation&) { throw error; });
  detail::Access::state(turn)->mark_observed();
  return make_failed_future(error);
}

Future<void> Group::barrier(const CallOptions& options) const {
  return start_plain(*this, CollectiveKind::barrier, options, [](CollectiveOperation&) {});
}

Future<void> Group::broadcast(const Buffer& data, int root, const CallOptions& options) const {
  return start_plain(*this, CollectiveKind::broadcast, options,
                     [&](CollectiveOperation& collective) {
                       set_input(collective, "data", data);
                       collective.operands.output.assign(data);
                       set_root(collective, root);
                       set_shape(collective, data.type());
                     });
}

Future<void> Group::all_gather(const Blocks& output, const ConstBuffer& input,
                               const CallOptions& options) const {
  return start_plain(*this, CollectiveKind::all_gather, options,
                     [&](CollectiveOperation& collective) {
                       Operand& all = collective.operands.output;
                       const ElementType type = set_blocks(collective, all, "output", output);
                       check_writable("output", all.memory);
                       set_input(collective, "input", input);
                       set_shape(collective, type);
                       check_own_block("input", input, "output", all, type, rank());
                     });
}

Future<void> Group::all_gather(const Blocks& data, const CallOptions& options) const {
  return start_plain(*this, CollectiveKind::all_gather, options,
                     [&](CollectiveOperation& collective) {
                       Operands& operands = collective.operands;
                       set_blocks_in_place(collective, operands.output, operands.input, data);
                     });
}

Future<void> Group::gather(const Blocks& output, const ConstBuffer& input, int root,
                           const CallOptions& options) const {
  return start_rooted(*this, CollectiveKind::gather, input, output, root, options);
}

Future<void> Group::scatter(const Buffer& output, const ConstBlocks& input, int root,
                            const CallOptions& options) const {
  return start_rooted(*this, CollectiveKind::scatter, output, input, root, options);
}

Future<void> Group::all_to_all(const Blocks& output, const ConstBlocks& input,
                               const CallOptions& options) const {
  return start_plain(
      *this, CollectiveKind::all_to_all, options, [&](CollectiveOperation& collective) {
        Operand& to = collective.operands.output;
        Operand& from = collective.operands.input;
        const ElementType output_type = set_blocks(collective, to, "output", output);
        const ElementType input_type = set_blocks(collective, from, "input", input);
        check_writable("output", to.memory);
        const bool in_place = collective.operands.in_place =
            check_same_or_apart(to.memory, from.memory);
        for (int block = 0; block < size(); ++block) {
          const Shape expected{to.blocks.count(block), output_type};
          const Shape sent{from.blocks.count(block), input_type};
          if (expected != sent && (in_place || block == rank())) {
            refuse_argument("block {} of `output` is {}, but that of `input` is {}, and {}", block,
                            to_string(expected), to_string(sent),
                            in_place ? "the call is in place" : "it is this rank's own");
          }
        }
        set_shape(collective, input_type);
        if (output.form() != BlockForm::even || input.form() != BlockForm::even) {
          negotiate_pairwise(collective);
        }
      });
}

}  // namespace antiphon
