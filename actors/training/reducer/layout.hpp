#pragma once

#include <antiphon/gradient_reducer.hpp>

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace antiphon {

/// A model's validated parameters, and their assignment to buckets.
///
/// Buckets are filled from the last parameter to the first, in the order of a backward pass. A
/// bucket has one type and one device. The layout never changes, so gradients and hook states never
/// move.
class BucketLayout {
 public:
  /// Throws `ErrorCode::invalid_argument`.
  BucketLayout(std::vector<Parameter> parameters, const ReducerOptions& options);

  [[nodiscard]] std::span<const Parameter> parameters() const noexcept { return parameters_; }
  /// The parameters of each bucket, in order.
  [[nodiscard]] std::span<const std::vector<std::size_t>> buckets() const noexcept {
    return buckets_;
  }
  [[nodiscard]] std::size_t bucket_of(std::size_t parameter) const noexcept {
    return bucket_of_[parameter];
  }

  /// Names a parameter in an error, as in `parameter 3 ("fc.bias")`.
  [[nodiscard]] std::string label_of(std::size_t parameter) const;
  /// Describes each parameter in a line. Saved states contain this text, so it may change only with
  /// the version of their format.
  [[nodiscard]] std::string description() const;

 private:
  void check(std::size_t index);
  void check_overlaps() const;
  void fill_buckets(const ReducerOptions& options);

  std::vector<Parameter> parameters_;
  std::vector<std::vector<std::size_t>> buckets_;
  std::vector<std::size_t> bucket_of_;
};

/// A buffer of the type, count and device of the gradient of `parameter`.
inline const Buffer& gradient_prototype(const Parameter& parameter) noexcept {
  return parameter.gradient ? *parameter.gradient : parameter.weights;
}

}  // namespace antiphon
