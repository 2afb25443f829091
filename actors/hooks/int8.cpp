#include <antiphon/coroutine.hpp>
#include <antiphon/hooks.hpp>

#include "actors/hooks/feedback.hpp"
#include "actors/kernels/compression.hpp"
#include "runtime/bytes.hpp"

#include <vector>

namespace antiphon {
namespace {

struct Int8State {
  void serialize(Archive& archive) { archive(feedback, share_error); }

  Feedback feedback;
  /// What this rank has not yet passed on of the mean of its share.
  DeviceArray share_error;
  std::vector<QuantisedBlock> all_shares;
  std::vector<QuantisedBlock> own_share_of_each;
};

/// A reduce-scatter and an all-gather, each of quantised blocks. Gathering every rank's blocks
/// would round only once, but from eight ranks on would send as much as the plain all-reduce.
class Int8Hook final : public CppCommHook<Int8State> {
 public:
  Future<void> run(GradBucket bucket) const override {
    Int8State& own = state(bucket);
    const Group& group = bucket.group();
    const auto ranks = static_cast<std::size_t>(group.size());
    const std::size_t count = bucket.buffer().count();
    const std::size_t padded = round_up(count, ranks * QuantisedBlock::size);
    const std::size_t share = padded / ranks / QuantisedBlock::size;
    const auto share_of = [share](std::span<QuantisedBlock> blocks, int rank) {
      return blocks.subspan(static_cast<std::size_t>(rank) * share, share);
    };
    own.all_shares.resize(ranks * share);
    own.own_share_of_each.resize(ranks * share);

    const Feedback::Floats floats = own.feedback.open(bucket.buffer(), padded - count);
    kernels::add(floats.error.first(count), floats.gradient);
    quantise(own.all_shares, floats.error);
    co_await group.all_to_all(own.own_share_of_each, own.all_shares);

    const auto mean =
        span_of<float>(own.share_error.like(bucket.buffer(), DataType::f32, padded / ranks));
    for (int rank = 0; rank < group.size(); ++rank) {
      add_dequantised(mean, share_of(own.own_share_of_each, rank), group.size());
    }
    quantise(share_of(own.all_shares, group.rank()), mean);
    co_await group.all_gather(own.all_shares);

    kernels::zero(floats.gradient);
    add_dequantised(floats.gradient, own.all_shares, 1);
    own.feedback.close(bucket.buffer());
  }

  void on_overflow(const GradBucket& bucket) const override {
    state(bucket).feedback.forget();
    state(bucket).share_error.clear();
  }

  std::string name() const override { return "int8"; }
};

}  // namespace

Hook hooks::int8() { return Int8Hook(); }

}  // namespace antiphon
