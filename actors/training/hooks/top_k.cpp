#include <antiphon/coroutine.hpp>
#include <antiphon/hooks.hpp>
#include <antiphon/when.hpp>

#include "actors/training/hooks/feedback.hpp"
#include "actors/training/hooks/half_transfer.hpp"
#include "actors/training/hooks/slice.hpp"
#include "runtime/kernels/float_mode.hpp"
#include "runtime/kernels/hook_kernels.hpp"

#include <fmt/core.h>

#include <cmath>
#include <limits>

namespace antiphon {
namespace {

struct TopKState {
  static constexpr std::uint32_t version = 2;

  void serialize(Archive& archive) {
    archive(feedback);
    if (archive.version() >= 2) {
      archive(transfer);
    }
  }

  Feedback feedback;
  DeviceArray candidates;
  // What all ranks have chosen, in rank order. One that has too few fills up with zeros at place 0.
  DeviceArray places;
  DeviceArray values;
  HalfTransfer transfer;
};

class TopKHook final : public CppCommHook<TopKState> {
 public:
  explicit TopKHook(double fraction) noexcept : fraction_(fraction) {}

  Future<void> run(GradBucket bucket) const override {
    TopKState& own = state(bucket);
    const Group& group = bucket.group();
    const Buffer& buffer = bucket.buffer();
    const std::size_t each = count_for(buffer.count());
    const std::size_t all = each * static_cast<std::size_t>(group.size());
    const auto choice_of = [each](const Buffer& choices, int rank) {
      return slice(choices, each * static_cast<std::size_t>(rank), each);
    };
    const Buffer places = own.places.like(buffer, DataType::u32, all);
    const Buffer values = own.values.like(buffer, DataType::f32, all);
    const Buffer own_places = choice_of(places, group.rank());
    const Buffer own_values = choice_of(values, group.rank());

    const HookKernels& device = kernels_for(buffer);
    const Feedback::Floats floats = own.feedback.open(bucket);
    kernels::add(floats.error, floats.gradient, headroom_factor);
    device.select_greatest(own_places, own_values, floats.error,
                           own.candidates.like(buffer, DataType::u32));

    const auto gather_values = [key = group.keyed(0)](const Buffer& sent) {
      return key.all_gather(sent);
    };
    Future<void> places_gathered = group.all_gather(places);
    Future<void> values_gathered = own.transfer.run(values, buffer.type(), gather_values);
    const Future<void> gathered = when_all(std::move(places_gathered), std::move(values_gathered));
    co_await gathered;

    device.scatter_add(floats.error, own_places, own_values, -1);
    kernels::zero(floats.gradient);
    for (int rank = 0; rank < group.size(); ++rank) {
      device.scatter_add(floats.gradient, choice_of(places, rank), choice_of(values, rank),
                         group.size());
    }
    own.feedback.close(buffer);
  }

  void on_overflow(const GradBucket& bucket) const override { state(bucket).feedback.forget(); }

  std::string name() const override { return fmt::format("topk(fraction={})", fraction_); }

 private:
  [[nodiscard]] std::size_t count_for(std::size_t elements) const {
    if (elements > std::numeric_limits<std::uint32_t>::max()) {
      throw Error(ErrorCode::unsupported, "hooks::top_k",
                  fmt::format("a bucket has {} elements, which is 2^32 or more", elements));
    }
    const DefaultFloatMode mode;
    // Less a little, or 0.07 of 100 would be 8.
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
  return TopKHook(options.fraction);
}

}  // namespace antiphon
