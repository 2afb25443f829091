#include "actors/nccl/cargo.hpp"

#include "actors/collectives/plan.hpp"
#include "actors/nccl/hold.hpp"
#include "runtime/kernels/float_mode.hpp"

#include <bit>

namespace antiphon {
namespace {

using CallKind = nccl::Call::Kind;

/// That of the numbers that an element consists of.
DataType real_type_of(ElementType type) noexcept {
  switch (type.data_type()) {
    case DataType::boolean: return DataType::u8;
    case DataType::c64: return DataType::f32;
    case DataType::c128: return DataType::f64;
    default: return type.data_type();
  }
}

std::optional<nccl::Type> nccl_type_of(DataType type) noexcept {
  switch (type) {
    case DataType::i8: return nccl::Type::i8;
    case DataType::u8: return nccl::Type::u8;
    case DataType::i32: return nccl::Type::i32;
    case DataType::u32: return nccl::Type::u32;
    case DataType::i64: return nccl::Type::i64;
    case DataType::u64: return nccl::Type::u64;
    case DataType::f16: return nccl::Type::f16;
    case DataType::bf16: return nccl::Type::bf16;
    case DataType::f32: return nccl::Type::f32;
    case DataType::f64: return nccl::Type::f64;
    default: return std::nullopt;
  }
}

std::optional<nccl::Op> nccl_op_of(RedOpType op, ElementType type) noexcept {
  const bool is_boolean = type == DataType::boolean;
  switch (op) {
    case RedOpType::SUM: return is_boolean ? nccl::Op::max : nccl::Op::sum;
    case RedOpType::PRODUCT: return is_boolean ? nccl::Op::min : nccl::Op::product;
    case RedOpType::MIN: return nccl::Op::min;
    case RedOpType::MAX: return nccl::Op::max;
    case RedOpType::AVG: return nccl::Op::average;
    case RedOpType::PREMUL_SUM: return nccl::Op::sum;
    default: return std::nullopt;
  }
}

/// `factor` as a number of `type`, in the low bytes.
std::uint64_t bits_of_factor(const Number& factor, DataType type) noexcept {
  const DefaultFloatMode float_mode;
  return is_integer(type) ? factor.whole.value_or(0) : bits_of_real(type, factor.real);
}

class CollectiveCargo final : public Hold {
 public:
  CollectiveCargo(const std::shared_ptr<CollectiveOperation>& collective,
                  std::uint64_t host_factor) noexcept
      : Hold(collective),
        collective_(*collective),
        operands_(collective->operands),
        rank_(collective->team->rank()),
        type_(reduces(operands_.kind) ? real_type_of(operands_.type) : DataType::u8),
        host_factor_(host_factor) {}

 private:
  nccl::Program program() override {
    place_operands();
    program_.type = nccl_type_of(type_).value();
    program_.op = nccl_op_of(collective_.signature.reduction, operands_.type).value();
    if (collective_.signature.reduction == RedOpType::PREMUL_SUM) {
      program_.factor = factor();
    }
    add_calls();
    return std::move(program_);
  }

  void place_operands() {
    const Region& in = operands_.input.memory;
    const Region& out = operands_.output.memory;
    const CollectiveKind kind = operands_.kind;
    if (kind == CollectiveKind::broadcast) {
      from_ = to_ = rank_ == operands_.root ? input(in, 1) : output(out, 1);
    } else if (kind != CollectiveKind::all_to_all && in.same_as(out)) {
      from_ = to_ = output_from(input(in, size_of(type_)), out);
    } else {
      // Where else they overlap, one is this rank's block of the other, as NCCL wants it.
      const bool is_tangled =
          (kind == CollectiveKind::all_to_all || collective_.team->size() == 1) && in.overlaps(out);
      from_ = is_tangled ? copy_of_input(in) : input(in, size_of(type_));
      to_ = output(out, size_of(type_));
    }
  }

  nccl::Program::Factor factor() {
    const ConstBuffer* const given = collective_.factor_on_gpu();
    if (given == nullptr) {
      return {&host_factor_, nccl::Residence::host};
    }
    const Buffer copy(factor_memory_.get(processor(), size_of(type_)).data(), 1, type_,
                      given->device(), processor().stream());
    const HookKernels& kernels = processor().gpu()->kernels();
    given->type() == type_ ? kernels.copy(copy, *given) : kernels.cast(copy, *given, 1);
    return {copy.data(), nccl::Residence::device};
  }

  void add_calls() {
    const Partition& sent = operands_.input.blocks;
    const Partition& received = operands_.output.blocks;
    const int root = operands_.root;
    switch (operands_.kind) {
      case CollectiveKind::broadcast:
        return add(CallKind::broadcast, from_, to_, sent.total(), root);
      case CollectiveKind::reduce: return add(CallKind::reduce, from_, to_, sent.total(), root);
      case CollectiveKind::all_reduce: return add(CallKind::all_reduce, from_, to_, sent.total());
      case CollectiveKind::reduce_scatter:
        return operands_.uneven ? for_each_rank([&](int rank) {
          add(CallKind::reduce, at(from_, sent, rank), rank == rank_ ? to_ : nullptr,
              sent.count(rank), rank);
        })
                                : add(CallKind::reduce_scatter, from_, to_, received.total());
      case CollectiveKind::all_gather:
        return operands_.uneven ? for_each_rank([&](int rank) {
          std::byte* const block = at(to_, received, rank);
          add(CallKind::broadcast, rank == rank_ ? from_ : block, block, received.count(rank),
              rank);
        })
                                : add(CallKind::all_gather, from_, to_, sent.total());
      case CollectiveKind::gather:
        return for_each_rank([&](int rank) { move(rank, 0, root, rank); });
      case CollectiveKind::scatter:
        return for_each_rank([&](int rank) { move(root, rank, rank, 0); });
      default:
        return for_each_rank([&](int rank) {
          move(rank_, rank, rank, rank_);
          if (rank != rank_) {
            move(rank, rank_, rank_, rank);
          }
        });
    }
  }

  /// This rank's part, if any, in moving a block of one rank's input to a block of another's
  /// output.
  void move(int sender, int input_block, int receiver, int output_block) {
    const Partition& sent = operands_.input.blocks;
    const Partition& received = operands_.output.blocks;
    if (sender == rank_ && receiver == rank_) {
      processor().copy(
          at(to_, received, output_block),
          {at(from_, sent, input_block), sent.count(input_block) * operands_.type.size()});
    } else if (sender == rank_) {
      add(CallKind::send, at(from_, sent, input_block), nullptr, sent.count(input_block), receiver);
    } else if (receiver == rank_) {
      add(CallKind::receive, nullptr, at(to_, received, output_block), received.count(output_block),
          sender);
    }
  }

  void add(CallKind kind, const std::byte* from, std::byte* to, std::size_t elements,
           int rank = 0) {
    if (elements > 0) {
      program_.calls.push_back(
          {kind, from, to, elements * operands_.type.size() / size_of(type_), rank});
    }
  }

  template <class Action>
  void for_each_rank(Action action) const {
    for (int rank = 0; rank < collective_.team->size(); ++rank) {
      action(rank);
    }
  }

  [[nodiscard]] std::byte* at(std::byte* data, const Partition& blocks, int block) const noexcept {
    return data + (blocks.start(block) * operands_.type.size());
  }

  const CollectiveOperation& collective_;
  const Operands& operands_;
  int rank_;
  DataType type_;
  std::uint64_t host_factor_;
  Processor::Memory factor_memory_;
  std::byte* from_ = nullptr;
  std::byte* to_ = nullptr;
  nccl::Program program_;
};

class MessageCargo final : public Hold {
 public:
  MessageCargo(const std::shared_ptr<Operation>& operation, const ConstBuffer& data,
               CallKind kind) noexcept
      : Hold(operation), data_(data), kind_(kind) {}

 private:
  nccl::Program program() override {
    nccl::Program result;
    result.calls.push_back(kind_ == CallKind::send
                               ? nccl::Call{kind_, input(data_, 1), nullptr, data_.size(), 1}
                               : nccl::Call{kind_, nullptr, output(data_, 1), data_.size(), 0});
    return result;
  }

  Region data_;
  CallKind kind_;
};

}  // namespace

bool nccl_can_carry(const CollectiveOperation& collective) noexcept {
  const CollectiveKind kind = collective.operands.kind;
  if (!reduces(kind)) {
    return true;
  }
  const RedOpType op = collective.signature.reduction;
  const DataType type = real_type_of(collective.operands.type);
  const ConstBuffer* const factor = collective.factor_on_gpu();
  const bool can_read_factor = factor == nullptr || factor->type() == type ||
                               (is_floating(type) && is_floating(factor->type()));
  // For a lone rank, NCCL up to 2.29.3 leaves the last elements of some counts unscaled.
  const bool can_scale =
      collective.team->size() > 1 || (op != RedOpType::AVG && op != RedOpType::PREMUL_SUM);
  // NCCL's sum within an average of integers wraps, and its MIN and MAX drop a NaN.
  const bool is_right =
      is_floating(type) ? op != RedOpType::MIN && op != RedOpType::MAX : op != RedOpType::AVG;
  return is_right && kind != CollectiveKind::scan && kind != CollectiveKind::exclusive_scan &&
         nccl_type_of(type) && nccl_op_of(op, type) && can_read_factor && can_scale &&
         !(is_floating(type) && collective.is_reproducible);
}

Launch::MakeCargo cargo_of(const std::shared_ptr<CollectiveOperation>& collective) {
  std::uint64_t host_factor = 0;
  if (collective->signature.reduction == RedOpType::PREMUL_SUM &&
      collective->factor_on_gpu() == nullptr) {
    const DataType type = real_type_of(collective->operands.type);
    host_factor = bits_of_factor(factor_of(collective->factor, type), type);
  }
  return [collective, host_factor] {
    return std::make_unique<CollectiveCargo>(collective, host_factor);
  };
}

Launch::MakeCargo cargo_of(const std::shared_ptr<SendOperation>& send) {
  return
      [send] { return std::make_unique<MessageCargo>(send, send->parts.front(), CallKind::send); };
}

Launch::MakeCargo cargo_of(const std::shared_ptr<ReceiveOperation>& receive, const Buffer& data) {
  return
      [receive, data] { return std::make_unique<MessageCargo>(receive, data, CallKind::receive); };
}

}  // namespace antiphon
