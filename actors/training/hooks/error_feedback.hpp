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
/// residuals and sums cannot overflow f32. A power of two loses no precision, except in numbers
/// below 2^-110. Saved states depend on this value.
inline constexpr double headroom_factor = 0x1p-16;

/// The state of every lossy hook: the residual (what earlier steps could not send), and the
/// bucket's gradients in f32. A hook calls `begin_step`, computes, and calls `end_step`.
class ErrorFeedback {
 public:
  static constexpr std::uint32_t version = 2;

  struct Buffers {
    /// The unscaled gradient. The hook replaces it by the result, times the working factor.
    Buffer gradient;
    Buffer error;  ///< The residual, times the working factor.
    /// The factor by which `error` has just been multiplied, because the loss scale changed.
    double rescaled_by;
  };

  ErrorFeedback() = default;
  /// `working_factor` is a power of two.
  explicit ErrorFeedback(double working_factor) noexcept : working_factor_(working_factor) {}

  /// Converts the gradients, and rescales the residual. The residual has `padding` more elements
  /// than the bucket.
  Buffers begin_step(const GradBucket& bucket, std::size_t padding = 0) {
    const Buffer& buffer = bucket.buffer();
    buffers_ = {buffer.type() == DataType::f32 ? buffer : converted_.like(buffer, DataType::f32),
                residual_.like(buffer, DataType::f32, buffer.count() + padding),
                update_loss_scale(bucket.loss_scale())};
    if (buffers_.gradient != buffer) {
      kernels::cast(buffers_.gradient, buffer);
    }
    if (buffers_.rescaled_by != 1) {
      kernels::scale(buffers_.error, buffers_.rescaled_by);
    }
    return buffers_;
  }

  /// Writes the result to the bucket. If a finite result is too large for the bucket's type, the
  /// bucket gets the largest number of that type, and later steps deliver the excess.
  void end_step(const Buffer& bucket) {
    const Buffer& result = buffers_.gradient;
    if (result == bucket) {
      if (working_factor_ != 1) {
        saturate(bucket, slice(buffers_.error, 0, result.count()));
      }
      return;
    }
    // Ordinary gradients reach the limit of f16, so this excess is not added to the residual. There
    // it would have to be sent again, and top-k would fall further behind with every step.
    if (has_excess_ != 0) {
      kernels::add(result, excess_.like(result), buffers_.rescaled_by);
      excess_.zero();
    }
    kernels::cast(bucket, result, 1 / working_factor_);
    has_excess_ = kernels::all_finite(bucket) ? 0 : 1;
    if (has_excess_ != 0) {
      saturate(bucket, excess_.like(result));
      kernels::cast(bucket, result);
    }
  }

  /// Takes the residual of `previous`. Its excess is dropped, since that must be equal on all
  /// ranks.
  void take_residual(ErrorFeedback& previous) noexcept {
    residual_ = std::move(previous.residual_);
    loss_scale_ = previous.loss_scale_;
  }

  /// Changes the residual's padding. The counts include the elements of `bucket`.
  void resize_residual(const Buffer& bucket, std::size_t old_count, std::size_t count) {
    DeviceArray resized;
    kernels::cast(slice(resized.like(bucket, DataType::f32, count), 0, bucket.count()),
                  slice(residual_.like(bucket, DataType::f32, old_count), 0, bucket.count()));
    residual_ = std::move(resized);
  }

  /// Discards the residual, which an overflow has made infinite or NaN.
  void reset() {
    residual_.zero();
    excess_.zero();
  }

  void serialize(Archive& archive) {
    archive(residual_);
    if (archive.version() >= 2) {
      archive(has_excess_, excess_, loss_scale_);
    }
  }

 private:
  /// Limits the result to what `bucket` can hold, and divides it by the working factor.
  void saturate(const Buffer& bucket, const Buffer& excess) const {
    const float limit =
        largest_finite(bucket.type().data_type()) * static_cast<float>(working_factor_);
    kernels_for(bucket).saturate(buffers_.gradient, excess, limit,
                                 static_cast<float>(1 / working_factor_));
  }

  /// Records `loss_scale`, and returns the factor that converts the residual to that scale.
  double update_loss_scale(double loss_scale) noexcept {
    const DefaultFloatMode mode;
    const double previous = std::exchange(loss_scale_, loss_scale);
    return previous == 0 ? working_factor_ : loss_scale / previous;
  }

  double working_factor_ = headroom_factor;
  /// The last step's loss scale. It is 0 in a new state and in a state of version 1, whose residual
  /// lacks the working factor and is assumed to have the next step's loss scale.
  double loss_scale_ = 0;
  DeviceArray residual_;
  std::uint8_t has_excess_ = 0;
  /// The part of the last result that a 16-bit bucket could not hold. It is equal on all ranks.
  DeviceArray excess_;
  DeviceArray converted_;
  Buffers buffers_{};
};

}  // namespace antiphon
