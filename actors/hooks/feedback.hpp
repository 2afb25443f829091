#pragma once

#include <antiphon/device_array.hpp>
#include <antiphon/kernels.hpp>
#include <antiphon/span_of.hpp>

#include <cstddef>
#include <span>

namespace antiphon {

inline bool has_16_bits(const ConstBuffer& buffer) noexcept { return buffer.type().size() == 2; }

/// What every lossy hook keeps: the error that it still owes, and a bucket's gradients in f32.
class Feedback {
 public:
  struct Floats {
    std::span<float> gradient;  ///< To be replaced by the result.
    std::span<float> error;
  };

  /// The error has `padding` elements more.
  Floats open(const Buffer& bucket, std::size_t padding = 0) {
    gradient_ = bucket.type() == DataType::f32 ? bucket : converted_.like(bucket, DataType::f32);
    if (gradient_ != bucket) {
      kernels::cast(gradient_, bucket);
    }
    error_ = owed_.like(bucket, DataType::f32, bucket.count() + padding);
    return {span_of<float>(gradient_), span_of<float>(error_)};
  }

  /// Puts the result into the bucket, and returns whether it is finite. If not, a loss scaler will
  /// skip the step, and the error is dropped: it is of that step, and of a scale that is about to
  /// change.
  bool close(const Buffer& bucket) {
    if (gradient_ != bucket) {
      kernels::cast(bucket, gradient_);
    }
    const bool is_finite = kernels::all_finite(bucket);
    if (!is_finite) {
      kernels::zero(error_);
    }
    return is_finite;
  }

  void serialize(Archive& archive) { archive(owed_); }

 private:
  DeviceArray owed_;
  DeviceArray converted_;
  Buffer gradient_;
  Buffer error_;
};

}  // namespace antiphon
