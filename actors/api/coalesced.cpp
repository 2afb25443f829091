#include <antiphon/group.hpp>

#include "actors/algorithms/collective_traits.hpp"
#include "actors/api/arguments.hpp"
#include "actors/api/call.hpp"
#include "actors/api/operands.hpp"

#include <bit>
#include <utility>

// The collectives on lists of buffers. A list is one `Region`, so they run the usual schedules.

namespace antiphon {
namespace {

/// Checks each buffer, and puts its shape into the signature. Returns the type to work in.
ElementType add_list_to_signature(CollectiveOperation& collective, std::string_view name,
                                  const ConstBufferList& list) {
  const bool one_type = reduces(collective.operands.kind);
  std::uint64_t& digest = collective.signature.digest;
  for (const ConstBuffer& buffer : list) {
    add_buffer(collective, name, buffer);
    if (one_type && buffer.type() != list[0].type()) {
      refuse_argument(
          "`{}` lists both {} and {}; all buffers of a reduction must have the same type", name,
          shape_text(list[0]), shape_text(buffer));
    }
    digest = hash_combine(hash_combine(digest, buffer.count()),
                          std::bit_cast<std::uint64_t>(buffer.type()));
  }
  return one_type && list.size() > 0 ? list[0].type() : DataType::byte;
}

void set_list(CollectiveOperation& collective, const BufferList& data) {
  const ElementType type = add_list_to_signature(collective, "data", data);
  Region memory;
  for (const Buffer& buffer : data) {
    memory.append(Region(buffer));
  }
  check_writable("data", memory);
  Operands& operands = collective.operands;
  operands.input = operands.output = {memory, Partition(memory.size() / type.size())};
  operands.in_place = reduces(operands.kind);
  set_shape(collective, type);
}

/// Each of `wholes` has a block for each rank, and each of `parts` is one such block. Block r of
/// the operand is then block r of every whole.
void set_lists(CollectiveOperation& collective, const ConstBufferList& wholes,
               const ConstBufferList& parts) {
  const bool gathers = collective.operands.kind == CollectiveKind::all_gather;
  const char* const wholes_name = gathers ? "outputs" : "inputs";
  const char* const parts_name = gathers ? "inputs" : "outputs";
  if (wholes.size() != parts.size()) {
    refuse_argument("`{}` has {} buffers, but `{}` has {}", wholes_name, wholes.size(), parts_name,
                    parts.size());
  }
  const Members& members = *collective.members;
  const ElementType type = add_list_to_signature(collective, parts_name, parts);
  std::vector<Operand> each(wholes.size());
  Region own;
  Region apart;
  for (std::size_t index = 0; index < parts.size(); ++index) {
    const ElementType whole_type =
        set_blocks(collective, each[index], wholes_name, ConstBlocks(wholes[index]));
    own.append(Region(parts[index]));
    if (!check_own_block(parts_name, parts[index], wholes_name, each[index], whole_type,
                         members.rank())) {
      apart.append(Region(parts[index]));
    }
  }
  Region all;
  for (int rank = 0; rank < members.size(); ++rank) {
    for (std::size_t index = 0; index < each.size(); ++index) {
      all.append(block_of(each[index], wholes[index].type(), rank));
    }
  }
  if (apart.overlaps(all)) {
    refuse_argument("a buffer of `outputs` overlaps the input of a different output");
  }
  check_writable("outputs", gathers ? all : own);
  if (apart.size() < own.size()) {
    check_writable(wholes_name, all);
  }
  const std::size_t count = own.size() / type.size();
  Operands& operands = collective.operands;
  Operand& whole = gathers ? operands.output : operands.input;
  Operand& part = gathers ? operands.input : operands.output;
  whole = {std::move(all), Partition(count, members.size())};
  part = {std::move(own), Partition(count)};
  set_shape(collective, type);
}

/// An empty list has no type to check a reduction against.
void set_reduction_of_list(CollectiveOperation& collective, const ReduceOp& op,
                           std::size_t buffers) {
  if (buffers > 0) {
    set_reduction(collective, op);
  }
}

template <class Fill>
Future<void> start_coalesced(const Group& group, CollectiveKind kind, const CallOptions& options,
                             Fill fill) {
  return detail::Call::collective(group, kind, Signature::Variant::coalesced, options, fill);
}

}  // namespace

Future<void> Group::all_reduce_coalesced(const BufferList& data, const ReduceOp& op,
                                         const CallOptions& options) const {
  return start_coalesced(*this, CollectiveKind::all_reduce, options,
                         [&](CollectiveOperation& collective) {
                           set_list(collective, data);
                           set_reduction_of_list(collective, op, data.size());
                         });
}

Future<void> Group::reduce_coalesced(const BufferList& data, int root, const ReduceOp& op,
                                     const CallOptions& options) const {
  return start_coalesced(*this, CollectiveKind::reduce, options,
                         [&](CollectiveOperation& collective) {
                           set_root(collective, root);
                           set_list(collective, data);
                           set_reduction_of_list(collective, op, data.size());
                         });
}

Future<void> Group::broadcast_coalesced(const BufferList& data, int root,
                                        const CallOptions& options) const {
  return start_coalesced(*this, CollectiveKind::broadcast, options,
                         [&](CollectiveOperation& collective) {
                           set_root(collective, root);
                           set_list(collective, data);
                         });
}

Future<void> Group::all_gather_coalesced(const BufferList& outputs, const ConstBufferList& inputs,
                                         const CallOptions& options) const {
  return start_coalesced(
      *this, CollectiveKind::all_gather, options,
      [&](CollectiveOperation& collective) { set_lists(collective, outputs, inputs); });
}

Future<void> Group::reduce_scatter_coalesced(const BufferList& outputs,
                                             const ConstBufferList& inputs, const ReduceOp& op,
                                             const CallOptions& options) const {
  return start_coalesced(*this, CollectiveKind::reduce_scatter, options,
                         [&](CollectiveOperation& collective) {
                           set_lists(collective, inputs, outputs);
                           set_reduction_of_list(collective, op, outputs.size());
                         });
}

}  // namespace antiphon
