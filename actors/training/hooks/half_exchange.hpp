#pragma once

#include <antiphon/coroutine.hpp>
#include <antiphon/device_array.hpp>
#include <antiphon/kernels.hpp>

#include "actors/training/hooks/error_feedback.hpp"
#include "runtime/kernels/hook_kernels.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace antiphon {

/// Sends a hook's f32 values as f16 or bf16, if the bucket has one of those types.
///
/// Top-k's values and PowerSGD's factors can be far larger than any gradient, so they are divided
/// by a power of two. The exponent is chosen from the last step's result, which all ranks know. If
/// the values still overflow, they are sent again as f32.
class HalfExchange {
 public:
  /// `collective(buffer)` works in place, and leaves the same values on every rank. `values` have
  /// been multiplied by `headroom_factor`.
  template <class Collective>
  Future<void> run(Buffer values, ElementType bucket_type, Collective collective) {
    if (bucket_type.size() != 2) {
      co_return co_await collective(values);
    }
    const Buffer halves = halves_.like(values, bucket_type);
    const double factor = std::ldexp(1 / headroom_factor, -exponent_);
    kernels::cast(halves, values, factor);
    co_await collective(halves);
    if (kernels::all_finite(halves)) {
      kernels::cast(values, halves, 1 / factor);
    } else {
      co_await collective(values);
    }
    exponent_ = exponent_for(values, bucket_type.data_type());
  }

  void serialize(Archive& archive) { archive(exponent_); }

 private:
  static std::int32_t exponent_for(const Buffer& values, DataType type) {
    constexpr int spare_bits = 4;  // Room for the next step's values to be larger.
    const auto largest = std::bit_cast<float>(
        static_cast<std::uint32_t>(kernels_for(values).max_magnitude_bits(values)));
    if (!std::isnormal(largest)) {
      return 0;
    }
    return std::max(
        0, std::ilogb(largest / headroom_factor) + spare_bits - std::ilogb(largest_finite(type)));
  }

  std::int32_t exponent_ = 0;
  DeviceArray halves_;
};

}  // namespace antiphon
