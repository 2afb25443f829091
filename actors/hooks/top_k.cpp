#include <antiphon/coroutine.hpp>
#include <antiphon/hooks.hpp>
#include <antiphon/when.hpp>

#include "actors/hooks/feedback.hpp"
#include "actors/hooks/slice.hpp"
#include "actors/kernels/compression.hpp"
#include "actors/kernels/float_mode.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

namespace antiphon {
namespace {

struct TopKState {
  void serialize(Archive& archive) { archive(feedback); }

  Feedback feedback;
  std::vector<std::uint32_t> candidates;
  // What all ranks have chosen, in rank order. One that has too few fills up with zeros at place 0.
  std::vector<std::uint32_t> places;
  std::vector<float> values;
  DeviceArray sent;  ///< The values as they travel: in 16 bits, if the bucket has those.
};

class TopKHook final : public CppCommHook<TopKState> {
 public:
  explicit TopKHook(double fraction) noexcept : fraction_(fraction) {}

  Future<void> run(GradBucket bucket) const override {
    TopKState& own = state(bucket);
    const Group& group = bucket.group();
    const Buffer& buffer = bucket.buffer();
    const std::size_t each = count_for(buffer.count());
    const std::size_t first = each * static_cast<std::size_t>(group.rank());
    const std::size_t all = each * static_cast<std::size_t>(group.size());
    own.candidates.resize(buffer.count());
    own.places.resize(all);
    own.values.resize(all);
    const Buffer sent =
        own.sent.like(buffer, has_16_bits(buffer) ? buffer.type() : DataType::f32, all);
    const auto own_places = std::span(own.places).subspan(first, each);
    const auto own_values = std::span(own.values).subspan(first, each);

    const Feedback::Floats floats = own.feedback.open(buffer);
    kernels::add(floats.error, floats.gradient);
    const std::size_t found = select_greatest(own.candidates, floats.error, each);
    for (std::size_t index = 0; index < each; ++index) {
      own_places[index] = index < found ? own.candidates[index] : 0;
      own_values[index] = index < found ? floats.error[own_places[index]] : 0;
    }
    kernels::cast(slice(sent, first, each), own_values);
    Future<void> places_gathered = group.all_gather(own.places);
    Future<void> values_gathered = group.keyed(0).all_gather(sent);
    const Future<void> gathered = when_all(std::move(places_gathered), std::move(values_gathered));
    co_await gathered;

    kernels::cast(own.values, sent);
    scatter_add(floats.error, own_places, own_values, -1);
    kernels::zero(floats.gradient);
    scatter_add(floats.gradient, own.places, own.values, group.size());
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

  static void scatter_add(std::span<float> sum, std::span<const std::uint32_t> places,
                          std::span<const float> values, int divisor) {
    const DefaultFloatMode mode;
    for (std::size_t index = 0; index < places.size(); ++index) {
      sum[std::min<std::size_t>(places[index], sum.size() - 1)] +=
          values[index] / static_cast<float>(divisor);
    }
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
