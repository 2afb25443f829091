#include <antiphon/coroutine.hpp>
#include <antiphon/hooks.hpp>

#include "actors/training/hooks/feedback.hpp"
#include "actors/training/hooks/slice.hpp"
#include "runtime/kernels/bytes.hpp"
#include "runtime/kernels/hook_kernels.hpp"

namespace antiphon {
namespace {

struct Int8State {
  void serialize(Archive& archive) { archive(feedback, share_error); }

  Feedback feedback;
  /// What this rank has not yet passed on of the mean of its share.
  DeviceArray share_error;
  DeviceArray all_shares;
  DeviceArray own_share_of_each;
};

/// A reduce-scatter and an all-gather, each of quantised blocks. Gathering every rank's blocks
/// would round only once, but from eight ranks on would send as much as the plain all-reduce.
class Int8Hook final : public CppCommHook<Int8State> {
 public:
  Future<void> run(GradBucket bucket) const override {
    Int8State& own = state(bucket);
    const Group& group = bucket.group();
    const auto ranks = static_cast<std::size_t>(group.size());
    const Buffer& buffer = bucket.buffer();
    const HookKernels& device = kernels_for(buffer);
    const std::size_t padded = round_up(buffer.count(), ranks * QuantisedBlock::size);
    const std::size_t share = padded / ranks / QuantisedBlock::size;
    const auto share_of = [share](const Buffer& blocks, int rank) {
      return slice(blocks, static_cast<std::size_t>(rank) * share, share);
    };
    const auto type = ElementType::of<QuantisedBlock>();
    const Buffer all_shares = own.all_shares.like(buffer, type, ranks * share);
    const Buffer own_share_of_each = own.own_share_of_each.like(all_shares);

    const Feedback::Floats floats = own.feedback.open(bucket, padded - buffer.count());
    kernels::add(slice(floats.error, 0, buffer.count()), floats.gradient, headroom_factor);
    device.quantise(all_shares, floats.error);
    co_await group.all_to_all(own_share_of_each, all_shares);

    const Buffer mean = own.share_error.like(buffer, DataType::f32, padded / ranks);
    if (floats.rescaled_by != 1) {
      kernels::scale(mean, floats.rescaled_by);
    }
    for (int rank = 0; rank < group.size(); ++rank) {
      device.add_dequantised(mean, share_of(own_share_of_each, rank), group.size());
    }
    device.quantise(share_of(all_shares, group.rank()), mean);
    co_await group.all_gather(all_shares);

    kernels::zero(floats.gradient);
    device.add_dequantised(floats.gradient, all_shares, 1);
    own.feedback.close(buffer);
  }

  void on_overflow(const GradBucket& bucket) const override {
    state(bucket).feedback.forget();
    state(bucket).share_error.zero();
  }

  std::string name() const override { return "int8"; }
};

}  // namespace

Hook hooks::int8() { return Int8Hook(); }

}  // namespace antiphon
