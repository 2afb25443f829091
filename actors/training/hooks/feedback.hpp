#pragma once

#include <antiphon/device_array.hpp>
#include <antiphon/grad_bucket.hpp>
#include <antiphon/kernels.hpp>

#include "actors/training/hooks/slice.hpp"
#include "runtime/kernels/float_mode.hpp"
#include "runtime/kernels/hook_kernels.hpp"

#include <cstddef>
#include <cstdint>
#include <utility>

namespace antiphon {

/// The hooks that accumulate gradients compute on the gradient times this factor, so that their
/// residuals and sums cannot overflow f32. A power of two changes no bits, except in numbers below
/// 2^-110. Saved states depend on it.
inline constexpr double headroom_factor = 0x1p-16;

/// What every lossy hook keeps: its residual, and a bucket's gradients in f32.
class Feedback {
 public:
  static constexpr std::uint32_t version = 2;

  struct Floats {
    Buffer gradient;  ///< Not scaled. The hook replaces it by the result, times the working factor.
    Buffer error;     ///< The residual, times the working factor.
    /// What `error` has just been multiplied by, to follow the loss scale.
    double rescaled_by;
  };

  Feedback() = default;
  /// `working_factor` is a power of two.
  explicit Feedback(double working_factor) noexcept : working_factor_(working_factor) {}

  /// The error has `padding` elements more than the bucket.
  Floats open(const GradBucket& bucket, std::size_t padding = 0) {
    const Buffer& buffer = bucket.buffer();
    floats_ = {buffer.type() == DataType::f32 ? buffer : converted_.like(buffer, DataType::f32),
               owed_.like(buffer, DataType::f32, buffer.count() + padding),
               follow_loss_scale(bucket.loss_scale())};
    if (floats_.gradient != buffer) {
      kernels::cast(floats_.gradient, buffer);
    }
    if (floats_.rescaled_by != 1) {
      kernels::scale(floats_.error, floats_.rescaled_by);
    }
    return floats_;
  }

  /// Puts the result into the bucket. Where a finite result is too large for the bucket's type, the
  /// bucket gets the largest number of that type, and later steps deliver the rest.
  void close(const Buffer& bucket) {
    const Buffer& result = floats_.gradient;
    if (result == bucket) {
      if (working_factor_ != 1) {
        saturate(bucket, slice(floats_.error, 0, result.count()));
      }
      return;
    }
    // Ordinary gradients reach the limit of f16, so this excess is kept apart. In the residual it
    // would have to be sent again, and top-k would fall further behind with every step.
    if (has_excess_ != 0) {
      kernels::add(result, excess_.like(result), floats_.rescaled_by);
      excess_.zero();
    }
    kernels::cast(bucket, result, 1 / working_factor_);
    has_excess_ = kernels::all_finite(bucket) ? 0 : 1;
    if (has_excess_ != 0) {
      saturate(bucket, excess_.like(result));
      kernels::cast(bucket, result);
    }
  }

  /// After an overflow, which has spoilt the residual.
  void forget() {
    owed_.zero();
    excess_.zero();
  }

  void serialize(Archive& archive) {
    archive(owed_);
    if (archive.version() >= 2) {
      archive(has_excess_, excess_, loss_scale_);
    }
  }

 private:
  /// Limits the result to what `bucket` can hold, and divides it by the working factor.
  void saturate(const Buffer& bucket, const Buffer& excess) const {
    const float limit =
        largest_finite(bucket.type().data_type()) * static_cast<float>(working_factor_);
    kernels_for(bucket).saturate(floats_.gradient, excess, limit,
                                 static_cast<float>(1 / working_factor_));
  }

  /// Returns the factor that takes the residual to `loss_scale`.
  double follow_loss_scale(double loss_scale) noexcept {
    const DefaultFloatMode mode;
    const double previous = std::exchange(loss_scale_, loss_scale);
    return previous == 0 ? working_factor_ : loss_scale / previous;
  }

  double working_factor_ = headroom_factor;
  /// Of the last step. It is 0 in a new state and in one of version 1, whose residual lacks the
  /// working factor and is taken to have the next step's loss scale.
  double loss_scale_ = 0;
  DeviceArray owed_;
  std::uint8_t has_excess_ = 0;
  /// What a bucket of 16 bits could not hold of the last result. It is equal on all ranks.
  DeviceArray excess_;
  DeviceArray converted_;
  Floats floats_{};
};

}  // namespace antiphon
