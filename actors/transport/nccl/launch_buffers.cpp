#include "actors/transport/nccl/launch_buffers.hpp"

#include "actors/algorithms/collective_traits.hpp"
#include "actors/operations/nccl_types.hpp"
#include "runtime/kernels/gpu_kernels.hpp"

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace antiphon {
namespace {

using CallKind = nccl::Call::Kind;

/// Gives NCCL contiguous, aligned arrays: the program's own memory if possible, and else copies.
class OperationBuffers : public nccl::LaunchBuffers {
 public:
  explicit OperationBuffers(const message::NcclLaunch& request) noexcept
      : guard_(request.operation->completion),
        call_(*request.operation->gpu),
        attempt_(request.attempt) {}

  [[nodiscard]] std::optional<Stream> captured_stream() const noexcept final {
    return call_.captured_stream();
  }

  [[nodiscard]] nccl::Program enqueue_before(Stream stream) final {
    processor_ = {call_.gpu(), stream};
    call_.wait_for_inputs_on(stream);
    return program();
  }

  void enqueue_after() final {
    if (!packed_output_.empty()) {
      processor_.write(*output_, 0, packed_output_);
    }
    scratch_.clear();
  }

  void on_enqueued(const Marker& end) final { call_.set_end(attempt_, end); }

 protected:
  [[nodiscard]] virtual nccl::Program program() = 0;

  [[nodiscard]] const Processor& processor() const noexcept { return processor_; }
  /// Device memory that lasts until the end of the launch's work.
  [[nodiscard]] MutableBytes scratch(std::size_t bytes) {
    return scratch_.emplace_back().get(processor_, bytes);
  }

  // Each of these may be called for one region, which must outlive this object.

  [[nodiscard]] std::byte* input(const Region& region, std::size_t alignment) {
    std::byte* const data = array_at(region, alignment);
    return data != nullptr ? data : copy_of_input(region);
  }

  [[nodiscard]] std::byte* copy_of_input(const Region& region) {
    const MutableBytes copy = scratch(region.size());
    processor_.read(region, 0, copy);
    return copy.data();
  }

  [[nodiscard]] std::byte* output(const Region& region, std::size_t alignment) {
    std::byte* const data = array_at(region, alignment);
    return data != nullptr ? data : output_from(scratch(region.size()).data(), region);
  }

  /// Notes that NCCL will leave the result for `region` at `data`.
  std::byte* output_from(std::byte* data, const Region& region) noexcept {
    if (data != region.find(0, region.size())) {
      output_ = &region;
      packed_output_ = {data, region.size()};
    }
    return data;
  }

 private:
  static std::byte* array_at(const Region& region, std::size_t alignment) noexcept {
    std::byte* const data = region.find(0, region.size());
    return address_of({data, 0}) % alignment == 0 ? data : nullptr;
  }

  CompletionGuard guard_;
  GpuCall& call_;
  std::uint64_t attempt_;
  Processor processor_;
  std::vector<Processor::Memory> scratch_;
  const Region* output_ = nullptr;
  Bytes packed_output_;
};

class CollectiveBuffers final : public OperationBuffers {
 public:
  CollectiveBuffers(const message::NcclLaunch& request,
                    const CollectiveOperation& collective) noexcept
      : OperationBuffers(request),
        collective_(collective),
        operands_(collective.operands),
        rank_(collective.members->rank()),
        type_(reduces(operands_.kind) ? real_type_of(operands_.type) : DataType::u8),
        host_factor_(request.host_factor) {}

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
      // In any other overlap, one buffer is this rank's block of the other, which NCCL allows.
      const bool needs_copy =
          (kind == CollectiveKind::all_to_all || collective_.members->size() == 1) &&
          in.overlaps(out);
      from_ = needs_copy ? copy_of_input(in) : input(in, size_of(type_));
      to_ = output(out, size_of(type_));
    }
  }

  nccl::Program::Factor factor() {
    const ConstBuffer* const given = collective_.factor_on_gpu();
    if (given == nullptr) {
      return {&host_factor_, nccl::Residence::host};
    }
    const Buffer copy(scratch(size_of(type_)).data(), 1, type_, given->device(),
                      processor().stream());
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
      case CollectiveKind::all_to_all:
        return for_each_rank([&](int rank) {
          move(rank_, rank, rank, rank_);
          if (rank != rank_) {
            move(rank, rank_, rank_, rank);
          }
        });
      default: throw failure(ErrorCode::system, "this collective has no NCCL call");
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
    for (int rank = 0; rank < collective_.members->size(); ++rank) {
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
  std::byte* from_ = nullptr;
  std::byte* to_ = nullptr;
  nccl::Program program_;
};

class MessageBuffers final : public OperationBuffers {
 public:
  MessageBuffers(const message::NcclLaunch& request, const ConstBuffer& data,
                 CallKind kind) noexcept
      : OperationBuffers(request), data_(data), kind_(kind) {}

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

std::unique_ptr<nccl::LaunchBuffers> make_launch_buffers(const message::NcclLaunch& request) {
  Operation& operation = *request.operation;
  if (const auto* const collective = as<CollectiveOperation>(operation)) {
    return std::make_unique<CollectiveBuffers>(request, *collective);
  }
  // In the communicator of a message, the sender is rank 0 and the receiver rank 1.
  if (const auto* const send = as<SendOperation>(operation)) {
    return std::make_unique<MessageBuffers>(request, send->parts.front(), CallKind::send);
  }
  const Buffer& whole = as<ReceiveOperation>(operation)->buffer.value();
  return std::make_unique<MessageBuffers>(request, first_elements(whole, request.count),
                                          CallKind::receive);
}

}  // namespace antiphon
