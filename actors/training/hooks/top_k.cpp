#include <antiphon/coroutine.hpp>
#include <antiphon/hooks.hpp>
#include <antiphon/when.hpp>

#include "actors/training/bad_alloc.hpp"
#include "actors/training/hooks/error_feedback.hpp"
#include "actors/training/hooks/half_exchange.hpp"
#include "actors/training/hooks/slice.hpp"
#include "runtime/kernels/float_mode.hpp"
#include "runtime/kernels/hook_kernels.hpp"

#include <fmt/format.h>

#include <cmath>
#include <limits>

namespace antiphon {
namespace {

struct TopKState {
  static constexpr std::uint32_t version = 2;

  void serialize(Archive& archive) {
    archive(feedback);
    if (archive.version() >= 2) {
      archive(exchange);
    }
  }

  ErrorFeedback feedback;
  DeviceArray candidates;
  // The selections of all ranks, in rank order. A short selection is padded with zeros at index 0.
  DeviceArray indices;
  DeviceArray values;
  HalfExchange exchange;
};

class TopKHook final : public CppCommHook<TopKState> {
 public:
  explicit TopKHook(double fraction) noexcept : fraction_(fraction) {}

  Future<void> run(GradBucket bucket) const override {
    TopKState& own = state(bucket);
    const Group& group = bucket.group();
    const Buffer& buffer = bucket.buffer();
    const std::size_t per_rank = count_for(buffer.count());
    const std::size_t all = per_rank * static_cast<std::size_t>(group.size());
    const auto selection_of = [per_rank](const Buffer& selections, int rank) {
      return slice(selections, per_rank * static_cast<std::size_t>(rank), per_rank);
    };
    const Buffer indices = own.indices.like(buffer, DataType::u32, all);
    const Buffer values = own.values.like(buffer, DataType::f32, all);
    const Buffer own_indices = selection_of(indices, group.rank());
    const Buffer own_values = selection_of(values, group.rank());

    const HookKernels& device_kernels = kernels_for(buffer);
    const ErrorFeedback::Buffers buffers = own.feedback.begin_step(bucket);
    kernels::add(buffers.error, buffers.gradient, headroom_factor);
    device_kernels.select_largest(own_indices, own_values, buffers.error,
                                  own.candidates.like(buffer, DataType::u32));

    const auto gather_values = [key = group.keyed(0)](const Buffer& sent) {
      return key.all_gather(sent);
    };
    Future<void> indices_gathered = group.all_gather(indices);
    Future<void> values_gathered = own.exchange.run(values, buffer.type(), gather_values);
    const Future<void> gathered = when_all(std::move(indices_gathered), std::move(values_gathered));
    co_await gathered;

    device_kernels.scatter_add(buffers.error, own_indices, own_values, -1);
    kernels::zero(buffers.gradient);
    for (int rank = 0; rank < group.size(); ++rank) {
      device_kernels.scatter_add(buffers.gradient, selection_of(indices, rank),
                                 selection_of(values, rank), group.size());
    }
    own.feedback.end_step(buffer);
  }

  void on_overflow(const GradBucket& bucket) const override { state(bucket).feedback.reset(); }

  void carry_over(const GradBucket& bucket, const GradBucket& previous) const override {
    state(bucket).feedback.take_residual(state(previous).feedback);
  }

  std::string name() const override { return fmt::format("topk(fraction={})", fraction_); }

 private:
  [[nodiscard]] std::size_t count_for(std::size_t elements) const {
    if (elements > std::numeric_limits<std::uint32_t>::max()) {
      throw Error(ErrorCode::unsupported, "hooks::top_k",
                  fmt::format("a bucket has {} elements, which is 2^32 or more", elements));
    }
    const DefaultFloatMode mode;
    // The last factor absorbs a rounding error, without which 0.07 of 100 would give 8.
    return static_cast<std::size_t>(
        std::ceil(fraction_ * static_cast<double>(elements) * (1 - 1e-12)));
  }

  double fraction_;
};

}  // namespace

Hook hooks::top_k(const TopKOptions& options) {
  if (std::isnan(options.fraction) || options.fraction <= 0 || options.fraction > 1) {
    throw Error(
        ErrorCode::invalid_argument, "hooks::top_k",
        fmt::format("`fraction` is {}; expected more than 0, and at most 1", options.fraction));
  }
  return make_hook(TopKHook(options.fraction));
}

}  // namespace antiphon
