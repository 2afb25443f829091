#include <antiphon/coroutine.hpp>
#include <antiphon/hooks.hpp>

#include "actors/training/bad_alloc.hpp"
#include "actors/training/hooks/error_feedback.hpp"
#include "actors/training/hooks/slice.hpp"
#include "runtime/kernels/bytes.hpp"
#include "runtime/kernels/hook_kernels.hpp"

namespace antiphon {
namespace {

struct Int8State {
  void serialize(Archive& archive) { archive(feedback, share_error); }

  ErrorFeedback feedback;
  /// The residual of the second quantisation, for the share that this rank averages.
  DeviceArray share_error;
  DeviceArray all_shares;
  DeviceArray received;
};

std::size_t padded_count(const GradBucket& bucket) noexcept {
  return round_up(bucket.buffer().count(),
                  static_cast<std::size_t>(bucket.group().size()) * QuantisedBlock::size);
}

/// A reduce-scatter and an all-gather, both of quantised blocks. One all-gather of every rank's
/// blocks would round only once, but from eight ranks on it would send as much as the plain
/// all-reduce.
class Int8Hook final : public CppCommHook<Int8State> {
 public:
  Future<void> run(GradBucket bucket) const override {
    Int8State& own = state(bucket);
    const Group& group = bucket.group();
    const auto ranks = static_cast<std::size_t>(group.size());
    const Buffer& buffer = bucket.buffer();
    const HookKernels& device_kernels = kernels_for(buffer);
    const std::size_t padded = padded_count(bucket);
    const std::size_t share = padded / ranks / QuantisedBlock::size;
    const auto share_of = [share](const Buffer& blocks, int rank) {
      return slice(blocks, static_cast<std::size_t>(rank) * share, share);
    };
    const auto type = ElementType::of<QuantisedBlock>();
    const Buffer all_shares = own.all_shares.like(buffer, type, ranks * share);
    const Buffer received = own.received.like(all_shares);

    const ErrorFeedback::Buffers buffers = own.feedback.begin_step(bucket, padded - buffer.count());
    kernels::add(slice(buffers.error, 0, buffer.count()), buffers.gradient, headroom_factor);
    device_kernels.quantise(all_shares, buffers.error);
    co_await group.all_to_all(received, all_shares);

    const Buffer mean = own.share_error.like(buffer, DataType::f32, padded / ranks);
    if (buffers.rescaled_by != 1) {
      kernels::scale(mean, buffers.rescaled_by);
    }
    for (int rank = 0; rank < group.size(); ++rank) {
      device_kernels.add_dequantised(mean, share_of(received, rank), group.size());
    }
    device_kernels.quantise(share_of(all_shares, group.rank()), mean);
    co_await group.all_gather(all_shares);

    kernels::zero(buffers.gradient);
    device_kernels.add_dequantised(buffers.gradient, all_shares, 1);
    own.feedback.end_step(buffer);
  }

  void on_overflow(const GradBucket& bucket) const override {
    state(bucket).feedback.reset();
    state(bucket).share_error.zero();
  }

  // The padding and the shares depend on the group's size, so only the first residual moves.
  void carry_over(const GradBucket& bucket, const GradBucket& previous) const override {
    ErrorFeedback& feedback = state(bucket).feedback;
    feedback.take_residual(state(previous).feedback);
    feedback.resize_residual(bucket.buffer(), padded_count(previous), padded_count(bucket));
  }

  std::string name() const override { return "int8"; }
};

}  // namespace

Hook hooks::int8() { return make_hook(Int8Hook()); }

}  // namespace antiphon
